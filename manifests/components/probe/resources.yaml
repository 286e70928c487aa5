# For `probe.enabled`. Probe pods get a namespace of their own, so that this right can't reach the bot's secret.
apiVersion: v1
kind: Namespace
metadata:
  name: gpus-probe
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpus-probe
  namespace: gpus-probe
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpus-probe
  namespace: gpus-probe
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpus-probe}
subjects:
  - {kind: ServiceAccount, name: gpus, namespace: gpus}
