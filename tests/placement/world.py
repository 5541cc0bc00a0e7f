"""A small cluster that lives through a history, and calls the planner as the operator does."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count

from leafwise.fabric.graph import FabricGraph
from leafwise.placement.claims import LEAVING, Claim
from leafwise.placement.demands import Agenda, Gang, Plan, Policy, Running, Service
from leafwise.placement.draft import Draft
from leafwise.placement.planner import draft_plan
from leafwise.placement.snapshot import Snapshot
from leafwise.placement.wiring import Wiring
from tests.placement.builders import node

GRACE = 30


@dataclass
class Job:
    gang: Gang
    duration: float
    nodes: tuple[str, ...] = ()
    started: float = 0

    def claims(self) -> list[Claim]:
        ends_at = self.started + self.gang.longest_run
        return self.gang.claims(self.nodes, ends_at=ends_at) if self.nodes else []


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
        audit: Callable[["World", Draft], None],
        explain: bool = False,
    ) -> None:
        self.explain = explain
        self.graph = graph
        self.policy = policy
        self.now = 0.0
        self.up = set(graph.attachments)
        self.jobs: dict[str, Job] = {}
        self.servers: dict[str, Server] = {}
        self.terminating: dict[int, Claim] = {}
        self.finished: set[str] = set()
        self._audit = audit
        self._snapshot = Snapshot(Wiring([graph]), map(node, graph.attachments))
        self._holders: set[object] = set()
        self._pod_ids = count()

    def submit(self, gang: Gang, duration: float) -> None:
        self.jobs[gang.work] = Job(replace(gang, created=self.now, waiting_since=self.now), duration)

    def stop(self, job: Job, keep: bool = False) -> None:
        self._terminate(job.claims())
        job.gang = replace(job.gang, kept=job.nodes if keep else (), waiting_since=self.now)
        job.nodes = ()

    def remove_replica(self, server: Server, index: int) -> None:
        self._terminate(server.spec.claims([server.pods.pop(index)]))
        server.outdated -= index < server.outdated

    def lose(self, name: str, deleted: bool) -> None:
        self.up.discard(name)
        if deleted:
            self._snapshot.remove_node(name)
        else:
            self._snapshot.set_node(node(name, ready=False))
        for job in self.jobs.values():
            if name in job.nodes:
                self.stop(job, keep=True)
        for server in self.servers.values():
            while name in server.pods:
                self.remove_replica(server, server.pods.index(name))

    def restore(self, name: str) -> None:
        self.up.add(name)
        self._snapshot.set_node(node(name))

    def claims(self) -> dict[object, list[Claim]]:
        """Of every pod that exists, by holder."""
        return {
            **{work: job.claims() for work, job in self.jobs.items()},
            **{work: server.spec.claims(server.pods) for work, server in self.servers.items()},
            **{pod: [claim] for pod, claim in self.terminating.items()},
        }

    def next_change(self) -> float:
        ends = [job.started + job.duration for job in self.jobs.values() if job.nodes]
        return min([*ends, *(claim.ends_at for claim in self.terminating.values())], default=math.inf)

    def advance(self, seconds: float) -> None:
        self.now += seconds
        self.terminating = {pod: claim for pod, claim in self.terminating.items() if claim.ends_at > self.now}
        for work, job in list(self.jobs.items()):
            if job.nodes and job.started + job.duration <= self.now:
                self.finished.add(work)
                del self.jobs[work]

    def decide(self) -> Plan:
        for server in self.servers.values():
            while len(server.pods) > server.spec.replicas:
                self.remove_replica(server, 0)
        claims = self.claims()
        for holder in self._holders | set(claims):
            self._snapshot.set_claims(holder, claims.get(holder, ()))
        self._holders = set(claims)
        draft = draft_plan(
            self._snapshot.occupancy(), self._agenda(), self.policy, self.now, explain=self.explain
        )
        self._audit(self, draft)
        self._carry_out(draft.plan)
        return draft.plan

    def _agenda(self) -> Agenda:
        leaving = {claim.work for claim in self.terminating.values()}
        jobs = self.jobs.values()
        waiting = (job.gang for job in jobs if not job.nodes)
        return Agenda(
            gangs=[replace(gang, ready=False) if gang.work in leaving else gang for gang in waiting],
            services=[server.demand() for server in self.servers.values()],
            running=[
                Running(gang=job.gang, claims=tuple(job.claims()), started=job.started)
                for job in jobs
                if job.nodes
            ],
        )

    def _carry_out(self, plan: Plan) -> None:
        for work, job in self.jobs.items():
            if job.gang.kept or work in plan.keeps:
                job.gang = replace(job.gang, kept=plan.keeps.get(work, ()))
            if work in plan.starts:
                job.nodes, job.started = plan.starts[work], self.now
            if work in plan.evictions:
                self.stop(job)
        for work, server in self.servers.items():
            server.pods += plan.starts.get(work, ())

    def _terminate(self, claims: list[Claim]) -> None:
        for claim in claims:
            self.terminating[next(self._pod_ids)] = claim._replace(tenure=LEAVING, ends_at=self.now + GRACE)
