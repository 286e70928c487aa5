# Set the host and its certificate, and put SLACK_SIGNING_SECRET in the secret in place of SLACK_APP_TOKEN.
apiVersion: v1
kind: Service
metadata:
  name: gpus
  namespace: gpus
spec:
  selector:
    app.kubernetes.io/name: gpus
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: gpus
  namespace: gpus
spec:
  tls:
    - {hosts: [gpus.example.org], secretName: gpus-tls}
  rules:
    - host: gpus.example.org
      http:
        paths:
          # Only this path, so that /metrics and the probes stay inside the cluster.
          - path: /slack/events
            pathType: Exact
            backend:
              service: {name: gpus, port: {name: http}}
