from leafwise.api.network import Role
from leafwise.placement.inputs import Policy
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.placement.topology.sharing import who_shares
from tests.placement.builders import (
    LATENCY,
    LIGHT,
    Row,
    fabric,
    gang,
    light,
    node,
    runs,
    service,
    table,
    terminating,
)

CHAT = service("chat", on="a1", gpus=1)
CONFLICT = {"job": "IsolationConflict"}
TOP_OF_RACK = [fabric("", {"a[1-3]": "tor-a tor-a", "b[1-2]": "tor-b tor-b"})]
DUAL_HOMED = [fabric("", {"a[1-2]": "s1 s2", "b[1-2]": "s2 s3", "c[1-2]": "s4 s5"})]
STRAY_CABLE = [fabric("aaaa bbb", {"b3": "b-r0 a-r1"})]
WITH_FRONTEND = [fabric("aaa"), fabric("", {"a[1-3]": "front"}, Role.FRONTEND)]
PREFERRED = Policy(may_share=True)


def rails(*numbers):
    return NetworkUse((Role.COMPUTE,), numbers)


@table(
    Row("training avoids a leaf that serves", "aaa bbbb", [CHAT, gang("job", 2)], {"job": "b1 b2"}),
    Row("training waits rather than share", "aaa b", [CHAT, gang("job", 2)], pending=CONFLICT,
        says={"job": "Needs room for 2 pods; there is room for 1 now. "
                     "Of 4 nodes: 3 on leaves that serve inference (chat)."}),
    Row("inference avoids a leaf that trains", "aaa bbbb", [runs("job", "a1 a2"), service("chat", 1)],
        {"chat": "b1"}),
    Row("inference waits rather than share", "aaa", [runs("job", "a1 a2"), service("chat", 1)],
        pending={"chat": "IsolationConflict"}, says={"chat": "3 on leaves with bulk training (job)"}),
    Row("of two that arrive together, inference goes first", "aaa", [gang("job", 2), service("chat", 1)],
        {"chat": "a1"}, pending=CONFLICT),
    Row("a terminating replica still fences", "aaa", [terminating("chat", "a1", LATENCY), gang("job", 2)],
        pending={"job": "PodsTerminating"}, nominations={"job": "a1 a2"}, says={"job": "pods of chat"}),
    Row("a terminating worker still fences", "aaa", [terminating("job", "a3"), service("chat", 1)],
        pending={"chat": "PodsTerminating"}, says={"chat": "pods of job"}),
    Row("a pod on a deleted node still fences", [fabric("aaa", {"a3": "a-r0 a-r1"})],
        [runs("job", "A3.gone"), service("chat", 1)], pending={"chat": "IsolationConflict"}),
    Row("room is kept behind a terminating pod on a deleted node", "aaa",
        [terminating("chat", "A3.gone", LATENCY), gang("job", 2)],
        pending={"job": "PodsTerminating"}, nominations={"job": "a1 a2"}, says={"job": "pods of chat"}),
    Row("a gang that serves is isolated too", "aaaa bbbbb",
        [runs("job", "a1 a2"), gang("llm", 2, traffic_class=LATENCY)], {"llm": "b1 b2"}),
    Row("light work runs beside either class", "aa bb",
        [service("chat", on="a1"), runs("job", "b1"), light("one"), light("two")],
        {"one": "a2", "two": "b2"}),
    Row("a service with no SLO is light", "aa", [runs("job", "a1"), service("batch", 1, traffic_class=LIGHT)],
        {"batch": "a2"}),
    Row("top of rack", TOP_OF_RACK, [CHAT, gang("job", 2)], {"job": "b1 b2"}),
    Row("a rail of its own is no help on top of rack", TOP_OF_RACK,
        [service("chat", on="a1", use=rails(0)), gang("job", 3, use=rails(1))], pending=CONFLICT),
    Row("different rails do not meet", "aaa",
        [service("chat", on="a1", use=rails(0)), gang("job", 2, use=rails(1))], {"job": "a2 a3"}),
    Row("dual-homed racks that share one switch", DUAL_HOMED, [CHAT, gang("job", 3)],
        pending=CONFLICT, says={"job": "4 on leaves that serve inference"}),
    Row("a stray cable fences its own node only", STRAY_CABLE, [CHAT, gang("job", 2), gang("more", 1)],
        {"job": "b1 b2"}, pending={"more": "IsolationConflict"}),
    Row("a miscabled worker fences both groups", STRAY_CABLE, [runs("job", "b3"), service("chat", 1)],
        pending={"chat": "IsolationConflict"}),
    Row("a miscabled node is used last", [fabric("aaaa bbb", {"b1": "b-r0 a-r1"})], [gang("job", 2)],
        {"job": "b2 b3"}),
    Row("a missing cable stays with its group", [fabric("aaa", {"a3": "a-r0 -"})], [gang("job", 3)],
        {"job": "a1 a2 a3"}),
    Row("a missing cable on the rail that is asked for", [fabric("aaa", {"a3": "a-r0 -"})],
        [gang("job", 3, use=rails(1))], pending={"job": "NeverFits"},
        says={"job": "1 with no cable on rail 1"}),
    Row("front-end inference does not fence the compute leaves", WITH_FRONTEND,
        [service("chat", on="a1", use=NetworkUse((Role.FRONTEND,))), gang("job", 2)], {"job": "a2 a3"}),
    Row("an unknown node is not isolated for training", "a", [node("x"), gang("job", 2)],
        pending={"job": "NeverFits"}, says={"job": "1 not on a Compute fabric"}),
    Row("an unknown node is not isolated for inference", "a", [node("x"), service("chat", 2)],
        {"chat": "a1"}, pending={"chat": "InsufficientCapacity"}, says={"chat": "1 not on any fabric"}),
    Row("light work may use an unknown node", "a", [node("x"), light("job", 2, 6)], {"job": "x a1"}),
    Row("no fabric", [], [node("x"), gang("job", 1), service("chat", 1), light("small")],
        {"small": "x"}, pending={"job": "FabricMissing", "chat": "FabricMissing"}),
    Row("a role that the cluster lacks", "aa", [gang("job", 2, use=NetworkUse((Role.STORAGE,)))],
        pending={"job": "FabricMissing"}, says={"job": "no Fabric with role Storage"}),
    Row("a rail that the cluster lacks", "aa", [gang("job", 2, use=rails(2))],
        pending={"job": "FabricMissing"}, says={"job": "no rail 2"}),
)  # fmt: skip
def test_strict(row):
    row.check()


