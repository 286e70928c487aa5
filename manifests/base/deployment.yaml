apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gpus-state
  namespace: gpus
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpus
  namespace: gpus
spec:
  # Two bots would each post every notice.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: gpus
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpus
    spec:
      serviceAccountName: gpus
      # No UID or fsGroup: OpenShift assigns its own and refuses others. See "The state volume" in the docs.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: nvidia.com/gpu.present, operator: DoesNotExist}
                  - {key: nvidia.com/gpu.product, operator: DoesNotExist}
                  - {key: amd.com/gpu.product-name, operator: DoesNotExist}
                  - {key: cloud.google.com/gke-accelerator, operator: DoesNotExist}
                  - {key: karpenter.k8s.aws/instance-gpu-name, operator: DoesNotExist}
      containers:
        - name: gpus
          image: gpus-bot
          args: [serve]
          env:
            - {name: GPUS_CONFIG, value: /etc/gpus/gpus.toml}
          envFrom:
            - secretRef:
                name: gpus-slack
          ports:
            - {name: http, containerPort: 8080}
          # Enough for 5,000 nodes and 150,000 pods, while a chart is drawn and forecasts are learned: see docs/performance.md.
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 768Mi}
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
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/gpus, readOnly: true}
            - {name: state, mountPath: /var/lib/gpus}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap:
            name: gpus
        - name: state
          persistentVolumeClaim:
            claimName: gpus-state
        - name: tmp
          emptyDir:
            sizeLimit: 64Mi
