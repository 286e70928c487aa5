"""The running bot: its loops, probes, metrics and logs."""
