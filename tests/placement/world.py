"""A small cluster that lives through a history, and calls the planner as the operator does."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count

from leafwise.fabric.graph import FabricGraph
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang, Running, Service
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.planner import run_cycle
from leafwise.placement.result import SchedulingResult
from leafwise.placement.snapshot.allocations import TERMINATING, Allocation
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.placement.snapshot.wiring import NetworkUse, Wiring
from tests.placement.builders import node

GRACE = 30


@dataclass
class Job:
    gang: Gang
    duration: float
    nodes: tuple[str, ...] = ()
    started: float = 0
    footprint: NetworkUse | None = None

    def allocations(self) -> list[Allocation]:
        ends_at = self.started + self.gang.longest_run
        return (
            self.gang.granted(self.footprint).allocations(self.nodes, ends_at=ends_at) if self.nodes else []
        )


@dataclass
class Server:
    spec: Service
    pods: list[str] = field(default_factory=list)
    """Nodes, oldest replica first."""
    outdated: int = 0

    def demand(self) -> Service:
        wanted = self.spec.replicas + min(self.spec.surge, self.outdated)
        return replace(self.spec, running=tuple(self.pods), waiting=max(wanted - len(self.pods), 0))


class World:
    def __init__(
        self,
        graph: FabricGraph,
        policy: Policy,
        audit: Callable[["World", CycleState], None],
        explain: bool = False,
    ) -> None:
        self.explain = explain
        self.graph = graph
        self.policy = policy
        self.now = 0.0
        self.up = set(graph.attachments)
        self.installed = set(graph.attachments)
        self.jobs: dict[str, Job] = {}
        self.singles: dict[str, Job] = {}
        """Pods that belong to no gang and no service here."""
        self.servers: dict[str, Server] = {}
        self.terminating: dict[int, Allocation] = {}
        self.finished: set[str] = set()
        self.recently_borrowed: dict[str, float] = {}
        self.audit = audit
        self._cluster_state = ClusterState(Wiring([graph]), map(node, graph.attachments))
        self._holders: set[object] = set()
        self._pod_ids = count()

    def submit(self, gang: Gang, duration: float) -> None:
        self.jobs[gang.ref] = Job(replace(gang, created=self.now, waiting_since=self.now), duration)

    def demand_of(self, ref: str) -> Gang | Service:
        return self.jobs[ref].gang if ref in self.jobs else self.servers[ref].spec

    def stop(self, job: Job, keep: bool = False) -> None:
        self._terminate(job.allocations())
        job.gang = replace(job.gang, nominated=job.nodes if keep else (), waiting_since=self.now)
        job.nodes = ()

    def remove_replica(self, server: Server, index: int) -> None:
        self._terminate(server.spec.allocations([server.pods.pop(index)]))
        server.outdated -= index < server.outdated

    def lose(self, name: str, deleted: bool) -> None:
        self.up.discard(name)
        if deleted:
            self.installed.discard(name)
            self._cluster_state.remove_node(name)
        else:
            self.installed.add(name)
            self._cluster_state.set_node(node(name, ready=False))
        for job in self.jobs.values():
            if name in job.nodes:
                self.stop(job, keep=True)
        for server in self.servers.values():
            while name in server.pods:
                self.remove_replica(server, server.pods.index(name))

    def restore(self, name: str) -> None:
        self.up.add(name)
        self.installed.add(name)
        self._cluster_state.set_node(node(name))

    def allocations(self) -> dict[object, list[Allocation]]:
        """Of every pod that exists, by holder."""
        return {
            **{ref: job.allocations() for ref, job in self.jobs.items()},
            **{ref: server.spec.allocations(server.pods) for ref, server in self.servers.items()},
            **{pod: [allocation] for pod, allocation in self.terminating.items()},
        }

    def next_change(self) -> float:
        ends = [job.started + job.duration for job in self.jobs.values() if job.nodes]
        return min(
            [*ends, *(allocation.ends_at for allocation in self.terminating.values())], default=math.inf
        )

    def advance(self, seconds: float) -> None:
        self.now += seconds
        self.terminating = {
            pod: allocation for pod, allocation in self.terminating.items() if allocation.ends_at > self.now
        }
        for ref, job in list(self.jobs.items()):
            if job.nodes and job.started + job.duration <= self.now:
                self.finished.add(ref)
                del self.jobs[ref]

    def decide(self) -> SchedulingResult:
        for server in self.servers.values():
            while len(server.pods) > server.spec.replicas:
                self.remove_replica(server, 0)
        allocations = self.allocations()
        for holder in self._holders | set(allocations):
            self._cluster_state.set_allocations(holder, allocations.get(holder, ()))
        self._holders = set(allocations)
        cycle = run_cycle(
            self._cluster_state.snapshot(), self._inputs(), self.policy, self.now, explain=self.explain
        )
        self.audit(self, cycle)
        self._carry_out(cycle.result)
        return cycle.result

    def _inputs(self) -> SchedulingInput:
        terminating = {allocation.ref for allocation in self.terminating.values()}
        jobs = self.jobs.values()
        waiting = (job.gang for job in jobs if not job.nodes)
        return SchedulingInput(
            gangs=[replace(gang, ready=False) if gang.ref in terminating else gang for gang in waiting],
            recently_borrowed=self.recently_borrowed,
            services=[server.demand() for server in self.servers.values()],
            running=[
                Running(gang=job.gang, allocations=tuple(job.allocations()), started=job.started)
                for job in jobs
                if job.nodes
            ],
        )

    def _carry_out(self, plan: SchedulingResult) -> None:
        for ref, job in self.jobs.items():
            if job.gang.nominated or ref in plan.nominations:
                job.gang = replace(job.gang, nominated=plan.nominations.get(ref, ()))
            if ref in plan.starts or ref in plan.nominations:
                job.gang = replace(job.gang, overtook=plan.overtakes.get(ref, ""))
            if ref in plan.starts:
                job.nodes, job.started, job.footprint = plan.starts[ref], self.now, plan.footprints.get(ref)
            if ref in plan.evictions:
                self.stop(job)
        for ref, server in self.servers.items():
            server.pods += plan.starts.get(ref, ())

    def _terminate(self, allocations: list[Allocation]) -> None:
        for allocation in allocations:
            self.terminating[next(self._pod_ids)] = allocation._replace(
                kind=TERMINATING, ends_at=self.now + GRACE
            )
