"""Seeded histories of a busy cluster, with every plan audited. A failure names its seed."""

import math
from dataclasses import replace
from random import Random

import pytest

from leafwise.api.partition import Lane
from leafwise.api.training import Level
from leafwise.placement.demands import PodSet
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.inputs import Policy
from leafwise.placement.preemption import preempt
from leafwise.placement.queue import admission
from leafwise.placement.serving import reservations
from leafwise.placement.snapshot import wiring
from leafwise.placement.snapshot.allocations import TERMINATING, without
from leafwise.placement.snapshot.cells import NodeState
from leafwise.placement.snapshot.wiring import EVERY_FABRIC
from tests.placement.auditor import audit, could_start, free_gpus, pods_of
from tests.placement.builders import (
    BULK,
    BULK_LANE,
    IN_LANE,
    LATENCY,
    LIGHT,
    ON_RAIL,
    UNPROTECTED,
    fabric,
    gang,
    requirements,
    service,
)
from tests.placement.world import Server, World

EVENTS = 20
LAUNCHER = PodSet(1, requirements(0), auxiliary=True)
MOST_PLANS_TO_DRAIN = 300


class History:
    serving_use = EVERY_FABRIC
    services = ("chat", "embed")

    def __init__(self, seed):
        self.random = random = Random(seed)
        groups = [letter * random.randint(1, 4) for letter in "abcde"[: random.randint(2, 5)]]
        drawing = " ".join(random.choice(["", "| "]) + group for group in groups)
        stray = {"b1": "b-r0 a-r1"} if random.random() < 0.2 else {}
        self.world = World(fabric(drawing, stray), Policy(), audit, explain=seed % 4 == 0)
        self.nodes = list(self.world.graph.attachments)
        self.edit_policy()

    def play(self):
        events = [self.submit] * 6 + [self.wait] * 3 + [self.scale] * 3
        events += [self.roll_out, self.fail, self.lose_nodes, self.restore_nodes, self.edit_policy]
        for _ in range(EVENTS):
            self.random.choice(events)()
            self.world.advance(1)
            self.world.decide()
        self.drain()
        for server in self.world.servers.values():
            server.spec = replace(server.spec, reserved=0, surge=0)
        self.world.policy = replace(self.world.policy, max_serving_groups=None)
        self.drain()
        self.check_nothing_waits_in_vain()

    def submit(self):
        pick, segment = self.random.choice, self.random.choice([1, 1, 1, 2])
        duration = self.random.randint(20, 400)
        traffic_class = pick([BULK] * 6 + [LIGHT] * 3 + [LATENCY])
        workers = PodSet(pick([1, 1, 2, 2, 3, 5]) * segment, requirements(pick([8, 8, 4, 2])))
        job = gang(
            f"job-{self.world.now:.0f}",
            workers.size,
            pod_sets=pick([(workers,)] * 9 + [(LAUNCHER, workers)]),
            traffic_class=traffic_class,
            priority=pick([0, 0, 1, 2]),
            preemptible=traffic_class is not LATENCY and self.random.random() < 0.35,
            required=pick([None, None, None, Level.LEAF, Level.SPINE]),
            segment_size=segment,
            longest_run=pick([math.inf, duration + 10]),
        )
        self.world.submit(self.separated(job), duration)

    def separated(self, job):
        return job

    def wait(self):
        self.world.advance(self.random.choice([10, 30, 100, 300]))

    def scale(self):
        pick, ref = self.random.choice, self.random.choice(self.services)
        new = service(ref, gpus=pick([2, 4, 8]), min_groups=pick([1, 1, 2]), surge=pick([0, 1]))
        new = replace(new, use=self.serving_use)
        server = self.world.servers.setdefault(ref, Server(new))
        reserved = pick([server.spec.reserved, 0, 2, 4])
        server.spec = replace(server.spec, replicas=self.random.randint(0, 4), reserved=reserved)

    def roll_out(self):
        for server in self.world.servers.values():
            server.outdated = len(server.pods)

    def fail(self):
        if running := [job for job in self.world.jobs.values() if job.nodes]:
            self.world.stop(self.random.choice(running), keep=True)

    def lose_nodes(self):
        for name in self.random.sample(self.nodes, self.random.randint(1, 2)):
            self.world.lose(name, deleted=self.random.random() < 0.5)

    def restore_nodes(self):
        for name in self.nodes:
            self.world.restore(name)

    def edit_policy(self):
        pick = self.random.choice
        self.world.policy = Policy(
            may_share=pick([False, False, False, True]),
            preempts=pick([False, True]),
            hold_after=pick([0, 60, 600]),
            closed_leaves=frozenset(pick([(), (), (), ("a-r1",)])),
            max_serving_groups=pick([None, None, None, 1, 2]),
            headroom_percent=pick([10, 50]),
        )

    def drain(self):
        world = self.world
        for _ in range(MOST_PLANS_TO_DRAIN):
            plan = world.decide()
            next_change = min(world.next_change(), plan.wake_at)
            if next_change < math.inf:
                world.advance(next_change - world.now)
            elif not (plan.starts or plan.moves):
                assert not plan.nominations, "nodes are kept for good"
                return
        raise AssertionError("the cluster never comes to rest")

    def check_nothing_waits_in_vain(self):
        for ref, job in self.world.jobs.items():
            assert not could_start(self.world, job.gang), f"{ref} fits, and never ran"
        free = free_gpus(self.world, pods_of(self.world), LATENCY, self.serving_use)
        most_free = max(free.values(), default=0)
        for ref, server in self.world.servers.items():
            assert not server.demand().waiting or most_free < server.spec.requirements.accelerators, ref


