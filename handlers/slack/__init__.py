"""Slack: listeners, Block Kit, delivery and the connection."""
