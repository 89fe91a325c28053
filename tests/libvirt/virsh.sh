#!/bin/sh
# Stands before virsh on butler's PATH. It logs each command, and has one fail where a test has
# planned that in faults/COMMAND.
here=$(dirname "$0")
command=${4%% *}
echo "$command" >>"$here/calls"

fault=$(cat "$here/faults/$command" 2>/dev/null) && rm "$here/faults/$command" 2>/dev/null || fault=
hang() {
  touch "$here/hanging"
  exec sleep 600
}
case $fault in
no-connection)
  echo "error: failed to connect to the hypervisor" >&2
  echo "error: Failed to connect socket to '/var/run/libvirt/libvirt-sock': Connection refused" >&2
  exit 1
  ;;
lost-reply)
  /usr/bin/virsh "$@"
  echo "error: End of file while reading data: Input/output error" >&2
  exit 1
  ;;
hang-before) hang ;;
hang-after) /usr/bin/virsh "$@" && hang ;;
*) exec /usr/bin/virsh "$@" ;;
esac
