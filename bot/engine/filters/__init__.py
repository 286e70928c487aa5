"""May this member use this node?"""
