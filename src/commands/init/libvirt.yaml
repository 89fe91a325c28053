# A real cluster in virtual machines on this computer. It takes 5 GiB of memory.
# butler makes its network and its storage pool, chooses its addresses and downloads Talos.
# `butler validate -o json` shows every default, and `butler up` builds the cluster.
name: lab
provider: libvirt

network:
  cni: flannel  # the lightest; kube-ovn and cilium need larger machines

# Nodes are named <cluster>-<pool>-<n>. Control planes must add up to an odd number.
pools:
  - {name: cp, role: control-plane, count: 1}
  - {name: worker, role: worker, count: 1}
