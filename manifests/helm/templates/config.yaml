apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpus.name" . }}
  labels: {{- include "gpus.labels" . | nindent 4 }}
data:
  gpus.toml: {{ include "gpus.config" . | toJson }}
