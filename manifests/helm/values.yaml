image:
  repository: gpus-bot # build it, and push it to your own registry
  tag: "" # the chart's appVersion
  pullSecrets: []

slack:
  existingSecret: gpus-slack # with SLACK_BOT_TOKEN, and SLACK_APP_TOKEN or SLACK_SIGNING_SECRET

# The TOML of docs/configuration.md, but for `state` and `listen`, which the chart sets.
config: |
  log_format = "json"

  [[clusters]]
  name = "prod"
  kind = "kubernetes"

# Existing Secrets, each mounted at /run/secrets/NAME, for the config's token files.
secretFiles: []

# More than one needs PostgreSQL.
replicas: 1
postgresql:
  url: "" # as in postgresql://gpus@db/gpus. Without one, the state is on a volume
  existingSecret: ""
  passwordKey: password
persistence:
  size: 1Gi
  storageClass: ""

serviceMonitor:
  enabled: false
openshift: false # it assigns its own fsGroup, and refuses others

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 512Mi}
nodeSelector: {}
tolerations: []
