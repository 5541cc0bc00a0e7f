"""Seeded histories with every kind of victim, and with gangs that end pod by pod.

The world has a small kube-scheduler of its own. It binds the replacement of a filler to the first free node,
ahead of any plan, and preempts for a pod that is pinned to a full node.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace

import pytest

from leafwise.api.selector import LabelSelector
from leafwise.placement.fit.constraints import PodIdentity
from leafwise.placement.inputs import Ending
from leafwise.placement.preemption import displacement, priority
from leafwise.placement.queue import admission
from leafwise.placement.snapshot.allocations import SERVICE, TERMINATING, Removal, Standing
from tests.placement.auditor import GPUS, audit, could_start, pods_of
from tests.placement.builders import LATENCY, LIGHT, light, service
from tests.placement.test_histories import History, play
from tests.placement.world import Job, Server, World

BUDGET = "other/guarded"


@dataclass
class Pods(Job):
    """A job, or with `removal` a single pod, whose allocations say what the cache would."""

    removal: Removal = Removal.NEVER
    is_guarded: bool = False
    is_spared: bool = False

    def allocations(self):
        name = self.gang.ref.rpartition("/")[2]
        removal = Removal.NEVER if self.is_spared else self.removal
        facts = {
            "pod": PodIdentity("other", {"guarded": str(self.is_guarded)}),
            "standing": Standing(name, self.gang.priority, removal, self.started),
        }
        facts |= {"kind": SERVICE} if self.duration == math.inf else {}
        return [each._replace(**facts) for each in super().allocations()]


class PriorityWorld(World):
    def __init__(self, graph, policy, explain):
        super().__init__(graph, policy, audit, explain)
        self.ending = {}
        self.evicted = Counter()
        self._rounds = Counter()

    def submit(self, gang, duration):
        self.jobs[gang.ref] = Pods(replace(gang, created=self.now, waiting_since=self.now), duration)

    def allocations(self):
        found = super().allocations() | {ref: pod.allocations() for ref, pod in self.singles.items()}
        for ref, server in self.servers.items():
            standing = Standing(ref, server.spec.priority, Removal.NEVER)
            found[ref] = [each._replace(standing=standing, pod=PodIdentity("", {})) for each in found[ref]]
        return found

    def lose(self, name, deleted):
        super().lose(name, deleted)
        for pod in self.singles.values():
            pod.nodes = () if name in pod.nodes else pod.nodes

    def stop(self, job, keep=False):
        self.ending.pop(job.gang.ref, None)
        super().stop(job, keep and all(job.nodes))

    def decide(self):
        """As in the operator, an eviction brings on another plan at once."""
        for _ in range(len(self.jobs) + len(self.singles) + 1):
            self.bind(Removal.UNPLACED)
            plan = super().decide()
            if plan.evictions.keys() <= plan.displaced:
                break
        return plan

    def bind(self, removal):
        for pod in self.singles.values():
            if pod.removal is removal and not pod.nodes:
                used = self._used()
                free = (node for node in sorted(self.up) if used[node] + _gpus(pod) <= GPUS)
                pod.nodes, pod.started = tuple(free)[:1], self.now

    def _used(self):
        used = Counter()
        for pod in pods_of(self):
            used[pod.node] += pod.requirements.accelerators
        return used

    def _allowed(self):
        return max(1 - sum(each.is_guarded and not each.nodes for each in self.singles.values()), 0)

    def _inputs(self):
        return replace(
            super()._inputs(),
            ending=[each for ref, each in self.ending.items() if ref in self.jobs],
            budget_selectors={"other": [(BUDGET, LabelSelector(match_labels={"guarded": "True"}))]},
            disruptions_allowed={BUDGET: self._allowed()},
        )

    def _carry_out(self, plan):
        singles = {ref: self.singles[ref] for ref in plan.evictions if ref in self.singles}
        assert sum(each.is_guarded for each in singles.values()) <= self._allowed(), "a budget is broken"
        assert all(each.removal for each in singles.values()), "a DaemonSet's pod is evicted"
        for ref, pod in singles.items():
            if ref not in plan.displaced:
                self._note_round(pod, plan.evictions[ref].for_ref)
                self._remove(pod)
        super()._carry_out(plan)
        for ref, nodes in plan.starts.items():
            for node in set(nodes):
                self._preempt_on(node, (self.jobs[ref].gang if ref in self.jobs else self.servers[ref].spec))

    def _note_round(self, pod, winner):
        """The operator gives up on a pod that keeps coming back. Only one should that kube-scheduler
        would spare at a neighbour's cost: for its budget, or for its priority."""
        key = (pod.gang.ref, pod.nodes, winner)
        self._rounds[key] += 1
        neighbours = (each.standing for each in pods_of(self) if each.node in pod.nodes)
        is_above = any(each and each.priority < pod.gang.priority for each in neighbours)
        if (pod.is_guarded or is_above) and self._rounds[key] > 3:
            self.evicted["in vain"] += 1
            pod.is_spared = True

    def _remove(self, pod):
        self.evicted[pod.removal] += 1
        self._terminate([each._replace(is_deleted=True) for each in pod.allocations()])
        pod.nodes = ()

    def _preempt_on(self, node, demand):
        """As kube-scheduler does, but its victims take no time to go."""
        if self._used()[node] <= GPUS:
            return
        here = [each for each in pods_of(self) if each.node == node]
        lower = [each for each in here if each.standing and each.standing.priority < demand.priority]
        used = sum(each.requirements.accelerators for each in here if each not in lower)
        is_spent = not self._allowed()
        lower.sort(
            key=lambda each: (
                not (is_spent and each.pod.labels.get("guarded") == "True"),
                -each.standing.priority,
                each.standing.started,
                each.standing.removal is not Removal.UNPLACED,
                each.ref,
            )
        )
        for pod in lower:
            if used + pod.requirements.accelerators <= GPUS:
                used += pod.requirements.accelerators
                continue
            assert pod.standing.removal is Removal.UNPLACED, f"kube-scheduler preempts {pod.ref}"
            self.evicted["displaced"] += 1
            if pod.kind == TERMINATING:
                self.terminating = {key: each for key, each in self.terminating.items() if each != pod}
            else:
                self.singles[pod.ref].nodes = ()


