# As in Cilium's own chart, the defaults do not suit Talos.
kubeProxyReplacement: false
k8sServiceHost: ""
k8sServicePort: ""
securityContext:
  capabilities:
    ciliumAgent: [NET_ADMIN, SYS_MODULE]
operator:
  replicas: 2
