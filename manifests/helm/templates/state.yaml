{{- if not .Values.postgresql.url }}
{{- if gt (int .Values.replicas) 1 }}
{{- fail "More than one replica needs postgresql.url" }}
{{- end }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "gpus.name" . }}-state
  labels: {{- include "gpus.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep # so that moving to PostgreSQL, or uninstalling, loses no history
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.persistence.size | quote }}
{{- end }}
