apiVersion: v2
name: gpus
description: A read-only Slack bot that says which GPUs are free
type: application
version: 0.1.0
appVersion: "0.1.0"
