apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [resources.yaml]
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: gpus, namespace: gpus}
      spec:
        template:
          spec:
            containers:
              - name: gpus
                volumeMounts:
                  - {name: metrics-token, mountPath: /etc/gpus-metrics, readOnly: true}
            volumes:
              - name: metrics-token
                secret: {secretName: gpus-metrics, optional: true}
