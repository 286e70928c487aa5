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
apiVersion: v1
kind: Service
metadata:
  name: {{ include "gpus.name" . | trunc 55 | trimSuffix "-" }}-metrics
  labels: {{- include "gpus.labels" . | nindent 4 }}
spec:
  publishNotReadyAddresses: true # the metrics matter most while Slack is unreachable
  selector: {{- include "gpus.labels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "gpus.name" . }}
  labels: {{ merge (include "gpus.labels" . | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "gpus.labels" . | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
