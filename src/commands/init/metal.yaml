# A cluster on machines that wait in Talos' maintenance mode. Replace the example addresses.
# `butler plan` checks the machines, and `butler up` installs Talos on them.
name: lab

provider:
  metal:
    # Or `hardware: hardware.csv`, in EKS Anywhere's format, with static addresses and BMCs.
    hardware:
      # `talosctl get disks --insecure -n ADDRESS` lists the disks. The one named here is erased.
      - {ipAddress: 192.0.2.11, disk: /dev/sda, labels: {type: cp}}
      - {ipAddress: 192.0.2.21, disk: /dev/sda, labels: {type: worker}}
      - {ipAddress: 192.0.2.22, disk: /dev/sda, labels: {type: worker}}

network:
  vip: 192.0.2.10  # a free address in the nodes' subnet, outside the DHCP pool

# Nodes are named <cluster>-<pool>-<n>. Control planes must add up to an odd number.
pools:
  - {name: cp, role: control-plane, count: 1, selector: {type: cp}}
  - {name: worker, role: worker, count: 2, selector: {type: worker}}

# Remove this block for a cluster without Flux.
gitops:
  url: https://git.example.net/ops/fleet.git
  token: {env: GIT_TOKEN}
