apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [base]
configMapGenerator:
  - name: gpus
    namespace: gpus
    files: [gpus.toml]
images:
  - name: gpus-bot
    newName: registry.example/gpus-bot # the image that you built and pushed
    newTag: 0.1.0
# components:
#   - components/fs-group # if the bot can't write its volume; never on OpenShift
#   - components/http # Slack calls the bot, instead of Socket Mode
#   - components/no-slack # only history, the API and the metrics; it needs no Secret
#   - components/monitoring # a ServiceMonitor for /metrics; it needs a token: see docs/deployment.md
#   - components/exec # the right to run nvidia-smi in GPU pods
#   - components/probe # the right to run probe pods
