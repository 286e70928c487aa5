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
kind: Secret
metadata:
  name: {{ include "gpus.metricsName" . }}
  labels: {{- include "gpus.labels" . | nindent 4 }}
data:
  {{- $earlier := lookup "v1" "Secret" .Release.Namespace (include "gpus.metricsName" .) }}
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $earlier | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "gpus.metricsName" . }}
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
      authorization:
        credentials: {name: {{ include "gpus.metricsName" . }}, key: token}
{{- end }}
