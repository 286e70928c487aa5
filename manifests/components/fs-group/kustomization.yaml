# Makes a new volume writable. OpenShift does that itself, and refuses a fixed group.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: gpus}
    patch: |
      - {op: add, path: /spec/template/spec/securityContext/fsGroup, value: 65532}
