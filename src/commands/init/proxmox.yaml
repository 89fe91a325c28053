# A cluster on Proxmox VE. Replace the example hosts and addresses with your own.
# `butler validate -o json` shows every default, and `butler up` builds the cluster.
name: lab

provider:
  proxmox:
    endpoint: https://pve.example.net:8006
    token: {env: PROXMOX_TOKEN}  # user@realm!id=secret; {file: PATH} also works
    # caFile: pve-root-ca.pem    # for Proxmox's own certificate: /etc/pve/pve-root-ca.pem
    hosts: [pve1, pve2, pve3]
    storage: local-lvm

network:
  vip: 192.0.2.10  # a free address in the nodes' subnet, outside the DHCP pool

# Nodes are named <cluster>-<pool>-<n>. Control planes must add up to an odd number.
pools:
  - {name: cp, role: control-plane, count: 3, cpu: 4, memory: 8GiB, disk: 50GiB}
  - {name: worker, role: worker, count: 2, cpu: 4, memory: 8GiB, disk: 50GiB}

# Remove this block for a cluster without Flux.
gitops:
  url: https://git.example.net/ops/fleet.git
  token: {env: GIT_TOKEN}
