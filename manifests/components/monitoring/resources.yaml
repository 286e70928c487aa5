apiVersion: v1
kind: Service
metadata:
  name: gpus-metrics
  namespace: gpus
  labels:
    app.kubernetes.io/name: gpus
spec:
  publishNotReadyAddresses: true # the metrics matter most while Slack is unreachable
  selector:
    app.kubernetes.io/name: gpus
  ports:
    - {name: metrics, port: 8080, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: gpus
  namespace: gpus
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpus
  endpoints:
    - port: metrics
      authorization:
        credentials: {name: gpus-metrics, key: token}