def _gpus(pod):
    return pod.gang.main.requirements.accelerators


class PriorityHistory(History):
    def __init__(self, seed):
        super().__init__(seed)
        self.world = PriorityWorld(self.world.graph, self.world.policy, self.world.explain)
        pick = self.random.choice
        for number in range(self.random.randint(1, len(self.nodes))):
            ref = f"Pod other/single-{number}"
            removal = pick([Removal.UNPLACED] * 4 + [Removal.REPLICA] * 2 + [Removal.NEVER])
            pod = light(ref, gpus=pick([8, 8, 4, 2]), priority=pick([-1, -1, 0, 1]))
            is_guarded = bool(removal) and self.random.random() < 0.2
            self.world.singles[ref] = Pods(pod, math.inf, removal=removal, is_guarded=is_guarded)
        for removal in Removal:
            self.world.bind(removal)

    def edit_policy(self):
        super().edit_policy()
        self.world.policy = replace(self.world.policy, preempts=self.random.random() < 0.85)

    def separated(self, job):
        return replace(job, may_preempt=self.random.random() < 0.9)

    def submit(self):
        super().submit()
        job = self.world.jobs[f"job-{self.world.now:.0f}"]
        if job.gang.traffic_class is not LATENCY and not job.gang.preemptible and self.random.random() < 0.15:
            job.gang, job.duration = replace(job.gang, longest_run=math.inf), math.inf

    def scale(self):
        pick = self.random.choice
        for ref, traffic_class in (("chat", LATENCY), ("embed", LATENCY), ("notebooks", LIGHT)):
            spec = service(ref, gpus=pick([2, 4, 8]), priority=pick([0, 1, 3]), traffic_class=traffic_class)
            self.world.servers.setdefault(ref, Server(spec))
        super().scale()
        notebooks = self.world.servers["notebooks"]
        notebooks.spec = replace(notebooks.spec, replicas=pick([0, 0, 1, 2]))

    def roll_out(self):
        """In its place, one pod of a gang ends. The others follow soon, or run on."""
        world = self.world
        running = [job for job in world.jobs.values() if len(job.nodes) > 1 and all(job.nodes)]
        if running:
            job = self.random.choice(running)
            world.ending[job.gang.ref] = Ending(job.gang.ref, frozenset(job.nodes), world.now + 120)
            job.nodes = (*job.nodes[:-1], "")
            job.duration = min(job.duration, self.random.choice([world.now - job.started + 60, math.inf]))

    def drain(self):
        super().drain()
        self.world.advance(120)
        super().drain()

    def check_nothing_waits_in_vain(self):
        """Nor does a gang wait behind lower priorities that are neither guarded nor given up on."""
        world = self.world
        jobs, singles = world.jobs, world.singles
        for ref, job in jobs.items():
            if job.nodes:
                continue
            floor = job.gang.priority if world.policy.preempts and job.gang.may_preempt else -math.inf
            world.jobs = {key: each for key, each in jobs.items() if each.gang.priority >= floor}
            world.singles = {
                key: each
                for key, each in singles.items()
                if each.gang.priority >= floor or each.is_guarded or each.is_spared or not each.removal
            }
            assert not could_start(world, job.gang), f"{ref} could have started"


@pytest.mark.parametrize(
    "seeds", [range(100), pytest.param(range(100, 700), marks=pytest.mark.soak)], ids=str
)
def test_no_promise_breaks_and_priority_gets_its_nodes(seeds):
    histories = []
    play(seeds, lambda seed: histories.append(PriorityHistory(seed)) or histories[-1])
    evicted = sum((each.world.evicted for each in histories), Counter())
    assert evicted["in vain"] <= len(seeds) / 50, evicted
    assert min(evicted[how] for how in (Removal.REPLICA, Removal.UNPLACED, "displaced")) >= 5, evicted


@pytest.mark.parametrize(
    ("owner", "name", "broken", "finding"),
    [
        (priority, "outranks", lambda _, demand, victim: True, "without leave|serves"),
        (displacement, "_is_unplaced", lambda _: True, "double booked|DaemonSet|KeyError|preempts"),
        (admission, "displaced_for", lambda *_: [], "never comes to rest|kept for good"),
    ],
    ids=["ignores priority", "lets kube-scheduler take anything", "gives way to a filler's replacement"],
)
def test_the_auditor_catches_broken_preemption(monkeypatch, owner, name, broken, finding):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=finding):
        play(range(100), PriorityHistory)
