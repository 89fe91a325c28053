# A cluster on Nutanix AHV. Replace the example names and addresses with your own.
# `butler validate -o json` shows every default, and `butler up` builds the cluster.
name: lab

provider:
  nutanix:
    endpoint: https://prism.example.net:9440  # Prism Central
    apiKey: {env: NUTANIX_API_KEY}            # or `username` and `password`
    # fingerprint: "AB:CD:…"                  # the SHA-256 of a self-signed certificate
    # caFile: prism-ca.pem                    # or a private authority
    cluster: ahv1                             # a name or a UUID
    subnet: vlan20

network:
  vip: 192.0.2.10  # a free address in the subnet, outside its pool

# Nodes are named <cluster>-<pool>-<n>. Control planes must add up to an odd number.
pools:
  - {name: cp, role: control-plane, count: 3, cpu: 4, memory: 8GiB, disk: 50GiB}
  - {name: worker, role: worker, count: 2, cpu: 4, memory: 8GiB, disk: 50GiB}

# Remove this block for a cluster without Flux.
gitops:
  url: https://git.example.net/ops/fleet.git
  token: {env: GIT_TOKEN}
