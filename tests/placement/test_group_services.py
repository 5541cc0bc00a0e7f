"""Services whose replicas are gangs, like a LeaderWorkerSet: as tables, and through seeded histories."""

from dataclasses import replace

import pytest

from leafwise.api.training import Level
from leafwise.placement.demands import Gang, GangService, PodSet, Rise, Service
from leafwise.placement.inputs import SchedulingInput
from leafwise.placement.serving import group_reservations
from leafwise.placement.serving.group_layout import MOST_SPARE_GROUPS
from leafwise.placement.snapshot.allocations import NON_PREEMPTIBLE, SERVICE
from tests.placement.auditor import audit, could_start, free_gpus, pods_of
from tests.placement.builders import (
    IN_LANE,
    LATENCY,
    NOW,
    Row,
    borrows,
    gang,
    requirements,
    runs,
    service,
    table,
    terminating,
)
from tests.placement.test_histories import History, play
from tests.placement.world import Job, World

NO_ROOM = "InsufficientCapacity"
UNLIKE = (PodSet(1, requirements(4)), PodSet(1, requirements(8)))


def as_service(group: Gang, **fields) -> GangService:
    shared = {key: getattr(group, key) for key in ("ref", "traffic_class", "use", "priority", "colocate")}
    return GangService(gang=group, requirements=group.main.requirements, **shared, **fields)


def groups(ref, *each, size=2, reserved=0, surge=0, min_groups=1, rises=(), **fields):
    """A service and its groups, each given by its nodes, or by "" while it waits."""
    group = gang(ref, size, traffic_class=LATENCY, **fields)
    members = {f"{ref}-{number}": tuple(nodes.split()) for number, nodes in enumerate(each)}
    counts = {"reserved": reserved, "surge": surge, "min_groups": min_groups, "rises": rises}
    whole = as_service(group, members=tuple(members), replicas=len(each), **counts)
    things = [replace(whole, groups=tuple((name, nodes) for name, nodes in members.items() if nodes))]
    for name, nodes in members.items():
        one = replace(group, ref=name)
        things += one.allocations(nodes) if nodes else [one]
    return things


@table(
    Row("whole groups are reserved, and a job gets the rest", "aaaa bb cc",
        [groups("llm", "a1 a2", reserved=3), gang("fits", 2), gang("waits", 2, created=1)],
        {"fits": "c1 c2"}, {"waits": "RoomReserved"}, capacity={"llm": 2}),
    Row("half a group is not reserved", "aaa", [groups("llm", "a1 a2", reserved=2)], capacity={"llm": 0}),
    Row("nor one that would break its required topology", "aaa b",
        [groups("llm", "a1 a2", reserved=2, required=Level.LEAF)], capacity={"llm": 0}),
    Row("one that may span them is", "aaa b", [groups("llm", "a1 a2", reserved=2)], capacity={"llm": 1}),
    Row("a leader and a worker that differ", "aaa",
        [groups("llm", "a1 a2", reserved=3, pod_sets=UNLIKE)], capacity={"llm": 1}),
    Row("with no group at all", "aa bb", [groups("llm", reserved=2), gang("job", 2)],
        pending={"job": "RoomReserved"}, capacity={"llm": 2}),
    Row("room for a rollout's surge", "aa bb", [groups("llm", "a1 a2", reserved=1, surge=1), gang("job", 2)],
        pending={"job": "RoomReserved"}, capacity={"llm": 1}),
    Row("a preemptible job borrows it", "aa bb",
        [groups("llm", "a1 a2", reserved=2), gang("spot", 2, preemptible=True)], {"spot": "b1 b2"}),
    Row("it lies under a borrower, which leaves the idle group to others", "aa bb cc",
        [groups("llm", "a1 a2", reserved=2), borrows("spot", "c1 c2"), gang("job", 2)], {"job": "b1 b2"}),
    Row("a job that ends in time uses what the forecast needs later", "aa bb",
        [groups("llm", "a1 a2", reserved=2, rises=(Rise(NOW + 600, 2),)),
         gang("long", 2, longest_run=900), gang("short", 2, longest_run=300, created=1)],
        {"short": "b1 b2"}, {"long": "RoomReserved"}),
    Row("a job that runs on it keeps others from taking its place", "aa bbb",
        [groups("llm", "a1 a2", reserved=2), runs("old", "b1 b2"), gang("job", 1)],
        pending={"job": "RoomReserved"}, capacity={"llm": 0}),
    Row("in a lane it takes nodes, and no leaves", "aaaaaa",
        [groups("llm", "a1 a2", reserved=2, use=IN_LANE), gang("job", 2, use=IN_LANE._replace(lane="Bulk"))],
        {"job": "a5 a6"}),
    Row("however many are asked for, a plan lays out only so many", "aaaa",
        [groups("llm", size=1, gpus=0, reserved=100_000, pod=requirements(0, cpu=1))],
        capacity={"llm": MOST_SPARE_GROUPS}),
)  # fmt: skip
def test_reservations(row):
    row.check()


