"""Priority for replicas, single pods as victims, and the wait for a gang that has begun to end."""

from leafwise.api.selector import LabelSelector
from leafwise.placement.fit.constraints import PodIdentity
from leafwise.placement.inputs import Ending, Policy, SchedulingInput
from leafwise.placement.snapshot.allocations import SERVICE, Allocation, Removal, Standing
from tests.placement.builders import (
    LATENCY,
    LIGHT,
    NOW,
    Row,
    borrows,
    gang,
    light,
    requirements,
    runs,
    service,
    table,
    terminating,
)

PREEMPTS = Policy(preempts=True)
FULL, FENCED, SOON = "InsufficientCapacity", "IsolationConflict", "PodsTerminating"
FORBIDDEN = "It could preempt lower priorities, but for the PlacementPolicy, whose preemption is Never."


def pod(name, node, gpus=8, priority=-1, removal=Removal.UNPLACED, cpu=1000, started=0):
    standing = Standing(name, priority, removal, started)
    identity = PodIdentity("x", {"app": name[0]})
    return [Allocation(node, requirements(gpus, cpu), name, SERVICE, pod=identity, standing=standing)]


def replica(name, node, gpus=8, **fields):
    return pod(name, node, gpus, removal=Removal.REPLICA, **fields)


def chat(waiting=1, **fields):
    return service("chat", waiting, priority=10, **fields)


def budget(app, allowed):
    selectors = {"x": [("x/pdb", LabelSelector(match_labels={"app": app}))]}
    return SchedulingInput(budget_selectors=selectors, disruptions_allowed={"x/pdb": allowed})


def preempted(*names):
    return {name if name.islower() and len(name) > 2 else f"Pod x/{name}": "Preempted" for name in names}


@table(
    Row("a replica evicts training", "aa", [runs("big", "a1 a2"), chat(2, gpus=1)], pending={"chat": SOON},
        evicts=preempted("big"), policy=PREEMPTS),
    Row("and says so if the policy forbids it", "aa", [runs("big", "a1"), chat()], pending={"chat": FENCED},
        says={"chat": FORBIDDEN}),
    Row("it clears the leaves, and only the cheapest", "aaa bb",
        [runs("one", "a1"), runs("two", "a2"), runs("few", "b1"), chat()], pending={"chat": SOON},
        evicts=preempted("few"), policy=PREEMPTS),
    Row("it evicts nobody more while it waits", "a b", [terminating("big", "a1"), runs("few", "b1"), chat()],
        pending={"chat": SOON}, policy=PREEMPTS),
    Row("the victim does not get the room back", "aa", [terminating("big", "a1"), gang("big", 1), chat()],
        pending={"chat": SOON, "big": "RoomReserved"}, policy=PREEMPTS),
    Row("a borrower goes first", "a b", [borrows("guest", "a1", priority=5), runs("low", "b1"), chat()],
        pending={"chat": SOON}, evicts={"guest": "RoomReclaimed"}, policy=PREEMPTS),
    Row("it shares leaves rather than evict", "aa", [runs("big", "a1"), chat()], {"chat": "a2"},
        policy=Policy(preempts=True, may_share=True)),
    Row("a reservation evicts nobody", "a", [runs("big", "a1"), chat(0, reserved=1)], policy=PREEMPTS),
    Row("not of equal priority", "a", [runs("big", "a1", priority=10), chat()], pending={"chat": FULL},
        policy=PREEMPTS),
    Row("not of inference", "a", [runs("llm", "a1", traffic_class=LATENCY), chat()], pending={"chat": FULL},
        policy=PREEMPTS),
    Row("not for room that another's reservation would get", "a",
        [replica("r", "a1"), service("embed", reserved=1), chat()], pending={"chat": FULL},
        says={"chat": "reservations that are not yet met"}, policy=PREEMPTS),
    Row("a gang that preempts too does not put it off", "aa bb cc",
        [runs("two", "a1 a2 b1 b2", priority=1), runs("one", "c1 c2"), chat(),
         gang("urgent", 2, priority=10)],
        nominations={"urgent": "a1 a2"}, pending={"chat": SOON, "urgent": SOON},
        evicts=preempted("one", "two"), policy=PREEMPTS),
    Row("of like victims, those of one leaf group go", "aaaaa bbbbb",
        [*(replica(f"{g}{n}", f"{g}{n}", started=n) for g in "ab" for n in range(1, 6)), gang("big", 2)],
        nominations={"big": "a4 a5"}, pending={"big": SOON}, evicts=preempted("a4", "a5"), policy=PREEMPTS),
    Row("but for its own", "a", [replica("r", "a1"), service("embed", reserved=1), chat(reserved=1)],
        pending={"chat": SOON}, evicts=preempted("r"), policy=PREEMPTS),
    Row("a light replica evicts too", "a", [runs("big", "a1"), chat(traffic_class=LIGHT)],
        pending={"chat": SOON}, evicts=preempted("big"), policy=PREEMPTS),
    Row("as many start as the budget allows", "aa", [replica("r1", "a1"), replica("r2", "a2"), chat(2)],
        pending={"chat": FULL}, evicts=preempted("r1"), policy=PREEMPTS, inputs=budget("r", 1)),
)  # fmt: skip
def test_replicas(row):
    row.check()


