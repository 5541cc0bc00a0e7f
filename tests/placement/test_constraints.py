"""Spread constraints and inter-pod affinity. Each leaf group is a zone, unless a row says otherwise."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafwise.api.training import Level
from leafwise.placement.demands import PodSet
from leafwise.placement.fit.constraints import PodIdentity
from leafwise.placement.fit.recheck import unmet_constraint
from leafwise.placement.fit.requirements import Taint
from leafwise.placement.inputs import Policy
from leafwise.placement.snapshot.allocations import SERVICE, TERMINATING, Allocation
from leafwise.records.constraints import MAX_SELECTOR_SIZE, MAX_TERMS
from leafwise.records.requirements import full_requirements
from tests.placement.builders import (
    GPU,
    Row,
    borrows,
    cables,
    gang,
    light,
    node,
    requirements,
    runs,
    service,
    stranger,
    table,
)
from tests.placement.test_consolidation import moves
from tests.support.constraints import HOST, ZONE, affinity, spread, term

UNMET = "PodConstraintsNotMet"


def pod(app, spreads=(), near=(), anti=(), gpus=1, namespace="team", labels=None, **spec):
    """The requirements and the identity of a pod, read from its manifest."""
    metadata = {"namespace": namespace, "labels": {"app": app, **(labels or {})}}
    spec |= {"topologySpreadConstraints": list(spreads), "affinity": affinity(near, anti), "containers": []}
    read = full_requirements({"metadata": metadata, "spec": spec}, [GPU])
    asked = read._replace(requests=requirements(gpus).requests, accelerators=gpus)
    return asked, PodIdentity(namespace, metadata["labels"])


def chat(waiting, *spreads, on="", reserved=0, **options):
    asked, identity = pod("chat", spreads, **options)
    return service("chat", waiting, on, requirements=asked, identities=(identity,), reserved=reserved)


def job(size, *spreads, fields=None, **options):
    asked, identity = pod("job", spreads, **options)
    return gang("job", size, pod=asked, identities=(identity,) * size, **(fields or {}))


def there(app, on, kind=SERVICE, is_deleted=False, **options):
    asked, identity = pod(app, gpus=0, **options)
    return [Allocation(name, asked, app, kind, pod=identity, is_deleted=is_deleted) for name in on.split()]


def launched(launcher, workers, size):
    pod_sets = (PodSet(1, launcher[0], auxiliary=True), PodSet(size, workers[0]))
    return gang("job", size + 1, pod_sets=pod_sets, identities=(launcher[1], *[workers[1]] * size))


def placed(name, zone=None, **fields):
    return node(name, labels={HOST: name, ZONE: zone or name[0]}, **fields)


def zoned(name, topology, things, *expected, **more):
    return Row(name, topology, [[placed(each) for each in cables(topology)], *things], *expected, **more)


ZONES, HOSTS = spread(ZONE, "chat"), spread(HOST, "chat")
BY_REVISION = spread(ZONE, "chat", matchLabelKeys=["hash"])
TAINTED = placed("c1", taints=(Taint("repair"),))
IN_POOL = [node(name, labels={HOST: name, ZONE: name[0], "pool": "x"}) for name in ("a1", "b1")]


@table(
    zoned("a replica in each zone", "aa bb cc", [chat(3, ZONES)], {"chat": "a1 b1 c1"}),
    zoned("packed within each zone", "aa bb", [chat(4, ZONES)], {"chat": "a1 b1 b1 a1"}),
    zoned("as packed as the skew allows", "aa bb cc", [chat(3, spread(ZONE, "chat", maxSkew=2))],
        {"chat": "a1 a1 b1"}),
    zoned("a replica on each node", "aa bb", [chat(4, HOSTS)], {"chat": "a1 a2 b1 b2"}),
    zoned("in the one group that has enough nodes", "aa bbbb", [chat(3, HOSTS)], {"chat": "b1 b2 b3"}),
    zoned("and round again", "aa", [chat(4, HOSTS)], {"chat": "a1 a2 a1 a2"}),
    zoned("ScheduleAnyway is not hard", "a b", [chat(2, ZONES | {"whenUnsatisfiable": "ScheduleAnyway"})],
        {"chat": "a1 a1"}),
    zoned("an empty selector counts nothing", "a b", [chat(2, ZONES | {"labelSelector": {}})],
        {"chat": "a1 a1"}),
    zoned("those that run count", "a b", [chat(1, ZONES, on="a1")], {"chat": "b1"}),
    zoned("those of another namespace do not", "a b", [there("chat", "a1", namespace="x"), chat(1, ZONES)],
        {"chat": "a1"}),
    zoned("nor terminating ones", "a b", [there("chat", "a1", TERMINATING, True), chat(1, ZONES)],
        {"chat": "a1"}),
    zoned("even when stuck", "a b", [there("chat", "a1", SERVICE, True), chat(1, ZONES)], {"chat": "a1"}),
    zoned("nor another revision", "a b",
        [there("chat", "a1", labels={"hash": "1"}), chat(1, BY_REVISION, labels={"hash": "2"})],
        {"chat": "a1"}),
    zoned("the same revision does", "a b",
        [there("chat", "a1", labels={"hash": "2"}), chat(1, BY_REVISION, labels={"hash": "2"})],
        {"chat": "b1"}),
    zoned("a node without the key is no domain", "a b", [node("a1"), chat(2, ZONES)], {"chat": "b1 b1"}),
    zoned("no node has the key", "a", [chat(1, spread("rack", "chat"))], pending={"chat": UNMET},
        says={"chat": "spread constraint on rack, a label that they lack"}),
    zoned("a full zone stops the others", "a b", [stranger("b1"), chat(3, ZONES)], {"chat": "a1"},
        {"chat": UNMET}, says={"chat": f"(maxSkew 1). Of 2 nodes: 1 short of {GPU} (stranger); 1 ruled"}),
    zoned("so does a tainted one", "a b c", [TAINTED, chat(3, ZONES)], {"chat": "a1 b1"}, {"chat": UNMET}),
    zoned("unless taints are honoured", "a b c", [TAINTED, chat(3, ZONES | {"nodeTaintsPolicy": "Honor"})],
        {"chat": "a1 b1 b1"}),
    zoned("a node selector is honoured", "a b c", [IN_POOL, chat(3, ZONES, nodeSelector={"pool": "x"})],
        {"chat": "a1 b1 b1"}),
    zoned("unless it is ignored", "a b c",
        [IN_POOL, chat(3, ZONES | {"nodeAffinityPolicy": "Ignore"}, nodeSelector={"pool": "x"})],
        {"chat": "a1 b1"}, {"chat": UNMET}),
    zoned("too few domains", "aa bb", [chat(3, ZONES | {"minDomains": 3, "nodeAffinityPolicy": "Ignore"})],
        {"chat": "a1 b1"}, {"chat": UNMET}, says={"chat": "only 2 of minDomains 3"}),
    zoned("pinned with minDomains, a node takes only maxSkew", "aa b", [chat(4, ZONES | {"minDomains": 2})],
        {"chat": "a1 b1 a2"}, {"chat": UNMET}, says={"chat": "without nodeAffinityPolicy: Ignore"}),
    zoned("isolation closes a zone", "aa bb", [runs("train", "b1"), chat(2, ZONES)], {"chat": "a1"},
        {"chat": "IsolationConflict"}, says={"chat": f"its topology spread constraint on {ZONE}"}),
    zoned("Preferred shares it", "aa bb", [runs("train", "b1"), chat(2, ZONES)], {"chat": "a1 b2"},
        policy=Policy(may_share=True)),
    zoned("only the borrower in the zone that it needs is evicted", "aa b c",
        [placed("c1", "a"), borrows("needed", "b1"), borrows("spared", "c1"), chat(1, ZONES, on="a1")],
        pending={"chat": "PodsTerminating"}, evicts={"needed": "RoomReclaimed"}),
    zoned("a reservation lies in every zone", "aa bb",
        [chat(0, ZONES, on="a1", reserved=2), gang("train", 1)],
        pending={"train": "RoomReserved"}, capacity={"chat": 1}),
    zoned("and counts only what replicas can use", "aa b",
        [node("b1", 0, labels={ZONE: "b"}), chat(0, ZONES, reserved=4)], capacity={"chat": 1}),
    zoned("too many constraints", "a", [chat(1, anti=[term(f"k{n}", "x") for n in range(MAX_TERMS + 1)])],
        pending={"chat": UNMET}, says={"chat": "limits on input"}),
    zoned("too large a selector", "a",
        [chat(1, anti=[term(ZONE, "x", namespaces=[f"n{n}" for n in range(MAX_SELECTOR_SIZE)])])],
        pending={"chat": UNMET}, says={"chat": "limits on input"}),
)  # fmt: skip
def test_spread_of_replicas(row):
    row.check()


@table(
    zoned("one to a node, counting those that run", "aa", [chat(2, on="a1", anti=[term(HOST, "chat")])],
        {"chat": "a2"}, {"chat": UNMET}, says={"chat": f"its pod anti-affinity on {HOST}"}),
    zoned("away from another app", "a b", [there("db", "a1"), chat(1, anti=[term(ZONE, "db")])],
        {"chat": "b1"}),
    zoned("until it is gone", "a", [there("db", "a1", TERMINATING, True), chat(1, anti=[term(ZONE, "db")])],
        pending={"chat": "PodsTerminating"}),
    zoned("in its own namespace only", "a b",
        [there("db", "a1", namespace="x"), chat(1, anti=[term(ZONE, "db")])], {"chat": "a1"}),
    zoned("or those that it lists", "a b",
        [there("db", "a1", namespace="x"), chat(1, anti=[term(ZONE, "db", namespaces=["x"])])],
        {"chat": "b1"}),
    zoned("or all", "a b",
        [there("db", "a1", namespace="x"), chat(1, anti=[term(ZONE, "db", namespaceSelector={})])],
        {"chat": "b1"}),
    zoned("a node without the key repels nothing", "a",
        [there("db", "a1"), chat(1, anti=[term("rack", "db")])], {"chat": "a1"}),
    zoned("a pod that runs repels a plain one", "aa", [there("db", "a1", anti=[term(ZONE, "chat")]), chat(1)],
        pending={"chat": UNMET}, says={"chat": f"another pod's anti-affinity on {ZONE}"}),
    zoned("so does one of the same cycle", "aa",
        [chat(1, anti=[term(HOST, "job")]), replace(light("job", gpus=1), identities=(pod("job")[1],))],
        {"chat": "a1", "job": "a2"}),
    zoned("beside another app", "a bb", [there("db", "b2"), chat(1, near=[term(HOST, "db")])],
        {"chat": "b2"}),
    zoned("which must run", "a", [chat(1, near=[term(ZONE, "db")])], pending={"chat": UNMET},
        says={"chat": f"its pod affinity on {ZONE}"}),
    zoned("and stay", "a", [there("db", "a1", TERMINATING, True), chat(1, near=[term(ZONE, "db")])],
        pending={"chat": UNMET}),
    zoned("one pod must match every term", "a",
        [there("db", "a1"), there("web", "a1"), chat(1, near=[term(ZONE, "db"), term(ZONE, "web")])],
        pending={"chat": UNMET}),
    zoned("the first of a group settles its domain", "a b", [chat(2, near=[term(ZONE, "chat")], gpus=8)],
        {"chat": "a1"}, {"chat": UNMET}),
)  # fmt: skip
def test_affinity_of_replicas(row):
    row.check()


OVER_ZONES, TOGETHER, APART = spread(ZONE, "job"), [term(ZONE, "job")], [term(HOST, "job")]
TWO_GROUPS_A_ZONE = [placed(name, "x" if name < "c" else "y") for name in cables("aa bbb cc ddd")]


@table(
    zoned("over zones, in ring order", "aaaa bbbb", [job(4, OVER_ZONES, gpus=8)], {"job": "a1 a2 b1 b2"}),
    zoned("in one group of each zone", "aa bbb cc ddd", [TWO_GROUPS_A_ZONE, job(6, OVER_ZONES, gpus=8)],
        {"job": "b1 b2 b3 d1 d2 d3"}),
    zoned("in whole segments", "aaaa bbbb", [job(4, OVER_ZONES, gpus=8, fields={"segment_size": 2})],
        {"job": "a1 a2 b1 b2"}),
    zoned("whole or not at all", "aaaa b", [job(4, OVER_ZONES, gpus=8)], pending={"job": UNMET},
        says={"job": f"only 3 of 4 can keep to its topology spread constraint on {ZONE}"}),
    zoned("against its own topology rule", "aa bb", [job(2, OVER_ZONES, fields={"required": Level.LEAF})],
        pending={"job": UNMET}, says={"job": "in one leaf group; no such room was found that keeps to its"}),
    zoned("against isolation", "aa bb", [service("chat", on="b1"), job(2, OVER_ZONES)],
        pending={"job": "IsolationConflict"}, says={"job": ZONE}),
    zoned("too large anyway", "a", [job(2, OVER_ZONES, gpus=8)], pending={"job": "NeverFits"}),
    zoned("one to a node, in the tightest group", "aa bbb cccc", [job(3, anti=APART)], {"job": "b1 b2 b3"}),
    zoned("so with a spread over nodes", "aa bbb cccc", [job(3, spread(HOST, "job"))], {"job": "b1 b2 b3"}),
    zoned("one to a zone", "aa bb", [job(2, anti=TOGETHER)], {"job": "a1 b1"}),
    zoned("together in the zone that holds it", "aa bbb cc ddd",
        [TWO_GROUPS_A_ZONE, stranger("a1"), job(5, near=TOGETHER, gpus=8)], {"job": "c1 c2 d1 d2 d3"}),
    zoned("nominated nodes that no longer spread are given up", "aa bb",
        [job(2, OVER_ZONES, gpus=8, fields={"nominated": "a1 a2"})], {"job": "a1 b1"}),
    zoned("the hold is on nodes that it can use", "aa b",
        [runs("old", "b1"), job(2, OVER_ZONES, gpus=8, fields={"waiting_since": 0}),
         gang("next", 1, created=1)],
        {"next": "a2"}, {"job": UNMET}),
    zoned("a launcher follows its workers", "a bb",
        [launched(pod("boss", near=TOGETHER, gpus=0), pod("job", gpus=8), 2)], {"job": "b1 b1 b2"}),
    zoned("workers follow their launcher", "a bb",
        [placed("cpu", "a", gpus=0), launched(pod("boss", gpus=0),
         pod("job", near=[term(ZONE, "boss")], gpus=8), 2)],
        {"job": "b1 b1 b2"}),
)  # fmt: skip
def test_gangs(row):
    row.check()


@pytest.mark.parametrize(("nodes", "cause"), [("a1 b1", None), ("a1 a2", ZONE), ("a2 b2", "another pod's")])
def test_a_gang_is_checked_again_before_it_is_ungated(nodes, cause):
    snapshot = zoned("", "aa bb", [there("db", "b2", anti=APART)]).snapshot()
    found = unmet_constraint(snapshot, job(2, OVER_ZONES).allocations(nodes.split()))
    assert cause in found if cause else found is None


def can_be_bound(nodes, zone_of, existing, skews, lone_key):
    """Whether some order binds a pod on each of `nodes`, each within every skew at its turn."""
    domain = {ZONE: zone_of.get, HOST: str}

    def admits(name):
        for key, most in skews.items():
            counts = Counter(map(domain[key], existing))
            if counts[domain[key](name)] + 1 - min(counts[domain[key](each)] for each in zone_of) > most:
                return False
        return not lone_key or domain[lone_key](name) not in map(domain[lone_key], existing)

    def rest(name):
        return list((Counter(nodes) - Counter([name])).elements())

    return not nodes or any(
        admits(name) and can_be_bound(rest(name), zone_of, [*existing, name], skews, lone_key)
        for name in set(nodes)
    )


@settings(derandomize=True, deadline=None, max_examples=300)
@given(data=st.data())
def test_whatever_starts_could_be_bound_and_a_single_constraint_wastes_nothing(data):
    sizes = data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=3))
    drawing = " ".join(letter * size for letter, size in zip("abc", sizes, strict=False))
    zone_of = {name: data.draw(st.sampled_from("xyz")) for name in cables(drawing)}
    gpus = {name: data.draw(st.integers(0, 3)) for name in zone_of}
    existing = data.draw(st.lists(st.sampled_from(list(zone_of)), max_size=3))
    skews = data.draw(st.dictionaries(st.sampled_from([ZONE, HOST]), st.integers(1, 2)))
    lone_key = data.draw(st.sampled_from([None, None, HOST, ZONE]))
    size, make = data.draw(st.integers(1, 6)), data.draw(st.sampled_from([chat, job]))
    app = make.__name__
    spreads = [spread(key, app, maxSkew=most) for key, most in skews.items()]
    demand = make(size, *spreads, anti=[term(lone_key, app)] if lone_key else [])
    nodes = [placed(name, zone, gpus=gpus[name]) for name, zone in zone_of.items()]

    result = Row("", drawing, [nodes, there(app, " ".join(existing)), demand]).plan()

    started = list(result.starts.get(app, ()))
    assert can_be_bound(started, zone_of, existing, skews, lone_key)
    assert all(pods <= gpus[name] for name, pods in Counter(started).items())
    assert (app in result.pending) == (len(started) < size)
    if make is job:
        assert len(started) in (0, size)
        assert started == sorted(started), "ranks are out of ring order"
    if len(skews) + bool(lone_key) <= 1:
        taken = []
        for _ in range(size):
            free = (name for name in zone_of if taken.count(name) < gpus[name])
            taken += [n for n in free if can_be_bound([n], zone_of, existing + taken, skews, lone_key)][:1]
        assert len(started) == (len(taken) if make is chat else size * (len(taken) == size))


@pytest.mark.parametrize(
    ("spreads", "others", "expected"),
    [
        ([], [], ["a1>b2"]),
        ([], there("cache", "b2", anti=[term(HOST, "chat")]), ["a1>b3"]),
        ([], there("cache", "b1", anti=[term(ZONE, "chat")]), []),
        ([spread(HOST, "chat")], [], []),
    ],
    ids=["free", "repelled from a node", "repelled from the group", "hard spread"],
)
def test_a_move_keeps_to_what_other_pods_ask_and_never_risks_a_spread(spreads, others, expected):
    nodes = [placed(each) for each in cables("aa bbb")]
    things = [nodes, chat(0, *spreads, on="a1"), service("fixed", on="b1"), others, gang("big", 2)]
    assert moves("aa bbb", things) == expected
