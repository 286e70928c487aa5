"""The local page that stands in for Slack under `gpus demo`."""
