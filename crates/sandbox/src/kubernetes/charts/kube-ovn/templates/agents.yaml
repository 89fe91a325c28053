apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ovs-ovn
  namespace: {{ .Values.namespace | quote }}
spec:
  selector:
    matchLabels: {app: ovs}
  template:
    metadata:
      labels: {app: ovs}
    spec:
      {{- include "pod" . | nindent 6 }}
      {{- if not .Values.DISABLE_MODULES_MANAGEMENT }}
      initContainers:
        - name: load-modules
          image: {{ include "image" . }}
          command: [sh, -c, ovs-ctl load-kmod]
      {{- end }}
      containers:
        - name: openvswitch
          image: {{ include "image" . }}
          env:
            - {name: OVN_DB_IPS, value: {{ include "masters" . | quote }}}
      volumes:
        - {name: switch, hostPath: {path: {{ .Values.OPENVSWITCH_DIR | quote }}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-ovn-cni
  namespace: {{ .Values.namespace | quote }}
spec:
  selector:
    matchLabels: {app: kube-ovn-cni}
  template:
    metadata:
      labels: {app: kube-ovn-cni}
    spec:
      {{- include "pod" . | nindent 6 }}
      containers:
        - name: cni-server
          image: {{ include "image" . }}
          args:
            - {{ print "--service-cluster-ip-range=" .Values.ipv4.SVC_CIDR | quote }}
      volumes:
        - {name: switch, hostPath: {path: {{ .Values.OPENVSWITCH_DIR | quote }}}}
        {{- with .Values.cni_conf }}
        - {name: config, hostPath: {path: {{ .CNI_CONF_DIR | quote }}}}
        - {name: plugins, hostPath: {path: {{ .CNI_BIN_DIR | quote }}}}
        {{- if .MOUNT_LOCAL_BIN_DIR }}
        - {name: tools, hostPath: {path: {{ .LOCAL_BIN_DIR | quote }}}}
        {{- end }}
        {{- end }}
