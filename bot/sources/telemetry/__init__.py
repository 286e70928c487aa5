"""What each GPU is really doing."""
