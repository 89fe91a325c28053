apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cilium
spec:
  selector:
    matchLabels: {k8s-app: cilium}
  template:
    metadata:
      labels: {k8s-app: cilium}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
        - name: cilium-agent
          image: sandbox.invalid/cilium:{{ .Chart.Version }}
          args: [{{ print "--kube-proxy-replacement=" .Values.kubeProxyReplacement | quote }}]
          env:
            - {name: KUBERNETES_SERVICE_HOST, value: {{ .Values.k8sServiceHost | quote }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ .Values.k8sServicePort | quote }}}
          securityContext:
            capabilities:
              add: {{ toJson .Values.securityContext.capabilities.ciliumAgent }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cilium-operator
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {name: cilium-operator}
  template:
    metadata:
      labels: {name: cilium-operator}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {name: cilium-operator}
      containers:
        - name: cilium-operator
          image: sandbox.invalid/cilium-operator:{{ .Chart.Version }}
