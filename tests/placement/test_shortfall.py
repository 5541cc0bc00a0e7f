import re
from itertools import combinations_with_replacement, count, product

import pytest

from leafwise.api.training import Level
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.inputs import Policy
from leafwise.placement.pending.shortfall import INSTANCE_TYPE_LABEL
from tests.placement.builders import Row, gang, node, requirements, runs, service

TYPED = [node(name, labels={INSTANCE_TYPE_LABEL: "p5.48xlarge"}) for name in ("a1", "a2")]


@pytest.mark.parametrize(
    ("things", "ending"),
    [
        ([TYPED, runs("old", "a1"), gang("job", 3)],
         "1 more node of type p5.48xlarge would let it fit the empty cluster. "
         "2 more nodes of type p5.48xlarge would start it now."),
        ([gang("job", 3)], "The cluster has 2 nodes. 1 more node like a1 would start it."),
        ([gang("job", 1, gpus=16)], "A pod asks for 16 nvidia.com/gpu; the largest node has 8."),
        ([service("job", 1, gpus=16)], "A pod asks for 16 nvidia.com/gpu; the largest node has 8."),
        ([gang("job", 1, pod=requirements(cpu=64_500))],
            "A pod asks for 64500m cpu; the largest node has 64."),
        ([gang("job", 1, pod=PodRequirements((("memory", 3 * 2**29),)))],
            "for 1.5Gi memory; no node has any."),
        ([runs("old", "a1"), gang("job", 4, 4)], "1 more node like a1 would start it."),
        ([runs("old", "a1"), gang("job", 2, required=Level.LEAF)],
         "1 more node like a1 in leaf group a-r0 would start it."),
        ([runs("old", "a1 a2"), gang("job", 2, required=Level.LEAF)],
         "2 more nodes like a1 in one leaf group would start it."),
        ([service("chat", on="a1"), gang("job", 2)],
         "2 more nodes like a1 on leaves without inference would start it."),
        ([runs("old", "a1"), service("job", 3, gpus=4)],
         "2 more nodes like a1 on leaves without bulk training would start them."),
    ],
)  # fmt: skip
def test_a_wait_ends_with_the_nodes_that_would_end_it(things, ending):
    assert Row("", "aa", things).plan().pending["job"].message.endswith(ending)


@pytest.mark.parametrize(
    ("wish", "ending"),
    [
        ({"required": Level.LEAF}, "in leaf group b-r0 would start it."),
        ({"segment_size": 3}, "in leaf group b-r0 would start it."),
        ({"required": Level.SPINE}, "on leaves without inference would start it."),
    ],
)
def test_a_named_leaf_group_needs_no_word_on_isolation(wish, ending):
    row = Row("", "aaa bb", [service("chat", on="a1"), gang("job", 3, **wish)])
    assert row.plan().pending["job"].message.endswith(ending)


@pytest.mark.parametrize(
    "row",
    [
        Row("no node would take the pod", "aa", [gang("job", 1, gpus=9)]),
        Row("closed leaves", "aa", [gang("job", 1)], policy=Policy(closed_leaves=frozenset({"a-r0"}))),
        Row("a hold", "aa", [runs("old", "a1"), gang("big", 2, waiting_since=0), gang("job", 1, created=1)]),
    ],
    ids=lambda row: row.name,
)
def test_no_nodes_are_asked_for_where_they_are_not_the_cause(row):
    assert "more node" not in row.plan().pending["job"].message


@pytest.mark.parametrize(
    ("required", "segment"), [(Level.LEAF, 1), (Level.SPINE, 1), (None, 2), (None, 3), (Level.SPINE, 3)]
)
def test_the_nodes_asked_for_are_the_fewest_that_start_it(required, segment):
    def waiting(job, groups, added=()):
        a, b, c = (name * (size + added.count(name)) for name, size in zip("abc", groups, strict=True))
        return Row("", f"{a} {b} | {c}", [job]).plan().pending

    for groups, size in product([(1, 1, 1), (2, 2, 1), (4, 1, 2), (1, 2, 3)], (4, 5, 7)):
        job = gang("job", size, required=required, segment_size=segment)
        if pending := waiting(job, groups).get("job"):
            additions = (added for n in count() for added in combinations_with_replacement("abc", n))
            fewest = next(added for added in additions if not waiting(job, groups, added))
            assert int(re.search(r"(\d+) more node", pending.message)[1]) == len(fewest), (
                groups,
                pending.message,
            )
