image:
  repository: gpus-bot # build it, and push it to your own registry
  tag: "" # the chart's appVersion
  pullSecrets: []

slack:
  enabled: true # if false, it only records history and serves the API and the metrics, and needs no Secret
  existingSecret: gpus-slack # with SLACK_BOT_TOKEN, and SLACK_APP_TOKEN or SLACK_SIGNING_SECRET

# The TOML of docs/configuration.md, but for `state` and `listen`, which the chart sets.
config: |
  log_format = "json"

  [[clusters]]
  name = "prod"
  kind = "kubernetes"

# Existing Secrets, for the config's token files: each key is at /run/secrets/NAME/KEY.
secretFiles: []

# More than one needs PostgreSQL.
replicas: 1
postgresql:
  url: "" # as in postgresql://gpus@db/gpus. Without one, the state is on a volume
  existingSecret: ""
  passwordKey: password
  copyVolume: false # with replicas 0, a Job copies the volume's state there: see docs/deployment.md
persistence:
  size: 1Gi
  storageClass: ""

serviceMonitor: # the chart makes a token for it
  enabled: false
  clusters: [] # that it may see; if empty, those without `channels` or `members`
  labels: {} # that your Prometheus selects, as in release: kube-prometheus-stack
openshift: false # it assigns its own fsGroup, and refuses others

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 768Mi}
nodeSelector: {}
tolerations: []
affinity: # away from the nodes whose failures it reports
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
