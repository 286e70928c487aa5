import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.sources.streams import LongList

TRICKY = st.sampled_from(["a", '},{"id"', "]", '"jobs":[', "\\", ","])
ITEMS = st.recursive(
    TRICKY,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "jobs"]), inner),
    max_leaves=6,
).map(lambda value: {"id": value})


def split(text, size):
    handed_on = []
    stream = LongList("jobs", lambda items: handed_on.extend(json.loads(bytes(item)) for item in items))
    for start in range(0, len(text), size):
        stream.take(text[start : start + size])
    return handed_on, json.loads(stream.rest)


@pytest.mark.slow
@given(st.lists(ITEMS, max_size=12), st.integers(1, 200), st.sampled_from([None, 2]))
def test_however_it_is_cut_nothing_is_lost_or_repeated(items, size, indent):
    document = {"meta": {"id": 1}, "jobs": items, "errors": [{"id": 2}, {"id": 3}]}
    handed_on, rest = split(json.dumps(document, indent=indent).encode(), size)
    assert rest | {"jobs": handed_on + rest["jobs"]} == document


def test_little_is_held_back():
    jobs = [{"id": number, "steps": [{"n": 1}, {"n": 2}]} for number in range(1000)]
    handed_on, _ = split(json.dumps({"jobs": jobs}).encode(), 500)
    assert len(handed_on) > 970