class PartitionedHistory(History):
    """With rails, lanes or both. Some jobs cannot follow the partition, as if they set the variables."""

    def __init__(self, seed):
        super().__init__(seed)
        self.serving_use = self.random.choice(
            [ON_RAIL, ON_RAIL, IN_LANE, IN_LANE.narrowed_to((1,)), UNPROTECTED]
        )

    def separated(self, job):
        pick = self.random.choice
        if job.traffic_class is LATENCY:
            return replace(job, use=pick([job.use, self.serving_use]))
        if job.traffic_class is LIGHT:
            return job
        whole = pick([job.use, BULK_LANE, BULK_LANE]) if self.serving_use.lane else job.use
        if self.serving_use.narrowed and self.random.random() < 0.8:
            return replace(
                job, use=whole.narrowed_to((0,)), every_rail=whole, narrowing_cost=pick([0.03, 0.25])
            )
        return replace(job, use=whole)


def play(seeds, history=History):
    for seed in seeds:
        try:
            history(seed).play()
        except Exception as error:
            error.add_note(f"in the history of seed {seed}")
            raise


@pytest.mark.parametrize(
    "seeds",
    [range(100), *(pytest.param(range(n, n + 475), marks=pytest.mark.slow) for n in range(100, 2000, 475))],
    ids=str,
)
def test_no_promise_breaks_and_every_job_that_fits_runs(seeds):
    play(seeds)


@pytest.mark.parametrize(
    "seeds", [range(100), pytest.param(range(100, 600), marks=pytest.mark.soak)], ids=str
)
def test_no_promise_breaks_under_a_partition(seeds):
    play(seeds, PartitionedHistory)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "finding"),
    [
        (admission, "rails_on", lambda _, job, *__: job.every_rail, "shares a leaf|closed leaf"),
        (admission, "rails_on", lambda _, job, *__: job.use, "gives up a rail in vain"),
        (wiring, "_BOTH_LANES", (Lane.BULK,), "shares a leaf"),
    ],
    ids=["never narrows", "always narrows", "takes an unmarked pod for a marked one"],
)
def test_the_auditor_catches_a_broken_partition(monkeypatch, owner, name, broken, finding):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=finding):
        play(range(100), PartitionedHistory)


def slots_without_terminating_pods(state, requirements, mask, slots=NodeState.slots):
    return slots(state, requirements, without(mask, TERMINATING))


@pytest.mark.parametrize(
    ("owner", "name", "broken", "finding"),
    [
        (NodeFilter, "fence", lambda *_: 0, "shares a leaf"),
        (NodeState, "slots", slots_without_terminating_pods, "double booked"),
        (reservations._Growth, "reserve", lambda *_, **__: None, "reserved room is lost"),
        (preempt, "choose_victims", lambda _, everyone, *__: everyone, "evicted in vain"),
    ],
    ids=["no isolation", "forgets terminating pods", "reserves nothing", "evicts everyone"],
)
def test_the_auditor_catches_a_broken_planner(monkeypatch, owner, name, broken, finding):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=finding):
        play(range(100))


@pytest.mark.parametrize("required", [None, Level.SPINE])
@pytest.mark.parametrize(
    "small",
    [
        pytest.param({}, id="with no limit"),
        pytest.param({"longest_run": 130}, id="with a limit"),
        pytest.param({"preemptible": True}, id="preemptible"),
        pytest.param({"gpus": 2, "traffic_class": LIGHT}, id="light"),
    ],
)
@pytest.mark.parametrize(("hold_after", "runs"), [(200, True), (math.inf, False)])
def test_a_hold_saves_a_large_gang_from_an_endless_stream_of_small_ones(small, required, hold_after, runs):
    random = Random(1)
    world = World(fabric("aaa bbb | cc"), Policy(hold_after=hold_after), audit)
    for tick in range(60):
        while sum(not job.nodes for job in world.jobs.values()) < 4:
            ref = f"small-{len(world.jobs) + len(world.finished)}"
            world.submit(gang(ref, 1, **small), random.randint(60, 120))
        if tick == 10:
            world.submit(gang("large", 6, required=required), 10)
        world.decide()
        world.advance(10)
    assert ("large" in world.finished) == runs
