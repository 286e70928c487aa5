import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.model.hostlist import HostList, collapse, is_listed

names = st.from_regex(r"(gpu|r[0-9]n|)[0-9]{0,3}(-ib|\.lab|)", fullmatch=True).filter(bool)


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("gpu[08-10,3],login", "gpu08 gpu09 gpu10 gpu3 login"),
        ("n[9-11]-ib", "n9-ib n10-ib n11-ib"),
        ("r[1-2]n[1-2]", "r1n1 r1n2 r2n1 r2n2"),
        ("n[1-2][0-1]", "n10 n11 n20 n21"),
        ("n[1,1-2]", "n1 n2"),
    ],
)
def test_expansion_and_membership(text, hosts):
    assert HostList(text).expand() == tuple(hosts.split())
    assert all(host in HostList(text) for host in hosts.split())
    assert not any(host in HostList(text) for host in ("gpu8", "gpu03", "n09-ib", "r1n", "n1x", "n12", ""))


@pytest.mark.parametrize("text", ["n[1-2", "n1-2]", "n[[1]]", "n[a-b]", "n[]", "n[2-1]", "n[1-2-3]"])
def test_a_malformed_list_is_refused(text):
    with pytest.raises(ValueError):
        HostList(text)


def test_a_vast_list_is_never_expanded():
    vast = HostList("x[1-999999999]y[1-999999999]")
    assert "x12345y999" in vast and is_listed("x7", "x[1-999999999]") and not is_listed("x0", "x[1-999999999]")
    with pytest.raises(ValueError, match="more than 100,000"):
        vast.expand()


def test_collapsing():
    assert collapse(["gpu02", "gpu01", "gpu10", "gpu09", "login", "n7"]) == "gpu[01-02,09-10],login,n7"


@pytest.mark.slow
@given(st.sets(names, min_size=1), names)
def test_a_collapsed_list_stands_for_exactly_its_names(hosts, other):
    collapsed = HostList(collapse(hosts))
    assert set(collapsed.expand()) == hosts
    assert (other in collapsed) == is_listed(other, collapse(hosts)) == (other in hosts)
