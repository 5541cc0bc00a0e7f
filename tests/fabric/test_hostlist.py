import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafwise.fabric.graph import FabricError
from leafwise.fabric.hostlist import compress, expand


@pytest.mark.parametrize(
    ("hostlist", "hosts"),
    [
        ("gpu-01", "gpu-01"),
        ("gpu-[08-10,12]", "gpu-08 gpu-09 gpu-10 gpu-12"),
        ("n[9-10].example.com", "n9.example.com n10.example.com"),
        ("r[1-2]n[1,3]", "r1n1 r1n3 r2n1 r2n3"),
        ("a, b c[1, 2]\n", "a b c1 c2"),
        ("10.0.0.[1-2]", "10.0.0.1 10.0.0.2"),
    ],
)
def test_expand(hostlist: str, hosts: str) -> None:
    assert expand(hostlist) == hosts.split()


@pytest.mark.parametrize(
    ("hostlist", "cause"),
    [
        (" , ", "names no host"),
        ("n[1-4", "unmatched bracket"),
        ("n1-4]", "unmatched bracket"),
        ("n[[1]]", "unmatched bracket"),
        ("n[]", "where a number"),
        ("n[a-c]", "where a number"),
        ("n[4-1]", "runs backwards"),
        ("gpu-*", "which no host name has"),
        ("n[1-999999999]", "limit of 100,000 hosts"),
        ("n[1-999]x[1-999]y[1-999]", "limit of 100,000 hosts"),
        ("n" * 252 + "[1-10]", "longer than 253"),
    ],
)
def test_bad_hostlist(hostlist: str, cause: str) -> None:
    with pytest.raises(FabricError, match=cause):
        expand(hostlist)


def test_compress_folds_runs() -> None:
    assert compress(["n10", "n9", "n8", "n12", "login", "m01"]) == "login,m01,n[8-10,12]"


@settings(derandomize=True, deadline=None)
@given(st.sets(st.text("n-019", min_size=1, max_size=4), min_size=1, max_size=40))
def test_compress_is_exact(hosts: set[str]) -> None:
    assert sorted(expand(compress(hosts))) == sorted(hosts)
