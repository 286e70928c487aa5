{{- define "gpus.name" -}}
{{ ternary .Release.Name (printf "%s-gpus" .Release.Name) (contains "gpus" .Release.Name) | trunc 56 | trimSuffix "-" }}
{{- end }}

{{- define "gpus.metricsName" -}}
{{ include "gpus.name" . | trunc 55 | trimSuffix "-" }}-metrics
{{- end }}

{{- define "gpus.labels" -}}
app.kubernetes.io/name: gpus
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpus.config" -}}
{{- if regexMatch "(?m)^\\s*(state|listen)\\s*=" .Values.config }}
{{- fail "Take `state` and `listen` out of the config: the chart sets them, and postgresql.url chooses the state" }}
{{- end -}}
state = {{ .Values.postgresql.url | default "/var/lib/gpus/gpus.db" | toJson }}
listen = "0.0.0.0:8080"
{{ .Values.config }}
{{- if .Values.serviceMonitor.enabled }}
[[api.tokens]]
name = "service-monitor"
token_file = "/etc/gpus-metrics/token"
{{- with .Values.serviceMonitor.clusters }}
clusters = {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "gpus.password" -}}
{{- with .Values.postgresql.existingSecret -}}
- name: PGPASSWORD
  valueFrom:
    secretKeyRef: {name: {{ . | quote }}, key: {{ $.Values.postgresql.passwordKey | quote }}}
{{- end }}
{{- end }}

{{- define "gpus.podSettings" -}}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
affinity: {{ toJson .Values.affinity }}
securityContext:
  runAsNonRoot: true
  {{- if not .Values.openshift }}
  fsGroup: 65532
  {{- end }}
  seccompProfile:
    type: RuntimeDefault
{{- end }}

{{- define "gpus.containerSettings" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}
