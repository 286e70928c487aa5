"""Replies as text, for a terminal here or at the other end of the API."""
