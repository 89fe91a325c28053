apiVersion: v2
name: kube-ovn
description: Stands in for Kube-OVN in butler's sandbox. It provides no network on a real cluster.
version: v1.16.2
appVersion: sandbox
kubeVersion: ">= 1.29.0-0"
