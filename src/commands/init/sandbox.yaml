# A cluster in butler's sandbox: stand-in machines on this computer, with a real Kubernetes API.
# `butler validate -o json` shows every default, and `butler up` builds the cluster.
name: lab
provider: sandbox

# Nodes are named <cluster>-<pool>-<n>. Control planes must add up to an odd number.
pools:
  - {name: cp, role: control-plane, count: 3}
  - {name: worker, role: worker, count: 2}

# The sandbox supplies a Git repository. Remove this line for a cluster without Flux.
gitops: {}
