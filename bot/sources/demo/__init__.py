"""Simulated clusters. They produce raw payloads, which go through the real parsers."""
