apiVersion: v1
kind: Service
metadata:
  name: {{ include "gpus.name" . }}
  labels: {{- include "gpus.labels" . | nindent 4 }}
spec:
  selector: {{- include "gpus.labels" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "gpus.name" . }}
  labels: {{- include "gpus.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpus.labels" . | nindent 6 }}
  endpoints:
    - port: http
{{- end }}
