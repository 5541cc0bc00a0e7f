"""An all-to-all gang that needs several NVLink domains gets equal parts of them."""

from collections import Counter
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from leafwise.api.training import Level
from leafwise.placement.demands import PodSet
from tests.placement.builders import Row, cables, gang, nvlink, requirements, stranger, table


def racks(drawing):
    """Each leaf group is one NVLink domain."""
    nodes = cables(drawing)
    return nvlink(*(" ".join(n for n in nodes if n[0] == group) for group in sorted({n[0] for n in nodes})))


def even(name, drawing, size, nodes, domains=None, beside=(), **fields):
    job = gang("job", size, **{"splits_evenly": True, **fields})
    return Row(name, drawing, [nvlink(*domains) if domains else racks(drawing), *beside, job], {"job": nodes})


WITH_LAUNCHER = (PodSet(1, requirements(0), auxiliary=True), PodSet(6, requirements()))


@table(
    even("two racks", "aaaaa bbbbb", 6, "a1 a2 a3 b1 b2 b3"),
    even("other traffic fills a rack", "aaaaa bbbbb", 6, "a1 a2 a3 a4 a5 b1", splits_evenly=False),
    even("one rack is never split", "aaaa bbbb", 4, "a1 a2 a3 a4"),
    even("an odd size", "aaaa bbbb", 5, "a1 a2 b1 b2 b3"),
    even("the tightest rack is too small", "aaaaa b ccccc", 6, "a1 a2 a3 c1 c2 c3"),
    even("the tightest racks that allow it", "aaaaa bbb ccc", 6, "b1 b2 b3 c1 c2 c3"),
    even("as even as the room allows", "aaaaa bbbbb", 6, "a1 a2 a3 a4 b4 b5", beside=[stranger("b1 b2 b3")]),
    even("it costs no spine", "aaaaa b | ccccc", 6, "a1 a2 a3 a4 a5 b1"),
    even("racks in one leaf group", "aaaaaaa", 4, "a1 a2 a5 a6", ["a1 a2 a3", "a4", "a5 a6 a7"]),
    even("whole segments", "a" * 8 + " " + "b" * 8, 10, "a1 a2 a3 a4 b1 b2 b3 b4 b5 b6", segment_size=2,
         segment_level=Level.NVLINK_DOMAIN),
    even("a short segment", "aaaaaa bbbbbb", 7, "a1 a2 a3 a4 b1 b2 b3", segment_size=2),
    even("two pods on a node", "aaa bbb", 8, "a1 a1 a2 a2 b1 b1 b2 b2", gpus=4),
    even("with a launcher", "aaaaa b ccccc", 7, "a1 a1 a2 a3 c1 c2 c3", pod_sets=WITH_LAUNCHER),
    even("nodes in no domain", "aaaaa bbbbb", 6, "a1 a2 a3 a4 a5 b1", [""]),
)  # fmt: skip
def test_even_split(row):
    row.check()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.integers(1, 7), min_size=2, max_size=5), st.data())
def test_no_choice_of_as_many_racks_has_a_larger_smallest_part(sizes, data):
    size = data.draw(st.integers(2, sum(sizes)))
    drawing = " ".join(letter * count for letter, count in zip("abcde", sizes, strict=False))
    nodes = even("", drawing, size, "").plan().starts["job"]
    parts = Counter(name[0] for name in nodes)
    able = [some for count in range(1, 6) for some in combinations(sizes, count) if sum(some) >= size]
    fewest = [some for some in able if len(some) == len(able[0])]
    assert (len(set(nodes)), len(parts)) == (size, len(able[0]))
    assert min(parts.values()) == max(min(*some, size // len(some)) for some in fewest)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    st.lists(st.sampled_from("xyzw-"), min_size=12, max_size=12),
    st.integers(2, 12),
    st.integers(1, 3),
    st.sampled_from([Level.LEAF, Level.NVLINK_DOMAIN]),
)
def test_it_costs_no_start_no_compactness_and_no_segment(labels, size, segment, level):
    drawing = "aaaa bbbb | cccc"
    domain = dict(zip(cables(drawing), labels, strict=True))
    domains = [" ".join(name for name in domain if domain[name] == label) for label in "xyzw"]
    rules = {"segment_size": segment, "segment_level": level}
    plain, evened = (
        even("", drawing, size, "", domains, splits_evenly=on, **rules).plan().starts.get("job", ())
        for on in (False, True)
    )
    assert len(set(evened)) == len(plain)
    for part in (lambda name: name[0], lambda name: name[0] == "c", domain.get):
        assert len(set(map(part, evened))) <= len(set(map(part, plain)))
    for first in range(0, len(evened), segment):
        run = evened[first : first + segment]
        assert len({(name[0], level is Level.LEAF or domain[name]) for name in run}) == 1