@table(
    Row("a group starts on its reservation", "aaaa bb", [groups("llm", "a1 a2", "", reserved=3)],
        {"llm-1": "a3 a4"}, capacity={"llm": 1}),
    Row("ahead of a job of higher priority", "aa bb",
        [groups("llm", "a1 a2", "", reserved=2), gang("job", 2, priority=9)],
        {"llm-1": "b1 b2"}, {"job": NO_ROOM}),
    Row("it evicts a borrower", "aa bb", [groups("llm", "a1 a2", "", reserved=2), borrows("spot", "b1 b2")],
        pending={"llm-1": "PodsTerminating"}, nominations={"llm-1": "b1 b2"},
        evicts={"spot": "RoomReclaimed"}),
    Row("two groups evict theirs in one plan", "aa bb",
        [groups("llm", "", "", reserved=2), borrows("one", "a1 a2"), borrows("two", "b1 b2")],
        pending={"llm-0": "PodsTerminating", "llm-1": "PodsTerminating"},
        nominations={"llm-0": "a1 a2", "llm-1": "b1 b2"},
        evicts={"one": "RoomReclaimed", "two": "RoomReclaimed"}),
    Row("but nobody while pods that terminate will make room", "aa bb",
        [groups("llm", "", reserved=1), terminating("old", "a1 a2"), borrows("spot", "b1 b2")],
        pending={"llm-0": "PodsTerminating"}, nominations={"llm-0": "a1 a2"}),
    Row("it never grows into another's reservation", "aaaa",
        [groups("llm", "a1 a2", "", reserved=1), service("chat", reserved=1)],
        pending={"llm-1": "RoomReserved"}),
    Row("nor another into its own", "aaaa", [groups("llm", "a1 a2", reserved=2), service("chat", 1)],
        pending={"chat": "RoomReserved"}),
    Row("the first leaf group has room for those to come", "aa bbbb", [groups("llm", "", reserved=2)],
        {"llm-0": "b1 b2"}),
    Row("spread over leaf groups", "aaaaaa bbbb", [groups("llm", "", "", "", min_groups=2)],
        {"llm-0": "b1 b2", "llm-1": "a1 a2", "llm-2": "b3 b4"}),
    Row("the groups that a scale-down leaves are apart, though they come late", "aaaa bbbbbb",
        [groups("llm", "", "a1 a2", "b1 b2", "b3 b4", min_groups=2)], {"llm-0": "b5 b6"}),
    Row("a spread that cannot be had delays nobody", "aaaa", [groups("llm", "", "", min_groups=2)],
        {"llm-0": "a1 a2", "llm-1": "a3 a4"}),
    Row("prefill and decode in the leaf group that holds both", "aa bbbb cccccc",
        [groups("prefill", "", colocate="llm"), groups("decode", "", "", colocate="llm")],
        {"decode-0": "c1 c2", "decode-1": "c3 c4", "prefill-0": "c5 c6"}),
    Row("with a partner of single pods, and the reservation", "aaa bbbbb",
        [service("prefill", 1, colocate="llm"), groups("decode", "", reserved=2, colocate="llm")],
        {"decode-0": "b1 b2", "prefill": "b5"}),
    Row("or else with both roles in each", "aaaa bbbb",
        [groups("prefill", "", "", colocate="llm"), groups("decode", "", "", colocate="llm")],
        {"decode-0": "a1 a2", "decode-1": "b1 b2", "prefill-0": "a3 a4", "prefill-1": "b3 b4"}),
)  # fmt: skip
def test_groups_that_wait(row):
    row.check()


