"""What befell some training jobs, as their GPUs showed it, and whether their owners should be told of a hang.

The stories are model-written, from what such jobs do. Each member has one H100, and a line of its readings: one letter
for each five minutes, the latest last. A job is as old as its lines are long.
"""

from typing import NamedTuple

from tests.support.objects import node, pod, stamp

_MINUTES_A_LETTER = 5
# Utilisation in per cent, and watts, minute by minute.
_READINGS = {
    "T": [(100, 640), (97, 588), (100, 671), (99, 612), (94, 540)],  # trains
    "w": [(100, 128), (100, 131), (99, 126), (100, 133), (100, 129)],  # waits in a collective, which spins
    "_": [(0, 88), (0, 86), (0, 87), (0, 86), (0, 86)],  # does nothing
    "s": [(100, 130), (100, 127), (100, 655), (100, 134), (100, 129)],  # waits, but for one step of work
    "b": [(0, 90), (0, 88), (72, 480), (0, 91), (0, 89)],  # does nothing, but for one step of work
    "d": [(41, 260), (8, 120), (55, 310), (12, 140), (38, 250)],  # is starved of data
    "?": [None] * 5,  # its exporter is away
}


class Story(NamedTuple):
    stalled: tuple[int, ...]  # the members to name
    lines: tuple[str, ...]


STORIES = {
    "a-rank-died": Story((1,), ("TTTTTTTTTTTTwwwwwwww", "TTTTTTTTTTTT________", "TTTTTTTTTTTTwwwwwwww")),
    "one-of-a-pair-died": Story((0,), ("TTTTTTTTTTTTTTTT____", "TTTTTTTTTTTTTTTTwwww")),
    "a-rack-lost-its-storage": Story(
        (2, 3), ("TTTTTTTTwwwwwwww", "TTTTTTTTwwwwwwww", "TTTTTTTT________", "TTTTTTTT________")
    ),
    "a-link-went-down": Story((0, 1), ("TTTTTTTTTTTTTTwwwwww", "TTTTTTTTTTTTTTwwwwww")),
    "a-rank-never-joined": Story((1,), ("wwwwwwwwwwwwwwwwww", "__________________")),
    "it-trains": Story((), ("TTTTTTTTTTTTTTTTTTTT", "TTTTTTTTTTTTTTTTTTTT")),
    "it-saves-a-checkpoint": Story((), ("TTTTTTTTTTTTTTTTTT__", "TTTTTTTTTTTTTTTTTTww")),
    "it-saves-often": Story((), ("TT_TT_TT_TT_TT_TT__", "TTwTTwTTwTTwTTwTTww")),
    "it-meets-at-a-barrier": Story((), ("TTTTTTTTTTTTTTTTTTww", "TTTTTTTTTTTTTTTTTTww")),
    "it-recovered": Story((), ("TTTTTTTT________TTT", "TTTTTTTTwwwwwwwwTTT")),
    "it-loads-its-data": Story((), ("_____", "wwwww")),
    "it-compiles-for-long": Story((), ("_________", "wwwwwwwww")),
    "one-rank-evaluates": Story((), ("TTTTTTTTTTTTTTTT", "TTTTTTTT________", "TTTTTTTT________")),
    "the-rest-wait-for-an-evaluation": Story((), ("TTTTTTTTTTTTTTTT", "TTTTTTTTwwwwwwww", "TTTTTTTTwwwwwwww")),
    "a-pipeline-has-bubbles": Story((), ("ssssssssssssssss", "bbbbbbbbbbbbbbbb", "ssssssssssssssss")),
    "it-is-slow-but-moves": Story((), ("ssssssssssssssss", "ssssssssssssssss")),
    "its-loader-is-slow": Story((), ("dddddddddddddddd", "wwwwdwwwdwwwdwdw")),
    "it-was-left-open": Story((), ("TTTTTTTT________", "TTTTTTTT________")),
    "an-exporter-died": Story((), ("TTTTTTTTwwwwwwww", "TTTTTTTT????????")),
    "an-exporter-came-back": Story((), ("TTTTTTTTwwwwwwww", "TTTTTTTT_____??_")),
}


def objects_of(name, now):
    lines = STORIES[name].lines
    meta = {"ownerReferences": [{"kind": "Job", "name": name}]}
    status = {"startTime": stamp(now - 60 * _MINUTES_A_LETTER * len(lines[0]))}
    members = [f"{name}-{number}" for number in range(len(lines))]
    return [it for member in members for it in (node(member, 1), pod(f"a/{member}", member, meta=meta, status=status))]


def readings_of(name, now):
    """The member, which is also its node's name; the time; utilisation; and watts. Each member's oldest first."""
    for number, line in enumerate(STORIES[name].lines):
        minutes = [reading for letter in line for reading in _READINGS[letter]]
        for minute, reading in enumerate(minutes, start=1):
            if reading:
                yield f"{name}-{number}", now - 60 * (len(minutes) - minute), *reading


def stalled_members_of(name):
    return [f"{name}-{number}" for number in STORIES[name].stalled]
