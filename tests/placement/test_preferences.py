"""PreferNoSchedule taints and preferred node affinity, and what a workload is told that the cluster lacks."""

from hypothesis import given, settings
from hypothesis import strategies as st

from leafwise.api.network import Role
from leafwise.api.training import Level
from leafwise.placement.demands import PodSet
from leafwise.placement.fit.requirements import AffinityTerm, PreferredTerm, Requirement, Taint, Toleration
from leafwise.placement.inputs import Policy, SchedulingInput, UnreadyFabric
from leafwise.placement.snapshot.wiring import NetworkUse
from tests.placement.builders import (
    LATENCY,
    LIGHT,
    Row,
    cables,
    fabric,
    gang,
    light,
    node,
    requirements,
    runs,
    service,
    stranger,
    table,
)

SPOT = Taint("spot", "", "PreferNoSchedule")
PREFERRED = Policy(may_share=True)


def tainted(names):
    return [node(name, soft_taints=(SPOT,)) for name in names.split()]


def pool(value, names, **fields):
    return [node(name, labels={"pool": value}, **fields) for name in names.split()]


def prefers(gpus=8, **weights):
    terms = (
        PreferredTerm(n, AffinityTerm((Requirement("pool", "In", (pool,)),))) for pool, n in weights.items()
    )
    return requirements(gpus, preferred=tuple(terms))


FAST = prefers(fast=1)


@table(
    Row("a taint, between groups", "aa bbb", [tainted("a1"), gang("job", 2)], {"job": "b1 b2"}),
    Row("a taint, within a group", "aaaa", [tainted("a1 a3"), gang("job", 2)], {"job": "a2 a4"}),
    Row("a taint that is tolerated", "aa bbb",
        [tainted("a1"), gang("job", 2, pod=requirements(tolerations=(Toleration("spot", "Exists"),)))],
        {"job": "a1 a2"}),
    Row("the fewest tainted nodes", "aaa bbbbb", [tainted("a1 a2 b1 b2 b3"), gang("job", 3)],
        {"job": "b1 b4 b5"}),
    Row("the best two groups", "aa bb cc", [tainted("a1 a2 c1"), gang("job", 4)], {"job": "b1 b2 c1 c2"}),
    Row("affinity", "aa bbb", [pool("fast", "b2 b3"), gang("job", 2, pod=FAST)], {"job": "b2 b3"}),
    Row("the heavier term", "a b c",
        [pool("ok", "b1"), pool("fast", "c1"), light("job", pod=prefers(ok=1, fast=9))],
        {"job": "c1"}),
    Row("a taint outweighs affinity", "a b",
        [pool("fast", "a1", soft_taints=(SPOT,)), light("job", pod=prefers(fast=100))], {"job": "b1"}),
    Row("each pod set has its own", "aaaa",
        [pool("fast", "a4"), pool("ok", "a3"),
         gang("job", 2, pod_sets=(PodSet(1, FAST), PodSet(1, prefers(ok=1))))], {"job": "a4 a3"}),
    Row("a launcher has its own", "aaa",
        [pool("fast", "a3"),
         gang("job", 2, pod_sets=(PodSet(1, prefers(0, fast=1), True), PodSet(1, requirements())))],
        {"job": "a3 a1"}),
    Row("a substitute", "aaaa", [tainted("a3"), stranger("a2"), gang("job", 2, nominated="a1 a2")],
        {"job": "a1 a4"}),
    Row("it costs no group", "aa b c", [tainted("a1 a2"), gang("job", 2)], {"job": "a1 a2"}),
    Row("it costs no spine", "a b | c", [tainted("a1"), gang("job", 2)], {"job": "a1 b1"}),
    Row("it costs no node", "aaa", [tainted("a1"), stranger("a2 a3", 4), light("job", 2, 4)],
        {"job": "a1 a1"}),
    Row("it costs no isolation", "aaa bb",
        [pool("fast", "a1 a2 a3"), service("chat", on="a1"), gang("job", 2, pod=FAST)], {"job": "b1 b2"},
        policy=PREFERRED),
    Row("it takes no node of unknown cabling", "a", [tainted("a1"), node("x"), gang("job", 1)], {"job": "a1"},
        policy=PREFERRED),
    Row("a gang that serves fences no new leaf for it", "aaa bb",
        [tainted("a2 a3"), service("chat", on="a1"), gang("llm", 2, traffic_class=LATENCY)],
        {"llm": "a2 a3"}),
    Row("a restart keeps its nodes", "aa bb", [tainted("a1"), gang("job", 2, nominated="a1 a2")],
        {"job": "a1 a2"}),
)  # fmt: skip
def test_gangs(row):
    row.check()


