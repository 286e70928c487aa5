"""Learn from a history. As a program, it reads the jobs and writes the experience, both as MessagePack."""

import sys
from collections.abc import Sequence

from msgspec import msgpack

from bot.forecast.experience import Experience
from bot.forecast.replay import Replay
from bot.model.job_runs import JobRun


def learn(jobs: Sequence[JobRun]) -> Experience:
    replay = Replay(jobs)
    for _ in replay.forecasts():
        pass
    return replay.experience


if __name__ == "__main__":
    history = msgpack.decode(sys.stdin.buffer.read(), type=list[JobRun])
    sys.stdout.buffer.write(msgpack.encode(learn(history)))
