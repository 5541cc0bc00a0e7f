"""Gangs whose subgroups each need a domain to themselves: as tables, and against brute force."""

from collections import Counter
from dataclasses import replace
from itertools import permutations

from hypothesis import given, settings
from hypothesis import strategies as st

from leafwise.api.training import Level
from leafwise.placement.demands import PodSet, Running
from leafwise.placement.fit.constraints import OwnDomain, PodConstraints, PodIdentity, PodSelector, PodTerm
from leafwise.placement.fit.requirements import Requirement
from leafwise.placement.inputs import Policy
from leafwise.placement.topology.matching import match
from tests.placement.builders import (
    LATENCY,
    NOW,
    Row,
    cables,
    gang,
    node,
    requirements,
    runs,
    service,
    stranger,
    table,
)
from tests.placement.test_group_services import as_service
from tests.support.constraints import HOST

UNMET, PREEMPTS = "PodConstraintsNotMet", Policy(preempts=True)


def labelled(drawing, **domains):
    """Every node has `leaf` and its host name. ``zone="a1 a2 | b1"`` gives some a label of two values."""
    labels = {name: {"leaf": name[0], HOST: name} for name in cables(drawing)}
    for key, text in domains.items():
        for value, names in enumerate(text.split("|")):
            for name in names.split():
                labels[name][key] = str(value)
    return [node(name, labels=its) for name, its in labels.items()]


def row(name, drawing, things, *expected, domains=None, **fields):
    return Row(name, drawing, [labelled(drawing, **domains or {}), *things], *expected, **fields)


def pods_in(size, *subgroups, gpus=8):
    """Each subgroup is its label, its value and its key."""

    def term(key, *labels):
        return PodTerm(key, PodSelector(labels, frozenset(["team"])))

    rules = tuple(
        OwnDomain(
            term(key, Requirement(label, "In", (value,))),
            term(key, Requirement(label, "Exists"), Requirement(label, "NotIn", (value,))),
            label,
        )
        for label, value, key in subgroups
        if key
    )
    own = PodIdentity("team", {label: value for label, value, _ in subgroups})
    constraints = PodConstraints(own, anti_affinity=tuple(each.rivals for each in rules), exclusive=rules)
    return PodSet(size, requirements(gpus, constraints=constraints), auxiliary=not gpus)


def of(ref, *pod_sets, **fields):
    identities = tuple(each.requirements.constraints.own for each in pod_sets for _ in range(each.size))
    return gang(ref, 0, pod_sets=pod_sets, identities=identities, **fields)


def jobs(ref, *sizes, key="leaf", gpus=8, **fields):
    return of(
        ref, *(pods_in(n, ("Job", f"{ref}-{i}", key), gpus=gpus) for i, n in enumerate(sizes)), **fields
    )


def on(bound, nodes, **fields):
    return Running(gang=bound, allocations=tuple(bound.allocations(nodes.split(), **fields)), started=0)


def nested(ref, *sizes, inner="leaf", **fields):
    group = ("group", ref, "zone")
    return of(
        ref, *(pods_in(n, group, ("subgroup", f"{ref}-{i}", inner)) for i, n in enumerate(sizes)), **fields
    )


def reserving(group, reserved):
    return as_service(replace(group, traffic_class=LATENCY), reserved=reserved)


def lower(ref, nodes, **fields):
    return runs(ref, nodes, priority=-1, **fields)


ZONES = {"zone": "a1 a2 a3 a4 | b1 b2 c1 c2"}


