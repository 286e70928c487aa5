{{- $installed := lookup "apps/v1" "Deployment" .Release.Namespace (include "gpus.name" .) }}
{{- $isOnItsVolume := eq (dig "spec" "strategy" "type" "" $installed) "Recreate" }}
{{- if and .Values.postgresql.url .Values.replicas $isOnItsVolume }}
{{- fail "An empty database would repeat every open notice. First upgrade with replicas=0 and postgresql.copyVolume=true" }}
{{- end }}
{{- $copy := lookup "batch/v1" "Job" .Release.Namespace (printf "%s-copy" (include "gpus.name" .)) }}
{{- if and .Values.replicas $copy (not (dig "status" "succeeded" 0 $copy)) }}
{{- fail "The Job that copies the state has not succeeded. Read its log; to try again with other values, delete it first" }}
{{- end }}
{{- if .Values.postgresql.copyVolume }}
{{- if or .Values.replicas (not .Values.postgresql.url) }}
{{- fail "postgresql.copyVolume needs postgresql.url and replicas=0" }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "gpus.name" . }}-copy
  labels: {{- include "gpus.labels" . | nindent 4 }}
spec:
  template:
    spec:
      restartPolicy: OnFailure # the bot may not have let go of the file yet
      automountServiceAccountToken: false
      {{- include "gpus.podSettings" . | nindent 6 }}
      containers:
        - name: copy
          {{- include "gpus.containerSettings" . | nindent 10 }}
          args: [state, copy, /var/lib/gpus/gpus.db, {{ .Values.postgresql.url | quote }}]
          env: {{- include "gpus.password" . | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/gpus}
      volumes:
        - name: state
          persistentVolumeClaim:
            claimName: {{ include "gpus.name" . }}-state
{{- end }}
