# For `nvidia_smi = "exec"`. This right can run any command in any pod: prefer an exporter.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpus-exec
rules:
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpus-exec
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpus-exec}
subjects:
  - {kind: ServiceAccount, name: gpus, namespace: gpus}
