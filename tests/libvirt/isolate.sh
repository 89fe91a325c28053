#!/bin/sh
# Runs a command where nothing of this computer's libvirt can be seen. It is the first process of new
# network, mount and PID namespaces, so whatever the command starts ends with it.
set -eu
[ $$ = 1 ]

for folder in /run /etc/libvirt /var/lib/libvirt /var/log /var/cache/libvirt; do
  mount -t tmpfs -o mode=755 tmpfs "$folder"
done
mount -t tmpfs -o mode=750,uid="$(id -u tss)" tmpfs /var/lib/swtpm-localca
mkdir -p /run/lock /var/lib/libvirt/images /var/log/libvirt/qemu
mount -t sysfs sysfs /sys
ip link set lo up

# The same on every machine: no KVM.
if [ -e /dev/kvm ]; then
  install -m 0 /dev/null /run/no-kvm
  mount --bind /run/no-kvm /dev/kvm
fi

cat >/etc/libvirt/qemu.conf <<END
cgroup_controllers = []
namespaces = []
security_driver = "none"
remember_owner = 0
max_core = 0
END
cat >/etc/libvirt/libvirtd.conf <<END
auth_unix_ro = "none"
auth_unix_rw = "none"
unix_sock_group = "libvirt"
unix_sock_rw_perms = "0770"
END

touch /run/butler-test-host
# Not exec: the first process has to reap the daemons that end.
"$@" || exit
