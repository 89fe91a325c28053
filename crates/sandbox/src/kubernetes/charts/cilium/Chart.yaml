apiVersion: v2
name: cilium
description: Stands in for Cilium in butler's sandbox. It provides no network on a real cluster.
version: 1.20.6
appVersion: sandbox
