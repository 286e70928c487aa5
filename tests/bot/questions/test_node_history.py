from bot.model.records import Records
from bot.questions.node_history import NodeHistory
from tests.support.bots import MONDAY
from tests.support.objects import node, snapshot


def test_a_snapshot_is_prepared_without_the_database_which_could_hold_up_its_reading():
    reads = []
    history = NodeHistory("prod", Records(ended_since=lambda *asked: reads.append(asked) or []))
    cluster = snapshot([node("n")], MONDAY)
    history.prepare(cluster, MONDAY)
    assert not reads
    history.track_record(cluster, None, MONDAY)
    assert len(reads) == 1
