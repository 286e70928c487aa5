"""Knows clusters; knows nothing of Slack or terminals."""
