from leafwise.api.training import Level
from leafwise.placement.inputs import SchedulingInput
from tests.placement.builders import Row, fabric, gang, light, nvlink, service, stranger, table

NVLINK = Level.NVLINK_DOMAIN
TWO_FABRICS = [fabric("aa", name="east"), fabric("bbb", name="west")]


@table(
    Row("one group rather than two", "aa bb cccc", [gang("job", 3)], {"job": "c1 c2 c3"}),
    Row("the smallest group that will do", "aaaa bbb cc", [gang("job", 3)], {"job": "b1 b2 b3"}),
    Row("one spine rather than two", "aaa | bb cc", [gang("job", 4)], {"job": "b1 b2 c1 c2"}),
    Row("fewer groups before fewer spines", "aa | bb | c d e f", [gang("job", 4)], {"job": "a1 a2 b1 b2"}),
    Row("the largest group is left whole", "aaaa bbb cc", [gang("job", 5)], {"job": "b1 b2 b3 c1 c2"}),
    Row("ranks run by spine, then by group", "a c | b d", [gang("job", 4)], {"job": "a1 c1 b1 d1"}),
    Row("required Leaf", "aa bb", [gang("job", 3, required=Level.LEAF)], pending={"job": "NeverFits"},
        says={"job": "3 pods in one leaf group; there is room for 2 like that even on an empty cluster"}),
    Row("required Leaf, but for a stranger", "aaa bb", [stranger("a1"), gang("job", 3, required=Level.LEAF)],
        pending={"job": "TopologyNotMet"}, says={"job": "room for 2 like that now, and for 4 anywhere"}),
    Row("required Spine takes more groups", "aa | bb | c d e", [gang("job", 3, required=Level.SPINE)],
        {"job": "c1 d1 e1"}),
    Row("a light gang can require a leaf", "a b", [light("job", 2, 6, required=Level.LEAF)],
        pending={"job": "NeverFits"}),
    Row("a gang does not span two fabrics", TWO_FABRICS, [gang("big", 4), gang("job", 3)],
        {"job": "b1 b2 b3"}, pending={"big": "NeverFits"}, says={"big": "on one fabric"}),
    Row("replicas are packed into one group", "aa bb", [service("chat", 3, gpus=4)], {"chat": "a1 a1 a2"}),
    Row("a replica joins the leaves that serve", "aa bbb", [service("old", on="b1"), service("chat", 1)],
        {"chat": "b2"}),
)  # fmt: skip
def test_compactness(row):
    row.check()


@table(
    Row("segments stay whole", "aaa bbb", [gang("job", 4, segment_size=2)], {"job": "a1 a2 b1 b2"}),
    Row("odd nodes make no segment", "aaa bbb", [gang("job", 6, segment_size=2)],
        pending={"job": "NeverFits"}, says={"job": "with each 2 in one leaf group; there is room for 4"}),
    Row("the short segment has the last ranks", "a bb", [gang("job", 3, segment_size=2)],
        {"job": "b1 b2 a1"}),
    Row("the short segment saves a group", "aaa | bb cc d", [gang("job", 5, segment_size=2)],
        {"job": "b1 b2 a1 a2 a3"}),
    Row("the short segment is put where it saves a spine", "aaaaa | bbbb ccc",
        [gang("job", 7, segment_size=2)], {"job": "b1 b2 b3 b4 c1 c2 c3"}),
    Row("a segment larger than the gang", "a b cc", [gang("job", 2, segment_size=4)], {"job": "c1 c2"}),
    Row("one NVLink domain is preferred", "aaaa", [nvlink("a1", "a2 a4", "a3"), gang("job", 2)],
        {"job": "a2 a4"}),
    Row("one NVLink domain is preferred to a tighter group", "aa bbb",
        [nvlink("a1", "a2", "b1 b2", "b3"), gang("job", 2)], {"job": "b1 b2"}),
    Row("ranks of one NVLink domain are adjacent", "aaaa", [nvlink("a1 a3", "a2 a4"), gang("job", 4)],
        {"job": "a1 a3 a2 a4"}),
    Row("required NVLink domain", "aaaa", [nvlink("a1 a2", "a3"), gang("job", 3, required=NVLINK)],
        pending={"job": "NeverFits"}, says={"job": "in one NVLink domain"}),
    Row("an NVLink domain for each segment", "aaaaaa",
        [nvlink("a1 a2 a3", "a4 a5"), gang("job", 4, segment_size=2, segment_level=NVLINK)],
        {"job": "a1 a2 a4 a5"}),
)  # fmt: skip
def test_segments_and_nvlink(row):
    row.check()


def loaded(**groups: float) -> SchedulingInput:
    return SchedulingInput(uplink_load={f"compute/{group}-r0": load for group, load in groups.items()})


@table(
    Row("of two equal groups, the less loaded", "aa bb", [gang("job", 2)], {"job": "b1 b2"},
        inputs=loaded(a=0.5, b=0.2)),
    Row("of three equal groups, the two least loaded", "aa bb cc", [gang("job", 4)], {"job": "b1 b2 c1 c2"},
        inputs=loaded(a=0.5)),
    Row("of two equal spines, the less loaded", "aa bb | cc dd", [gang("job", 4)], {"job": "c1 c2 d1 d2"},
        inputs=loaded(b=0.1)),
    Row("load never costs a gang another group", "aaaa bb cc", [gang("job", 4)], {"job": "a1 a2 a3 a4"},
        inputs=loaded(a=0.9)),
)  # fmt: skip
def test_uplink_load(row):
    row.check()
