"""Direct messages about jobs that have ended.

In each round, `measuring` finds what they used, `alerts` picks those worth telling of,
`groups` makes one message of one event, and `posts` words it and keeps it up to date.
"""
