"""Learn in a process of its own. It reads the jobs and writes the experience, both as MessagePack."""

import sys

from msgspec import msgpack

from bot.forecast.replay import learn
from bot.model.job_runs import JobRun

if __name__ == "__main__":
    history = msgpack.decode(sys.stdin.buffer.read(), type=list[JobRun])
    sys.stdout.buffer.write(msgpack.encode(learn(history)))