@table(
    row("Jobs that are smaller than a leaf", "aaaa bbbb cccc", [jobs("j", 3, 3)], {"j": "a1 a2 a3 b1 b2 b3"}),
    row("they stay under one spine", "aaaa | bbbb cccc", [jobs("j", 2, 2)], {"j": "b1 b2 c1 c2"}),
    row("and leave the largest leaves whole", "aaaa bb cccc dd", [jobs("j", 2, 2)], {"j": "b1 b2 d1 d2"}),
    row("a small Job leaves a large one its only leaf", "aaa b", [jobs("j", 1, 3)], {"j": "b1 a1 a2 a3"}),
    row("a host for each, in one leaf group", "aa bbb cc", [jobs("j", 2, 2, 2, key=HOST, gpus=2)],
        {"j": "b1 b1 b2 b2 b3 b3"}),
    row("segments of hosts", "aaa bbb", [jobs("j", 1, 1, 1, 1, key=HOST, segment_size=2)],
        {"j": "a1 a2 b1 b2"}),
    row("cliques within a leaf", "aa bbbb", [jobs("j", 2, 2, key="clique")], {"j": "b1 b3 b2 b4"},
        domains={"clique": "a1 a2 | b1 b3 | b2 b4"}),
    row("a zone of one leaf before a zone of two", "aaaa bb cc", [jobs("j", 3, key="zone")],
        {"j": "a1 a2 a3"},
        domains=ZONES),
    row("a zone each, and compact within it", "aaaa bb cc", [jobs("j", 2, 2, key="zone")],
        {"j": "a1 a2 b1 b2"},
        domains=ZONES),
    row("the required topology holds too", "aa | bb", [jobs("j", 2, 2, required=Level.SPINE)],
        pending={"j": "NeverFits"}),
    row("side by side", "aaaa bbbb cccc", [jobs("j", 1, 1), jobs("k", 1, created=1), jobs("l", 1, created=2)],
        {"j": "a1 b1", "k": "c1"}, {"l": UNMET},
        says={"l": "for a Job of 1 pod; found 0 with that room now, 3 taken (j, k)."}),
    row("other work may share a domain", "aaa", [on(jobs("j", 1), "a1"), gang("plain", 2)],
        {"plain": "a2 a3"}),
    row("a Job with no domain of its own keeps out", "aaa bb",
        [of("j", pods_in(1, ("Job", "x", "")), pods_in(3, ("Job", "y", "leaf")))],
        {"j": "b1 a1 a2 a3"}),
    row("a launcher needs a domain too", "aaaa bb",
        [of("j", pods_in(1, ("Job", "x", "leaf"), gpus=0), pods_in(3, ("Job", "y", "leaf")))],
        {"j": "b1 a1 a2 a3"}),
    row("a leader and workers that differ", "a bb",
        [of("g", pods_in(1, ("group", "g", "leaf"), gpus=4), pods_in(1, ("group", "g", "leaf")))],
        {"g": "b2 b1"}),
    row("subgroups within the group's zone", "aaaa bb cc", [nested("g", 2, 2)], {"g": "b1 b2 c1 c2"},
        domains=ZONES),
    row("and not across two", "aaaa bb cc", [nested("g", 2, 2, 2)], pending={"g": UNMET}, domains=ZONES,
        says={"g": "3 domains of leaf with room for a subgroup of 2 pods, within one of zone"}),
    row("strict isolation", "aa bb cc", [service("chat", on="a1", gpus=1), jobs("j", 1, 1, 1)],
        pending={"j": "IsolationConflict"}, says={"j": "found 2 with that room now, 1 with no room."}),
    row("too few domains", "aaaa bbbb", [jobs("j", 1, 1, 1)], pending={"j": UNMET},
        says={"j": "needs 3 domains of leaf with room for a Job of 1 pod; found 2 with that room on an"}),
    row("too small", "aaaa bb cc", [jobs("j", 3, 3)], pending={"j": UNMET},
        says={"j": "found 1 with that room on an empty cluster, 2 with room for at most 2."}),
    row("no node has the key", "aa", [jobs("j", 1, key="rack")], pending={"j": UNMET},
        says={"j": "2 nodes without that label"}),
    row("too few nodes", "aa bb", [stranger("a1"), jobs("j", 2, 2)], pending={"j": "InsufficientCapacity"},
        says={"j": "would start it. Its exclusive topology needs 2 domains"}),
    row("it returns to its nodes", "aaa bbb ccc", [jobs("j", 2, 2, nominated="c2 c3 b1 b3")],
        {"j": "c2 c3 b1 b3"}),
    row("a lost node is replaced within the domain", "aaaaa",
        [stranger("a4"), jobs("j", 2, key="clique", nominated="a3 a4")],
        {"j": "a3 a5"}, domains={"clique": "a1 a2 | a3 a4 a5"}),
    row("it preempts only what frees a domain", "aa bb cc",
        [lower("one", "a1"), runs("firm", "b1"), lower("two", "b2"), jobs("j", 2, 2)], policy=PREEMPTS,
        pending={"j": "PodsTerminating"}, nominations={"j": "a1 a2 c1 c2"}, evicts={"one": "Preempted"}),
    row("and a rival that only shares the domain", "aaa",
        [on(jobs("low", 1, priority=-1), "a3"), jobs("j", 2)],
        policy=PREEMPTS, pending={"j": "PodsTerminating"}, nominations={"j": "a1 a2"},
        evicts={"low": "Preempted"},
        says={"j": "pods of low are gone"}),
    row("held domains take no rival", "aaa bb",
        [runs("old", "b1 b2"), jobs("j", 2, 2, waiting_since=0), jobs("k", 1, created=1)],
        pending={"j": "InsufficientCapacity", "k": "NodesHeld"}),
    row("the domains with the least in the way are held", "aa bb cc",
        [runs("x", "a1 a2"), runs("y", "b1"), jobs("j", 2, 2, waiting_since=0), gang("k", 1, created=1)],
        pending={"j": "InsufficientCapacity", "k": "NodesHeld"}),
    row("each reserved group has a domain", "aaaa bbbb", [reserving(jobs("llm", 2), 4)], capacity={"llm": 2}),
    row("beside one that runs", "aaaa bbbb",
        [on(jobs("llm-0", 2, traffic_class=LATENCY), "a1 a2"), reserving(jobs("llm", 2), 4)],
        capacity={"llm": 1}),
    row("and each of its subgroups", "aa bb cc dd ee", [reserving(jobs("llm", 1, 1), 4)],
        capacity={"llm": 2}),
    row("a rival keeps out of a reserved domain", "aaaa",
        [reserving(jobs("llm", 2), 1), jobs("j", 1, traffic_class=LATENCY)],
        pending={"j": "RoomReserved"}),
)  # fmt: skip
def test_exclusive_topology(row):
    row.check()


