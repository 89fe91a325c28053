# A cluster in Hetzner Cloud, which bills for its servers and its load balancer.
# `butler validate -o json` shows every default, and `butler up` builds the cluster.
name: lab

provider:
  hetzner:
    token: {env: HCLOUD_TOKEN}
    locations: [fsn1]
    allowFrom: [203.0.113.7]  # the public address of this computer
    # Servers boot Hetzner's public Talos ISO. If that is too old, `butler plan` says what to set.
    # snapshot: os=talos      # a snapshot of your own in its place: an id or a label selector

# Nodes are named <cluster>-<pool>-<n>. Control planes must add up to an odd number.
pools:
  - {name: cp, role: control-plane, count: 3, serverType: cx23}
  - {name: worker, role: worker, count: 2, serverType: cx33}

# Remove this block for a cluster without Flux.
gitops:
  url: https://git.example.net/ops/fleet.git
  token: {env: GIT_TOKEN}
