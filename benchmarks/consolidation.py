"""What consolidation wins, simulated: services of unlike sizes scale and roll out beside a queue of gangs.

    python -m benchmarks.consolidation

It calls the planner once a simulated minute. A replica takes five minutes to become ready and one to exit.
"""

import argparse
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count
from random import Random
from statistics import mean

from leafwise.api.network import TrafficClass
from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised
from leafwise.placement.demands import Gang, PodSet, Running, Service
from leafwise.placement.fit.requirements import Node, PodRequirements
from leafwise.placement.inputs import Leaving, Movable, Policy, Replica, Rollout, SchedulingInput
from leafwise.placement.planner import plan
from leafwise.placement.result import Move, SchedulingResult
from leafwise.placement.serving.replicas import keep_order
from leafwise.placement.snapshot.allocations import SERVICE, TERMINATING, Allocation
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.placement.snapshot.wiring import COMPUTE_ONLY, Wiring

MINUTE, HOUR, DAY = 60, 3600, 86400
GPU = "nvidia.com/gpu"
GROUPS = NODES_PER_GROUP = 8
START_SECONDS = 5 * MINUTE
# GPUs of a replica, replicas at the trough and at the peak, and the hour of the peak.
SERVICES = [(8, 2, 12, 14), (4, 2, 20, 16), (2, 2, 24, 12), (1, 4, 32, 15)]
GANG_SIZES = [2, 2, 4, 4, 8, 8, 16]
MEAN_RUN_SECONDS = 2 * HOUR


def pod_of(gpus: int) -> PodRequirements:
    return PodRequirements(((GPU, gpus),), gpus)


@dataclass(eq=False)
class Pod:
    name: str
    allocation: Allocation
    revision: int
    ready_at: float
    moved_at: float = -math.inf
    move: Move | None = None
    """Set while it is a stand-in."""


@dataclass
class Deployment:
    """It rolls out once a day, with a surge of a quarter and none unavailable."""

    spec: Service
    wave: tuple[int, int, int]
    rolls_at: float
    pods: list[Pod] = field(default_factory=list)
    revision: int = 0

    def wanted(self, now: float) -> int:
        low, high, hour = self.wave
        return round(low + (high - low) * (1 + math.cos(2 * math.pi * (now - hour * HOUR) / DAY)) / 2)


