"""Seeded histories of a cluster that teams share, with every plan audited. A failure names its seed."""

import math
from collections import Counter
from copy import copy
from dataclasses import replace
from itertools import count
from random import Random

import pytest

from leafwise.placement.inputs import Policy
from leafwise.placement.teams import borrowing, queue
from leafwise.placement.teams.meters import Meter
from tests.placement import test_histories
from tests.placement.auditor import GPUS, could_start, pods_of
from tests.placement.builders import LATENCY, fabric, gang
from tests.placement.test_histories import History, PartitionedHistory
from tests.placement.world import GRACE, World
from tests.teams.auditor import audit, gpus_of, guarantee, team_of, use_by_team
from tests.teams.builders import job, policy, team, teams

NAMES = ("a", "b", "c")
probes = Counter()


class TeamHistory(History):
    services = (job("a/chat"), job("other/embed"))

    def __init__(self, seed):
        super().__init__(seed)
        self.world.audit = audit
        # Half the histories have no service, which lets the guarantee be probed at any time.
        self.serves = seed % 2

    def edit_policy(self):
        super().edit_policy()
        pick, size = self.random.choice, len(self.nodes)
        guarantees = [GPUS * self.random.randint(0, size // 2) for _ in NAMES]
        listed = (
            team(name, each, pick([None, None, each, each + 16]), pick([1, 1, 3]))
            for name, each in zip(NAMES, guarantees, strict=True)
        )
        self.world.policy = replace(self.world.policy, teams=teams(*listed))

    def separated(self, new):
        return replace(super().separated(new), ref=job(f"{self.random.choice([*NAMES, 'other'])}/{new.ref}"))

    def scale(self):
        if self.serves:
            super().scale()
        else:
            self.claim_guarantee()

    def claim_guarantee(self):
        """A job that its team's guarantee has room for, and that fits without the borrowed jobs, starts as
        soon as their pods are gone."""
        world, name = self.world, self.random.choice(NAMES)
        self.settle()
        waiting = {team_of(ref) for ref, each in world.jobs.items() if not each.nodes}
        nodes = (guarantee(world, name) - use_by_team(pods_of(world))[name]) // GPUS
        if name in waiting or nodes < 1:
            return
        claim = gang(job(f"{name}/claim-{world.now:.0f}"), self.random.randint(1, nodes))
        cleared = copy(world)
        cleared.jobs = {ref: each for ref, each in world.jobs.items() if ref not in self.borrowed()}
        if not could_start(cleared, claim):
            return
        world.submit(claim, 100)
        probes["evicting" if world.decide().evictions else "free"] += 1
        world.advance(GRACE)
        world.decide()
        assert world.jobs[claim.ref].nodes, f"{claim.ref} does not get its guarantee"

    def settle(self):
        for _ in range(test_histories.MOST_PLANS_TO_DRAIN):
            plan = self.world.decide()
            if not (plan.starts or plan.nominations or self.world.terminating):
                return
            self.world.advance(GRACE)
        raise AssertionError("jobs evict each other back and forth")

    def borrowed(self):
        world, left, borrowed = self.world, Counter(), set()

        def protection(each):
            its = each.gang
            return (
                its.traffic_class is LATENCY,
                not its.preemptible,
                its.priority,
                -each.started,
                -its.created,
            )

        for each in sorted(
            (each for each in world.jobs.values() if each.nodes), key=protection, reverse=True
        ):
            name = team_of(each.gang.ref)
            if (
                each.gang.traffic_class is LATENCY
                or gpus_of(each.gang) <= guarantee(world, name) + left[name]
            ):
                left[name] -= gpus_of(each.gang)
            else:
                borrowed.add(each.gang.ref)
        return borrowed

    def check_nothing_waits_in_vain(self):
        unlimited = (replace(each, limit={}) for each in self.world.policy.teams.listed)
        self.world.policy = replace(self.world.policy, teams=teams(*unlimited))
        self.drain()
        super().check_nothing_waits_in_vain()


class PartitionedTeamHistory(TeamHistory, PartitionedHistory):
    pass


@pytest.mark.parametrize(
    "seeds", [range(150), pytest.param(range(150, 900), marks=pytest.mark.soak)], ids=str
)
def test_no_promise_breaks_and_a_team_gets_its_guarantee_back(seeds):
    probes.clear()
    test_histories.play(seeds, TeamHistory)
    assert probes["evicting"] >= len(seeds) // 50


def test_nor_under_a_partition():
    test_histories.play(range(150), PartitionedTeamHistory)


def everything_that_runs(cycle, _):
    return [each for each in cycle.inputs.running if each.gang.traffic_class is not LATENCY]


@pytest.mark.parametrize(
    ("owner", "name", "broken", "finding"),
    [
        (borrowing, "_borrowed", everything_that_runs, "evicted from within its guarantee"),
        (queue, "is_within", lambda *_: True, "reclaims too much"),
        (queue, "beyond_limit", lambda *_: None, "passes its team's limit"),
        (queue.TeamQueue, "_reclaim", lambda *_: False, "does not get its guarantee"),
    ],
    ids=["spares nobody", "any job reclaims", "no limit", "never reclaims"],
)
def test_the_auditor_catches_a_broken_planner(monkeypatch, owner, name, broken, finding):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=finding):
        test_histories.play(range(400), TeamHistory)


def steady_demand(world, sizes, seconds, random, preemptible=0.0):
    """Keeps a few jobs of each team waiting. Returns each team's GPU-seconds in the second half."""
    meters, had, numbers = dict.fromkeys(sizes, Meter()), Counter(), count()
    while world.now < seconds:
        waiting = Counter(team_of(ref) for ref, each in world.jobs.items() if not each.nodes)
        for name, choices in sizes.items():
            for _ in range(3 - waiting[name]):
                new = gang(job(f"{name}/{next(numbers)}"), random.choice(choices))
                world.submit(
                    replace(new, preemptible=random.random() < preemptible), random.randint(1800, 14_400)
                )
        plan = world.decide()
        if plan.starts or plan.evictions:
            continue
        elapsed, used = min(world.next_change(), plan.wake_at) - world.now, use_by_team(pods_of(world))
        for name in sizes:
            borrowed = max(used[name] - guarantee(world, name), 0)
            meters[name] = meters[name].after(elapsed, used[name], borrowed, 0)
            had[name] += borrowed * elapsed * (world.now > seconds / 2)
        world.recently_borrowed = {name: each.recently_borrowed for name, each in meters.items()}
        world.advance(elapsed)
    return had


@pytest.mark.parametrize(
    ("sizes", "weights", "guaranteed", "preemptible"),
    [
        ([[1], [1], [1]], [1, 2, 3], 0, 0),
        pytest.param([[1], [4, 8], [1, 2, 4]], [1, 1, 2], 0, 0, marks=pytest.mark.slow),
        pytest.param([[1, 2], [4, 8], [1, 2, 4]], [3, 2, 1], 0, 0.5, marks=pytest.mark.slow),
        pytest.param([[1, 2], [2, 4], [1, 2, 4]], [1, 2, 3], 32, 0.5, marks=pytest.mark.slow),
    ],
    ids=["alike jobs", "small against large", "half preemptible", "above guarantees"],
)
def test_under_steady_demand_what_is_lent_settles_within_a_twentieth_of_the_weights(
    sizes, weights, guaranteed, preemptible
):
    listed = (team(name, guaranteed, weight=weight) for name, weight in zip(NAMES, weights, strict=True))
    world = World(fabric("a" * 16 + " " + "b" * 16), policy(*listed), lambda *_: None)
    had = steady_demand(world, dict(zip(NAMES, sizes, strict=True)), 8 * 86_400, Random(1), preemptible)
    shares = [had[name] / had.total() for name in NAMES]
    assert shares == pytest.approx([weight / sum(weights) for weight in weights], rel=0.05)


@pytest.mark.parametrize("small", [{}, {"preemptible": True}], ids=["firm", "preemptible"])
@pytest.mark.parametrize(("hold_after", "runs"), [(200, True), (math.inf, False)])
def test_a_hold_saves_one_teams_large_gang_from_the_small_ones_of_two_others(small, hold_after, runs):
    random, rules = Random(1), Policy(hold_after=hold_after, teams=teams(*map(team, NAMES)))
    world, large = World(fabric("aaa bbb | cc"), rules, audit), job("c/large")
    world.recently_borrowed = {"a": 1, "b": 1}
    for tick in range(60):
        while sum(not each.nodes for each in world.jobs.values()) < 5:
            ref = job(f"{random.choice('ab')}/{len(world.jobs) + len(world.finished)}")
            world.submit(gang(ref, 1, **small), random.randint(60, 120))
        if tick == 10:
            world.submit(gang(large, 8), 10)
        world.decide()
        world.advance(10)
    assert (large in world.finished) == runs
