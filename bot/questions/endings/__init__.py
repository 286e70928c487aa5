"""Answers about jobs that have ended.

`runs` finds the run that is meant, and `diagnosing` joins it to what broke and what it used.
`account` tells of one, for `job` and `why`; `rows` lists several, for `me`. The rules are in `bot.status.diagnosis`.
"""