class WorldWithGroups(World):
    """Its groups are jobs that never end."""

    whole: GangService | None = None

    def members(self) -> dict[str, Job]:
        return {ref: job for ref, job in sorted(self.jobs.items()) if ref.startswith("llm-")}

    def demand_of(self, ref: str) -> Gang | Service:
        return self.whole.gang if ref == "llm" else super().demand_of(ref)

    def _inputs(self) -> SchedulingInput:
        inputs, members = super()._inputs(), self.members()
        if self.whole is None:
            return inputs
        placed = tuple((ref, job.nodes) for ref, job in members.items() if job.nodes)
        whole = replace(self.whole, members=tuple(members), replicas=len(members)).with_groups(placed)
        return replace(inputs, services=[*inputs.services, whole])


def audit_with_groups(world, cycle):
    audit(world, cycle)
    whole, plan = world.whole, cycle.result
    if whole is None or world.servers or world.policy.max_serving_groups or world.policy.may_share:
        return
    # Gangs that return to their nodes never gave them up.
    if any(job.gang.nominated for job in world.jobs.values()):
        return
    started = [pod for ref, nodes in plan.starts.items() for pod in world.jobs[ref].gang.allocations(nodes)]
    before = [pod for pod in pods_of(world) if pod.kind in (SERVICE, NON_PREEMPTIBLE)]
    before += [pod for pod in started if pod.ref.startswith("llm-")]
    firm = [pod for pod in started if pod.kind == NON_PREEMPTIBLE]

    def room(pods):
        free = free_gpus(world, pods, LATENCY, whole.use).values()
        return sum(gpus // whole.requirements.accelerators for gpus in free) // whole.gang.size

    missing = whole.reserved - len({pod.ref for pod in before if pod.ref.startswith("llm-")})
    assert room(before + firm) >= min(missing, room(before)), "reserved groups are lost to firm work"


class GroupHistory(History):
    """In every other history, services of single pods compete with the groups."""

    def __init__(self, seed):
        super().__init__(seed)
        old, self.has_others = self.world, seed % 2
        self.world = WorldWithGroups(old.graph, old.policy, audit_with_groups, old.explain)

    def scale(self):
        pick, world = self.random.choice, self.world
        if self.has_others and pick([False, True]):
            super().scale()
            return
        group = gang("llm", pick([1, 2, 2, 3]), pick([4, 8, 8]), traffic_class=LATENCY)
        counts = {"reserved": pick([0, 2, 3]), "surge": pick([0, 1]), "min_groups": pick([1, 1, 2])}
        world.whole = as_service(world.whole.gang if world.whole else group, **counts)
        wanted = [f"llm-{number}" for number in range(self.random.randint(0, 3))]
        for ref in world.members().keys() - wanted:
            world.stop(world.jobs.pop(ref))
        for ref in wanted:
            if ref not in world.jobs:
                world.submit(replace(world.whole.gang, ref=ref), float("inf"))

    def drain(self):
        super().drain()
        self.world.whole = self.world.whole and replace(self.world.whole, reserved=0, surge=0)

    def check_nothing_waits_in_vain(self):
        """A group that cannot start is capacity that its service awaits, so that is taken away first."""
        world = self.world
        for ref, job in world.members().items():
            assert job.nodes or not could_start(world, job.gang), f"{ref} fits, and never ran"
        world.whole = None
        self.drain()
        for ref, job in world.jobs.items():
            assert job.nodes or not could_start(world, job.gang), f"{ref} fits, and never ran"


@pytest.mark.parametrize(
    "seeds", [range(100), pytest.param(range(100, 600), marks=pytest.mark.soak)], ids=str
)
def test_no_promise_breaks_beside_a_service_of_groups(seeds):
    play(seeds, GroupHistory)


def test_the_audit_catches_a_planner_that_reserves_no_group(monkeypatch):
    monkeypatch.setattr(group_reservations.GroupGrowth, "reserve", lambda *_, **__: None)
    with pytest.raises(AssertionError, match="reserved groups are lost"):
        play(range(100), GroupHistory)
