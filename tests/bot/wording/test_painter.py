"""Pictures are drawn in a process of their own."""

import os
from functools import partial

import pytest

from bot.languages import speaking, tr
from bot.wording.painter import painted


@pytest.mark.slow
def test_it_works_elsewhere_and_in_the_askers_language():
    with speaking("es"):
        assert painted(partial(tr, "Why jobs waited")).result() == tr("Why jobs waited") != "Why jobs waited"
    assert painted(os.getpid).result() != os.getpid()


def test_a_painter_that_dies_fails_only_its_own_picture():
    assert painted(partial(os._exit, 1)).result() is None
    painted(partial(print, "a library's remark")).result()
    assert painted(partial(bytes, b"picture")).result() == b"picture"