@table(
    Row("kube-scheduler is left to preempt fillers", "aa",
        [pod("f1", "a1"), pod("f2", "a2"), gang("tune", 2)], {"tune": "a1 a2"}, evicts=preempted("f1", "f2"),
        policy=PREEMPTS),
    Row("the policy alone allows it", "a", [pod("f", "a1"), gang("tune", 1)], pending={"tune": FULL},
        says={"tune": FORBIDDEN}),
    Row("only as many replicas go as are needed", "a",
        [replica("r1", "a1", 4), replica("r2", "a1", 4, started=5), light("tune", gpus=4)],
        pending={"tune": SOON}, nominations={"tune": "a1"}, evicts=preempted("r2"), policy=PREEMPTS),
    Row("a pod with no GPU goes only if it is in the way", "a",
        [replica("c1", "a1", 0, cpu=63_500), replica("c2", "a1", 0, cpu=100), gang("tune", 1)],
        pending={"tune": SOON}, nominations={"tune": "a1"}, evicts=preempted("c1"), policy=PREEMPTS),
    Row("not where kube-scheduler would take a DaemonSet's pod instead", "a",
        [pod("f", "a1", 4), pod("d", "a1", 4, -5, Removal.NEVER), light("tune", gpus=4)],
        pending={"tune": SOON}, nominations={"tune": "a1"}, evicts=preempted("f"), policy=PREEMPTS),
    Row("a pod under a budget goes through the Eviction API", "a", [pod("f", "a1"), gang("tune", 1)],
        pending={"tune": SOON}, nominations={"tune": "a1"}, evicts=preempted("f"), policy=PREEMPTS,
        inputs=budget("f", 1)),
    Row("and not beyond it", "aa", [pod("f1", "a1"), pod("f2", "a2"), gang("tune", 2)],
        pending={"tune": FULL}, says={"tune": "but for the PodDisruptionBudget x/pdb"}, policy=PREEMPTS,
        inputs=budget("f", 1)),
    Row("a replacement on a nominated node does not cost the gang its nodes", "aa",
        [pod("f", "a1"), terminating("low", "a2"), gang("tune", 2, nominated="a1 a2")],
        pending={"tune": SOON}, nominations={"tune": "a1 a2"}, policy=PREEMPTS),
    Row("and goes when the rest are free", "aa", [pod("f", "a1"), gang("tune", 2, nominated="a1 a2")],
        {"tune": "a1 a2"}, evicts=preempted("f"), policy=PREEMPTS),
)  # fmt: skip
def test_single_pods(row):
    row.check()


def test_the_reason_blames_the_policy_only_where_preemption_would_help():
    things = [runs("low", "a1"), runs("high", "a2", priority=20), gang("wide", 2, priority=10)]
    assert "preempt" not in Row("", "aa", things).plan().pending["wide"].message


def ends(nodes, until=NOW + 60):
    return SchedulingInput(ending=[Ending("old", frozenset(nodes.split()), until)])


HEAD, SMALL = gang("head", 3, priority=10), gang("small", 1)
KEPT = {"head": SOON, "small": "RoomReserved"}


@table(
    Row("the first node is kept for the head", "aaa", [runs("old", "a2 a3"), HEAD, SMALL], pending=KEPT,
        inputs=ends("a1 a2 a3")),
    Row("for a bounded time", "aaa", [runs("old", "a2 a3"), HEAD, SMALL], {"small": "a1"},
        pending={"head": FULL}, inputs=ends("a1 a2 a3", NOW)),
    Row("the free node is among those kept", "aaaa", [runs("old", "a1 a2 a3"), HEAD, SMALL],
        pending={"head": SOON, "small": SOON}, inputs=ends("a1 a2 a3 a4")),
    Row("not if the head would not fit even then", "aaa",
        [runs("old", "a2"), runs("long", "a3"), HEAD, SMALL], {"small": "a1"}, pending={"head": FULL},
        inputs=ends("a1 a2")),
    Row("inference is not held up", "aa", [runs("old", "a2", traffic_class=LIGHT), gang("head", 2), chat()],
        {"chat": "a1"}, pending={"head": FULL}, inputs=ends("a1 a2")),
    Row("no reservation moves onto the ending gang", "aa b",
        [runs("old", "a1 a2"), chat(0, reserved=1), SMALL], pending={"small": SOON}, capacity={"chat": 1},
        inputs=ends("a1 a2")),
    Row("a gang that is nearly done is not evicted", "aaa", [runs("old", "a2 a3"), HEAD, SMALL], pending=KEPT,
        policy=PREEMPTS, inputs=ends("a1 a2 a3")),
    Row("nor anyone else before it is", "aaa", [runs("old", "a2"), runs("long", "a3"), HEAD, SMALL],
        pending=KEPT, policy=PREEMPTS, inputs=ends("a1 a2")),
    Row("a gang waits for closer nodes", "aa bb", [runs("old", "a2 b2"), gang("head", 2, priority=1), SMALL],
        pending={"head": SOON, "small": SOON}, inputs=ends("a1 a2 b1 b2")),
    Row("so does one that has no pods yet", "aa bb", [runs("old", "a2 b2"), gang("head", 2, ready=False)],
        pending={"head": SOON}, inputs=ends("a1 a2 b1 b2")),
    Row("and takes the scattered ones when the time is up", "aa bb", [runs("old", "a2 b2"), gang("head", 2)],
        {"head": "a1 b1"}, inputs=ends("a1 a2 b1 b2", NOW)),
    Row("one that starts elsewhere does not wait", "a b cc", [runs("old", "c1 c2"), gang("head", 2)],
        {"head": "a1 b1"}, inputs=ends("c1 c2")),
)  # fmt: skip
def test_ending_gangs(row):
    row.check()