@table(
    Row("nothing is shared without need", "aaaa b c", [CHAT, gang("job", 2)], {"job": "b1 c1"},
        policy=PREFERRED),
    Row("training shares one group rather than two", "aa bb ccc d",
        [service("chat", on="a1 b1 c1"), gang("job", 3)], {"job": "c2 c3 d1"}, policy=PREFERRED),
    Row("training goes where leaves are shared already", "aaaa bbb",
        [service("chat", on="a1 b1"), runs("old", "a2"), gang("job", 2)], {"job": "a3 a4"}, policy=PREFERRED),
    Row("inference shares rather than wait", "aaa", [runs("job", "a1 a2"), service("chat", 1)],
        {"chat": "a3"}, policy=PREFERRED),
    Row("inference goes where leaves are shared already", "aaa bbbb",
        [runs("job", "a1 b1"), service("old", on="b2"), service("chat", 1)], {"chat": "b3"},
        policy=PREFERRED),
    Row("an unknown node is the last resort", "a", [node("x"), gang("job", 2)], {"job": "x a1"},
        policy=PREFERRED),
    Row("sharing makes no room", "aa", [service("chat", on="a1"), runs("old", "a2"), gang("job", 1)],
        pending={"job": "InsufficientCapacity"}, policy=PREFERRED),
)  # fmt: skip
def test_preferred(row):
    row.check()


def test_a_shared_leaf_is_reported_on_both_sides():
    snapshot = Row("", STRAY_CABLE, [CHAT, runs("job", "b3"), runs("apart", "b1")]).snapshot()
    shared = who_shares(snapshot)
    assert {ref: each.others for ref, each in shared.items()} == {"chat": {"job"}, "job": {"chat"}}
    assert [leaf.name for leaf in snapshot.wiring.leaves(shared["job"].leaves)] == ["a-r1"]
