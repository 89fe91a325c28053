# Kube-OVN cleans up after everything else is gone, so uninstalling needs a node that is up.
# A hook that is interrupted stays behind and gets in the way of the next.
apiVersion: batch/v1
kind: Job
metadata:
  name: kube-ovn-post-delete-hook
  namespace: {{ .Values.namespace | quote }}
  labels:
    app.kubernetes.io/instance: {{ .Release.Name | quote }}
    app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-delete-policy: hook-succeeded
spec:
  template:
    metadata:
      labels: {app: kube-ovn-post-delete-hook}
    spec:
      hostNetwork: true
      restartPolicy: Never
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      containers:
        - name: remove-subnet-finalizer
          image: {{ include "image" . }}