@table(
    Row("between groups", "aa bbb", [tainted("a1"), service("chat", 2)], {"chat": "b1 b2"}),
    Row("within a group", "aaa", [pool("fast", "a3"), service("chat", 2, requirements=FAST)],
        {"chat": "a3 a1"}),
    Row("no second group is fenced for it", "aa b", [tainted("a1 a2"), service("chat", 2)],
        {"chat": "a1 a2"}),
    Row("nor by a later replica", "aa bb", [tainted("a2"), service("chat", 1, on="a1")], {"chat": "a2"}),
    Row("light replicas fence nothing", "aa b c",
        [tainted("a1 a2"), service("batch", 2, traffic_class=LIGHT)], {"batch": "b1 c1"}),
    Row("a reservation", "aa bb", [tainted("a1"), service("chat", reserved=2), gang("job", 2)],
        {"job": "a1 a2"},
        capacity={"chat": 2}),
)  # fmt: skip
def test_replicas(row):
    row.check()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.data(), st.sampled_from(["aaaa bbb | cc ddddd", "aaa bbb ccc"]), st.integers(1, 7), st.integers(1, 2)
)
def test_a_preference_never_loosens_a_gang_and_is_exact_in_one_group(data, drawing, segments, segment_size):
    names, size = list(cables(drawing)), segments * segment_size
    soft, busy = (data.draw(st.sets(st.sampled_from(names))) for _ in range(2))
    things = [stranger(" ".join(busy)), gang("job", size, segment_size=segment_size)]
    plain = Row("", drawing, things).plan().starts.get("job", ())
    row = Row("", drawing, [*things, tainted(" ".join(soft))])
    nodes, wiring = row.plan().starts.get("job", ()), row.snapshot().wiring

    def extent(nodes):
        reaches = {wiring.site(name).reach(things[1].use) for name in nodes}
        return len(nodes), len(reaches), len({reach.spine for reach in reaches})

    assert extent(nodes) == extent(plain)
    assert len(soft.intersection(nodes)) <= len(soft.intersection(plain))
    if extent(nodes)[1] == 1:
        groups = ({name for name in names if name[0] == group} - busy for group in "abcd")
        least = min(max(size - len(free - soft), 0) for free in groups if len(free) >= size)
        assert len(soft.intersection(nodes)) == least


H200 = requirements(selector=(Requirement("pool", "In", ("h200",)),))
NEVER = {"job": "NeverFits"}
ADD = "Add nodes with room for 2 pods of 8 nvidia.com/gpu"


@table(
    Row("a label", "aa", [pool("h100", "a1"), gang("job", 2, pod=H200)], pending=NEVER,
        says={"job": f"No node has pool=h200; the cluster has h100. {ADD}, and the label pool=h200."}),
    Row("replicas", "aa", [service("job", 2, requirements=H200)], pending=NEVER,
        says={"job": f"No node has pool=h200. {ADD}, and the label pool=h200."}),
    Row("an affinity", "aa",
        [gang("job", 2, pod=requirements(affinity=(AffinityTerm((Requirement("fast", "Exists"),)),)))],
        pending=NEVER, says={"job": f"No node has fast. {ADD}, and the label fast."}),
    Row("one pod set of several", "aaa",
        [gang("job", 3, pod_sets=(PodSet(1, requirements()), PodSet(2, H200)))],
        pending=NEVER, says={"job": f"{ADD}, and the label pool=h200."}),
    Row("GPUs where it selects", "aa", [pool("h200", "a1", gpus=4), gang("job", 2, pod=H200)], pending=NEVER,
        says={"job": f"empty. {ADD}, and the label pool=h200."}),
    Row("any GPU", "a", [node("a1", 0), gang("job", 2)], pending=NEVER,
        says={"job": f"no node has any. {ADD}."}),
    Row("a toleration", "a", [node("a1", taints=(Taint("gpu", "yes"),)), gang("job", 1)], pending=NEVER,
        says={"job": "Add a toleration for gpu=yes:NoSchedule"}),
)  # fmt: skip
def test_what_to_add(row):
    row.check()


def test_a_node_in_trouble_is_not_to_be_tolerated():
    down = node("a1", taints=(Taint("node.kubernetes.io/unreachable"),))
    assert "Add" not in Row("", "a", [down, gang("job", 1)]).plan().pending["job"].message


UNWIRED = [node("x"), node("y"), node("z")]
MISSING = {"job": "FabricMissing"}
LACKS = "Fabric compute is not Ready: No Node has the label rack."
UNREADY = SchedulingInput(unready_fabrics=[UnreadyFabric("Compute", LACKS)])
STORAGE = [fabric("a", role=Role.STORAGE)]


@table(
    Row("Preferred starts both classes", [], [UNWIRED, gang("job", 2), service("chat", 1)],
        {"chat": "x", "job": "y z"}, policy=PREFERRED),
    Row("and reserves", [], [UNWIRED, gang("job", 2), service("chat", reserved=2)], capacity={"chat": 2},
        pending={"job": "RoomReserved"}, policy=PREFERRED),
    Row("and queues", [], [UNWIRED, runs("other", "x y"), gang("job", 2)],
        pending={"job": "InsufficientCapacity"}, says={"job": "there is room for 1 now"}, policy=PREFERRED),
    Row("under a limit on serving groups", [],
        [UNWIRED, gang("llm", 2, traffic_class=LATENCY), service("chat", 1)],
        {"chat": "x", "llm": "y z"}, policy=Policy(may_share=True, max_serving_groups=1)),
    Row("with only a storage fabric", STORAGE, [gang("job", 1)], {"job": "a1"}, policy=PREFERRED),
    Row("a required topology needs a Fabric", [], [UNWIRED, gang("job", 2, required=Level.LEAF)],
        pending=MISSING, policy=PREFERRED),
    Row("a rail needs one", [], [UNWIRED, gang("job", 2, use=NetworkUse((Role.COMPUTE,), (0,)))],
        pending=MISSING, policy=PREFERRED),
    Row("another role needs one", [], [UNWIRED, gang("job", 2, use=NetworkUse((Role.STORAGE,)))],
        pending=MISSING, policy=PREFERRED),
    Row("the only Fabric is not Ready", [], [UNWIRED, gang("job", 2), service("chat", 1)],
        pending=MISSING | {"chat": "FabricMissing"}, says={"job": LACKS, "chat": LACKS}, inputs=UNREADY),
    Row("that of its role is not Ready", STORAGE, [gang("job", 1)], pending=MISSING, says={"job": LACKS},
        inputs=UNREADY),
    Row("one of two is not Ready", "a", [UNWIRED, gang("job", 2)], pending=NEVER, says={"job": LACKS},
        inputs=UNREADY),
)  # fmt: skip
def test_without_a_fabric(row):
    row.check()
