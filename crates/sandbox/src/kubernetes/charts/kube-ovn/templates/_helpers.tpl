{{/* Nothing is ever pulled: the sandbox runs no containers. */}}
{{- define "image" -}}
sandbox.invalid/kube-ovn:{{ .Chart.Version }}
{{- end }}

{{/* The masters' addresses, with commas between. */}}
{{- define "masters" -}}
{{- $label := splitn "=" 2 .Values.MASTER_NODES_LABEL }}
{{- $found := list }}
{{- if not .Values.MASTER_NODES }}
  {{- range (lookup "v1" "Node" "" "").items }}
    {{- $labels := .metadata.labels }}
    {{- if and (hasKey $labels $label._0) (or (not $label._1) (eq (get $labels $label._0) $label._1)) }}
      {{- $found = append $found (first .status.addresses).address }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $complaint := printf "No nodes found with label '%s', and MASTER_NODES is empty" .Values.MASTER_NODES_LABEL }}
{{- .Values.MASTER_NODES | default (join "," $found) | required $complaint }}
{{- end }}

{{/* What every Pod shares: it has to start on a node that has no network yet. */}}
{{- define "pod" -}}
hostNetwork: true
serviceAccountName: ovn
priorityClassName: system-node-critical
tolerations:
  - operator: Exists
{{- end }}

{{/* Keeps the Pods of one app apart. */}}
{{- define "apart" -}}
podAntiAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    - topologyKey: kubernetes.io/hostname
      labelSelector:
        matchLabels: {app: {{ . }}}
{{- end }}