class Run:
    def __init__(self, seed: int, load: float, days: int, policy: Policy, *, steers: bool) -> None:
        graph = build_graph("compute", rail_optimised(GROUPS, NODES_PER_GROUP, 8, GROUPS))
        nodes = (Node(name=name, allocatable={GPU: 8}, accelerators=8) for name in graph.attachments)
        self.state = ClusterState(Wiring([graph]), nodes)
        self.policy, self.steers, self.days, self.now = policy, steers, days, 0.0
        random, self.names = Random(seed), map(str, count())
        self.services = {
            f"service-{gpus}": Deployment(
                Service(ref=f"service-{gpus}", traffic_class=TrafficClass.LATENCY, requirements=pod_of(gpus)),
                (low, high, hour),
                random.uniform(0, DAY),
            )
            for gpus, low, high, hour in SERVICES
        }
        rate = load * len(graph.attachments) / (mean(GANG_SIZES) * MEAN_RUN_SECONDS)
        self.arrivals: list[tuple[Gang, float]] = []
        at = random.expovariate(rate)
        while at < days * DAY:
            pods = (PodSet(random.choice(GANG_SIZES), pod_of(8)),)
            gang = Gang(
                ref=f"job-{at}",
                traffic_class=TrafficClass.BULK,
                use=COMPUTE_ONLY,
                pod_sets=pods,
                created=at,
                waiting_since=at,
            )
            self.arrivals.append((gang, random.expovariate(1 / MEAN_RUN_SECONDS)))
            at += random.expovariate(rate)
        self.queue: dict[str, tuple[Gang, float]] = {}
        self.running: dict[str, tuple[Running, float]] = {}
        self.exiting: list[Pod] = []
        self.completion_times: list[float] = []
        self.totals = Counter[str]()

    def play(self) -> dict[str, float]:
        """Until every job has started."""
        while self.arrivals or self.queue:
            self._advance()
            inputs = self._inputs()
            snapshot = self.state.snapshot()
            self._carry_out(plan(snapshot, inputs, self.policy, self.now, explain=False))
            groups = snapshot.groups(TrafficClass.LATENCY, SERVICE | TERMINATING)
            self.totals.update(minutes=1, groups=len(groups))
        return {
            "serving groups": self.totals["groups"] / self.totals["minutes"],
            "mean JCT, h": mean(self.completion_times) / HOUR,
            "unserved, %": 100 * self.totals["missing"] / self.totals["wanted"],
            "moves a day": self.totals["moves"] * DAY / self.now,
        }

    def _advance(self) -> None:
        self.now += MINUTE
        while self.exiting:
            self.state.set_allocations(self.exiting.pop(), ())
        for ref in [ref for ref, (_, ends) in self.running.items() if ends <= self.now]:
            del self.running[ref]
            self.state.set_allocations(ref, ())
        while self.arrivals and self.arrivals[0][0].created <= self.now:
            self.queue[self.arrivals[0][0].ref] = self.arrivals[0]
            del self.arrivals[0]
        for service in self.services.values():
            self._control(service)

    def _control(self, service: Deployment) -> None:
        """What the Deployment controller does, and the hand-over of stand-ins."""
        if self.now >= service.rolls_at:
            service.revision, service.rolls_at = service.revision + 1, service.rolls_at + DAY
        for pod in [each for each in service.pods if each.move]:
            old = next((each for each in service.pods if pod.move and each.name == pod.move.replica), None)
            if old is None or old.revision != service.revision:
                self._delete(service, pod)
            elif pod.ready_at <= self.now:
                pod.move, pod.moved_at = None, self.now
                self._delete(service, old)
        wanted = service.wanted(self.now)
        new = [pod for pod in service.pods if pod.revision == service.revision and not pod.move]
        old_ones = [pod for pod in service.pods if pod.revision != service.revision]
        ready = sum(pod.ready_at <= self.now for pod in new)
        updated = [pod.allocation.node for pod in new] if self.steers else []
        for pods, keep, homes in ((new, wanted, []), (old_ones, max(wanted - ready, 0), updated)):
            if len(pods) > keep:
                spec = replace(service.spec, running=tuple(pod.allocation.node for pod in pods))
                for index in keep_order(self.state.snapshot(), spec, homes)[keep:]:
                    self._delete(service, pods[index])
        self.totals.update(wanted=wanted, missing=max(wanted - len(service.pods), 0))

    def _delete(self, service: Deployment, pod: Pod) -> None:
        service.pods.remove(pod)
        pod.allocation = pod.allocation._replace(kind=TERMINATING, ends_at=self.now + MINUTE)
        self.state.set_allocations(pod, [pod.allocation])
        self.exiting.append(pod)

    def _inputs(self) -> SchedulingInput:
        services, movable, leaving, rollouts = [], [], [], {}
        for ref, service in self.services.items():
            wanted, pods = service.wanted(self.now), [pod for pod in service.pods if not pod.move]
            old = [pod for pod in pods if pod.revision != service.revision]
            waiting = max(wanted + min(len(old), math.ceil(wanted / 4)) - len(pods), 0)
            nodes = tuple(pod.allocation.node for pod in service.pods)
            services.append(replace(service.spec, running=nodes, waiting=waiting, replicas=wanted))
            moves = {pod.move.replica: pod.move for pod in service.pods if pod.move}
            leaving += [
                Leaving(pod.name, pod.allocation, moves[pod.name].gain, moves[pod.name].for_ref)
                for pod in pods
                if pod.name in moves
            ]
            exiting = [p for p in self.exiting if p.allocation.ref == ref and p.revision != service.revision]
            if (old or exiting) and self.steers:
                is_short = sum(pod.ready_at <= self.now for pod in pods) < wanted
                urgent = waiting if is_short else 0 if exiting else max(wanted + 1 - len(pods), 0)
                rollouts[ref] = Rollout(tuple(pod.allocation for pod in (*old, *exiting)), wanted, urgent)
            if (
                self.policy.moves_replicas
                and not (old or waiting)
                and all(p.ready_at <= self.now for p in pods)
            ):
                replicas = (Replica(p.name, p.allocation, p.moved_at) for p in pods if p.name not in moves)
                movable.append(Movable(services[-1], tuple(replicas)))
        return SchedulingInput(
            gangs=[gang for gang, _ in self.queue.values()],
            services=services,
            running=[each for each, _ in self.running.values()],
            rollouts=rollouts,
            movable=movable,
            leaving=leaving,
        )

    def _carry_out(self, result: SchedulingResult) -> None:
        for ref, (gang, seconds) in list(self.queue.items()):
            if ref in result.starts:
                allocations = tuple(gang.allocations(result.starts[ref]))
                self.state.set_allocations(ref, allocations)
                self.running[ref] = (
                    Running(gang=gang, allocations=allocations, started=self.now),
                    self.now + seconds,
                )
                self.completion_times.append(self.now + seconds - gang.created)
                del self.queue[ref]
            elif result.has_news_for(gang):
                self.queue[ref] = replace(gang, nominated=result.nominations.get(ref, ())), seconds
        for ref, service in self.services.items():
            self._start(service, result.starts.get(ref, ()))
            for pod in [p for p in service.pods if p.move and (ref, p.move.replica) in result.called_off]:
                self._delete(service, pod)
        for move in result.moves:
            self.totals["moves"] += 1
            self._start(self.services[move.ref], move.nodes, move)

    def _start(self, service: Deployment, nodes: tuple[str, ...], move: Move | None = None) -> None:
        for allocation in service.spec.allocations(nodes):
            pod = Pod(next(self.names), allocation, service.revision, self.now + START_SECONDS, move=move)
            service.pods.append(pod)
            self.state.set_allocations(pod, [allocation])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--days", type=int, default=2)
    parser.add_argument("--load", type=float, default=0.4, help="The gangs' share of all nodes.")
    options = parser.parse_args()
    settings = {
        "rollouts not steered": (Policy(), False),
        "`Never`": (Policy(), True),
        "`Replicas`": (Policy(moves_replicas=True), True),
    }
    for name, (policy, steers) in settings.items():
        runs = [
            Run(seed, options.load, options.days, policy, steers=steers).play()
            for seed in range(options.seeds)
        ]
        figures = (f"{key} {mean(run[key] for run in runs):.2f}" for key in runs[0])
        by_seed = " ".join(f"{run['mean JCT, h']:.2f}" for run in runs)
        print(f"{name}: {'; '.join(figures)}; JCT by seed {by_seed}", flush=True)


if __name__ == "__main__":
    main()
