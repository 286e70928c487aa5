{{- define "gpus.name" -}}
{{ ternary .Release.Name (printf "%s-gpus" .Release.Name) (contains "gpus" .Release.Name) | trunc 56 | trimSuffix "-" }}
{{- end }}

{{- define "gpus.labels" -}}
app.kubernetes.io/name: gpus
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpus.config" -}}
state = {{ .Values.postgresql.url | default "/var/lib/gpus/gpus.db" | toJson }}
listen = "0.0.0.0:8080"
{{ .Values.config }}
{{- end }}
