"""`when`, `why` and `job` answer in their first line, in few words, and what they offer keeps working."""

import random
import re
from datetime import UTC, datetime

import pytest

from bot.config import Slurm
from bot.forecast import Forecast
from bot.model.units import DAY, HOUR, MINUTE
from bot.store import Store
from bot.what_if import plain_limit
from bot.wording.amounts import exact_duration
from bot.wording.brevity import with_what_fits
from bot.wording.document import Code, Document, Line, Moment, Table, spans
from bot.wording.forecasts import start_text
from handlers.printing import terminal
from tests.bot.questions.test_agreement import Bot
from tests.support import slurm_records
from tests.support.bots import MONDAY, Demo, Timeline, Upstream, load_config
from tests.support.golden import CONFIG
from tests.support.random_clusters import RandomKubernetes, RandomSlurm
from tests.support.slurm_records import wrapped

VERBS = ("when", "why", "job")
HARD_TO_READ = re.compile(
    r"four times in five|in a gap|played forward|fair-share factor|can fit as it is|choice of nodes"
    r"|\d+ d \d+ h \d+ min|nodes are available|queued jobs? waits"
)


@pytest.fixture
async def demo(slack, tmp_path):
    bot = Demo(slack, load_config(tmp_path, CONFIG))
    await bot.check()  # which gives it a history
    yield bot
    await bot.close()


def lines_before_the_table(reply):
    texts = [reply.document.headline]
    for part in reply.document.body:
        if isinstance(part, Table):
            break
        texts.append(part.text)
    return [terminal.plain(text, datetime.fromtimestamp(MONDAY, UTC)) for text in texts]


def check_is_short_and_plain(reply, words):
    lines = lines_before_the_table(reply)
    said = "\n".join(lines)
    assert len(said.split()) <= 60, (words, said)
    assert len(lines) - sum(isinstance(part, Code) for part in reply.document.body) <= 4, (words, said)
    assert not HARD_TO_READ.search(said), (words, said)


@pytest.mark.slow
async def test_every_job_of_the_demo_gets_a_short_answer(demo):
    jobs = (await demo.reply("queue")).json()["jobs"] + (await demo.reply("busy all")).json()["holders"]
    assert len(jobs) > 30
    for job in jobs:
        for words in (f"{verb} {job['id'] or job['name']}" for verb in VERBS):
            check_is_short_and_plain(await demo.reply(words), words)


@pytest.mark.parametrize("scheduler", [RandomKubernetes, RandomSlurm])
@pytest.mark.slow
async def test_every_job_of_a_random_cluster_gets_a_short_answer(scheduler, slack, tmp_path):
    for seed in range(15):
        cluster = scheduler(random.Random(seed))
        bot = Timeline(slack, load_config(tmp_path, cluster.config), cluster.upstream, open_store=Store.in_memory)
        asked = [f"{verb} {job.name}" for verb in VERBS for job in cluster.jobs]
        for words in (*asked, "when 2", "when 16", "when 8 nodes=3"):
            check_is_short_and_plain(await bot.reply(words), (seed, words))
        await bot.close()


async def test_when_gives_a_time_a_cause_and_the_best_remedy(demo):
    reply = await demo.reply("when 4203")
    assert lines_before_the_table(reply) == [
        "chemistry/md-sweep should start around 12:00, and probably no later than 13:00.",
        "2 jobs are ahead of it.",
        "It would start now with a time limit of 33 h: H200 141GB on gpu08.",
        "scontrol update JobId=4203 TimeLimit=33:00:00",
    ]
    details = str(reply.document.details)
    assert "Partition=a100" in details and "Slurm's own estimate" in details and not HARD_TO_READ.search(details)


async def test_the_schedulers_own_words_are_under_details(demo):
    reply = await demo.reply("why train-42")
    assert lines_before_the_table(reply)[0].startswith("vision/train-42 hasn't started: the nodes that it may use")
    assert "0/24 nodes are available" in str(reply.document.details)
    check_is_short_and_plain(reply, "why train-42")


@pytest.mark.parametrize("words", ["queue", "me user=otter"])
async def test_a_phone_shows_each_waiting_job_and_its_start(demo, words):
    said = terminal.text(await demo.reply(words), 40)
    assert [line for line in said.splitlines() if len(line) > 40] == []
    assert "vision/train-42" in said and "starts in" in said and "~12 h" in said and not HARD_TO_READ.search(said)


def test_rounded_times_never_contradict_the_exact_ones():
    dice = random.Random(0)
    for _ in range(2000):
        now = MONDAY + dice.uniform(0, DAY)
        likely = now + dice.uniform(4 * MINUTE, dice.choice([HOUR, DAY]))
        by = likely + dice.uniform(0, dice.choice([MINUTE, HOUR, DAY]))
        times = [it.at for it in spans(start_text(Forecast("history", likely, by), now)) if isinstance(it, Moment)]
        assert times == sorted(set(times)) and all(now < at and at % (5 * MINUTE) == 0 for at in times)
        assert not times or by <= times[-1] < by + HOUR


def test_a_time_that_is_days_away_has_no_time_of_day():
    forecast = Forecast("history", MONDAY + 2.2 * DAY, MONDAY + 6.1 * DAY)
    assert start_text(forecast, MONDAY) == "in about 2 d, and probably within 7 d"


@pytest.mark.parametrize(
    ("minutes", "said"), [(3, "3 min"), (58, "55 min"), (225, "3 h 30 min"), (2034, "33 h"), (4500, "3 d")]
)
def test_an_offered_limit_is_a_plain_figure(minutes, said):
    assert exact_duration(plain_limit(minutes * MINUTE)) == said


@pytest.mark.parametrize("minutes_left", [22, 64, 125, 135, 140, 250, 2034])
async def test_what_is_offered_still_works_ten_minutes_later(minutes_left):
    """With 125 minutes until maintenance, 2 GPUs for 2 hours would fit now, but not for long."""
    begins = MONDAY + minutes_left * MINUTE
    upstream = Upstream()
    upstream.slurm = {
        "nodes": [slurm_records.node("g", 2, state=["MIXED"], alloc_cpus=2)],
        "jobs": [slurm_records.job(1, "g", 2, end_time=wrapped(begins), tres_alloc_str="cpu=2,node=1")],
        "reservations": [slurm_records.reservation("m", "g", begins, begins + HOUR, "MAINT")],
    }
    bot = Bot(upstream, Slurm(name="c"))
    offered = [
        it["command"] for words in ("2 time=2d", "4 time=2h") for it in (await bot.json(f"free {words}"))["remedies"]
    ]
    assert offered

    later = Bot(upstream, Slurm(name="c"), now=MONDAY + 10 * MINUTE)
    for command in offered:
        assert (await later.json(command))["verdict"] == "fits", command


def test_what_does_not_fit_goes_under_details_but_a_warning_stays():
    warning, cause, remedy = Line("careful " * 20), Line("because " * 30), Line("try " * 20)
    document = with_what_fits(Document("It waits.", [warning]), [cause], [remedy])
    assert (document.parts, document.details) == ([warning, remedy], [cause])