def test_the_start_is_estimated_from_the_domains_that_are_free_soonest():
    rival = on(jobs("rival", 1), "b3", ends_at=NOW + 200)
    others = [runs("late", "a1", ends_at=NOW + 900), runs("soon", "c1", ends_at=NOW + 100)]
    answer = row("", "aa bbb cc", [rival, *others, jobs("j", 2, 2)]).plan()
    assert answer.pending["j"].estimated_start == NOW + 200


def test_a_kind_gives_up_a_domain_that_another_cannot_do_without():
    assert match([["x", "y", "z"], ["x", "y"], ["x"]], [1, 1, 1]) == [["z"], ["y"], ["x"]]
    assert match([["x", "y"], ["x"]], [2, 1]) is None


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.data())
def test_it_starts_whenever_there_are_domains_and_alike_jobs_take_the_fewest_spines(data):
    drawing = data.draw(st.sampled_from(["aaa bb | ccc d", "aa bb cc | ddd | ee ff", "aaaa | bbbb"]))
    names = list(cables(drawing))
    key = data.draw(st.sampled_from(["leaf", "rack"]))
    racks = {name: data.draw(st.integers(0, 4)) for name in names}
    domains = {"rack": "|".join(" ".join(n for n in names if racks[n] == rack) for rack in range(4))}
    domain_of = {each.name: each.labels.get(key) for each in labelled(drawing, **domains)}
    busy, rival = data.draw(st.sets(st.sampled_from(names), max_size=3)), data.draw(st.sampled_from(names))
    sizes = data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=3))
    things = [
        stranger(" ".join(busy - {rival})),
        on(jobs("rival", 1, key=key), rival),
        jobs("j", *sizes, key=key),
    ]

    nodes = row("", drawing, things, domains=domains).plan().starts.get("j")

    free = [n for n in names if n not in busy and domain_of[n] not in (None, domain_of[rival])]
    room = Counter(domain_of[name] for name in free)
    choices = [
        c for c in permutations(room, len(sizes)) if all(room[d] >= n for d, n in zip(c, sizes, strict=True))
    ]
    assert bool(nodes) == bool(choices)
    if nodes:
        ranks = iter(nodes)
        taken = [{domain_of[next(ranks)] for _ in range(size)} for size in sizes]
        assert tuple(domain for each in taken for domain in each) in choices
        assert len(set(nodes)) == len(nodes) and set(nodes) <= set(free)
    if nodes and key == "leaf" and len(set(sizes)) == 1:
        spine = {leaf: number for number, part in enumerate(drawing.split("|")) for leaf in part}
        ring = [spine[name[0]] for name in nodes]
        assert len(set(ring)) == min(len({spine[leaf] for leaf in choice}) for choice in choices)
        assert ring == sorted(ring, key=ring.index)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.data())
def test_subgroups_keep_to_one_zone_whatever_nodes_they_had_before(data):
    drawing = "aaa bb cc | ddd e"
    names = list(cables(drawing))
    zone = {name: data.draw(st.integers(0, 1)) for name in names}
    domains = {"zone": "|".join(" ".join(n for n in names if zone[n] == each) for each in range(2))}
    busy = data.draw(st.sets(st.sampled_from(names), max_size=2))
    sizes = data.draw(st.lists(st.integers(1, 2), min_size=2, max_size=3))
    before = " ".join(data.draw(st.permutations(names))[: sum(sizes)]) if data.draw(st.booleans()) else ""
    things = [stranger(" ".join(busy)), nested("g", *sizes, nominated=before)]

    nodes = row("", drawing, things, domains=domains).plan().starts.get("g")

    room = Counter((zone[name], name[0]) for name in names if name not in busy)
    choices = [
        choice
        for choice in permutations(room, len(sizes))
        if len({each for each, _ in choice}) == 1
        and all(room[each] >= size for each, size in zip(choice, sizes, strict=True))
    ]
    assert bool(nodes) == bool(choices)
    if nodes:
        places = iter((zone[name], name[0]) for name in nodes)
        assert tuple(each for size in sizes for each in {next(places) for _ in range(size)}) in choices
        assert len(set(nodes) - busy) == len(nodes)
