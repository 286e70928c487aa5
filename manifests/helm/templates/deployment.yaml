apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "gpus.name" . }}
  labels: {{- include "gpus.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.postgresql.url }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels: {{- include "gpus.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gpus.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "gpus.config" . | sha256sum }}
    spec:
      serviceAccountName: {{ include "gpus.name" . }}
      {{- include "gpus.podSettings" . | nindent 6 }}
      {{- if gt (int .Values.replicas) 1 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "gpus.labels" . | nindent 14 }}
      {{- end }}
      containers:
        - name: gpus
          {{- include "gpus.containerSettings" . | nindent 10 }}
          env:
            - {name: GPUS_CONFIG, value: /etc/gpus/gpus.toml}
            {{- include "gpus.password" . | nindent 12 }}
          {{- if not (dig "enabled" true .Values.slack) }}{{/* --reuse-values from an older chart has none */}}
          args: [serve, --no-slack]
          {{- else }}
          args: [serve]
          envFrom:
            - secretRef:
                name: {{ .Values.slack.existingSecret | quote }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe: # soon, since Slack goes on sending questions to a frozen bot
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          {{- if .Values.postgresql.url }}
          lifecycle:
            preStop: # requests keep coming until every proxy has heard that it is leaving
              exec: {command: [sleep, "5"]}
          {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/gpus, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if not .Values.postgresql.url }}
            - {name: state, mountPath: /var/lib/gpus}
            {{- end }}
            {{- if .Values.serviceMonitor.enabled }}
            - {name: metrics-token, mountPath: /etc/gpus-metrics, readOnly: true}
            {{- end }}
            {{- range $index, $secret := .Values.secretFiles }}
            - {name: secret-{{ $index }}, mountPath: "/run/secrets/{{ $secret }}", readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "gpus.name" . }}
        - name: tmp
          emptyDir:
            sizeLimit: 64Mi
        {{- if not .Values.postgresql.url }}
        - name: state
          persistentVolumeClaim:
            claimName: {{ include "gpus.name" . }}-state
        {{- end }}
        {{- if .Values.serviceMonitor.enabled }}
        - name: metrics-token
          secret:
            secretName: {{ include "gpus.metricsName" . }}
        {{- end }}
        {{- range $index, $secret := .Values.secretFiles }}
        - name: secret-{{ $index }}
          secret:
            secretName: {{ $secret | quote }}
        {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "gpus.name" . }}
  labels: {{- include "gpus.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "gpus.labels" . | nindent 6 }}
{{- end }}
