{{- $masters := include "masters" . }}
{{- $replicas := len (splitList "," $masters) }}
{{- $label := splitn "=" 2 .Values.MASTER_NODES_LABEL }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ovn-central
  namespace: {{ .Values.namespace | quote }}
spec:
  replicas: {{ $replicas }}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: ovn-central}
  template:
    metadata:
      labels: {app: ovn-central}
    spec:
      {{- include "pod" . | nindent 6 }}
      affinity:
        {{- include "apart" "ovn-central" | nindent 8 }}
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: {{ $label._0 | quote }}
                    {{- if $label._1 }}
                    operator: In
                    values: [{{ $label._1 | quote }}]
                    {{- else }}
                    operator: Exists
                    {{- end }}
      containers:
        - name: ovn-central
          image: {{ include "image" . }}
          env:
            - {name: NODE_IPS, value: {{ $masters | quote }}}
      volumes:
        - {name: databases, hostPath: {path: {{ .Values.OVN_DIR | quote }}}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kube-ovn-controller
  namespace: {{ .Values.namespace | quote }}
spec:
  replicas: {{ $replicas }}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
  selector:
    matchLabels: {app: kube-ovn-controller}
  template:
    metadata:
      labels: {app: kube-ovn-controller}
    spec:
      {{- include "pod" . | nindent 6 }}
      affinity:
        {{- include "apart" "kube-ovn-controller" | nindent 8 }}
      containers:
        - name: kube-ovn-controller
          image: {{ include "image" . }}
          args:
            - {{ print "--default-cidr=" .Values.ipv4.POD_CIDR | quote }}
            - {{ print "--default-gateway=" .Values.ipv4.POD_GATEWAY | quote }}
            - {{ print "--node-switch-cidr=" .Values.ipv4.JOIN_CIDR | quote }}
            - {{ print "--service-cluster-ip-range=" .Values.ipv4.SVC_CIDR | quote }}
          env:
            - {name: OVN_DB_IPS, value: {{ $masters | quote }}}
