#!/bin/sh
# Stands in for ssh: it runs here the command that libvirt's client would have run on the host.
printf '%s\n' "$*" >>"$(dirname "$0")/logins"
while [ "$1" != -- ]; do shift; done
shift 2
exec sh -c "$*"
