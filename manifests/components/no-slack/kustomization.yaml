# Records history, and serves the API and the metrics, until there is a Slack app.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: gpus}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --no-slack}
      - {op: remove, path: /spec/template/spec/containers/0/envFrom}
