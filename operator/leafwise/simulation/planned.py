"""Leafwise as a simulated scheduler: the real planner, called and obeyed as the operator does."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from leafwise.api.names import NVLINK_LABEL
from leafwise.api.network import Network, Role, TrafficClass
from leafwise.api.partition import Partition
from leafwise.api.traffic import Collective, Traffic
from leafwise.placement.demands import Gang, PodSet, Running, Service
from leafwise.placement.fit.requirements import Node, PodRequirements
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.planner import run_cycle
from leafwise.placement.result import SchedulingResult
from leafwise.placement.serving.demand_history import DemandHistory
from leafwise.placement.serving.forecast import Forecaster
from leafwise.placement.serving.peak import with_forecast
from leafwise.placement.serving.replicas import keep_order
from leafwise.placement.snapshot.allocations import TERMINATING
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.placement.snapshot.wiring import NetworkUse, Wiring
from leafwise.simulation.cluster import GPU, Cluster
from leafwise.simulation.engine import EVICTION_SECONDS
from leafwise.simulation.scheduler import Decision, Sharing, Task, TaskKind, Waiting
from leafwise.simulation.team_history import TeamHistory
from leafwise.simulation.workload import SERVING_TEAM
from leafwise.traffic.narrowing import narrowing_cost
from leafwise.workload.demand import training_step
from leafwise.workload.separation import Asked, Grant, ideal_grant

_SERVICE = f"Service {SERVING_TEAM}/chat"
_FIRST_DEPTH = 3


@cache
def _requirements(gpus: int) -> PodRequirements:
    return PodRequirements(((GPU, gpus),), gpus)


def _ref(task: Task) -> str:
    """A team's only namespace has its name."""
    return f"Job {task.kind.team}/{task.number}" if task.kind.team else str(task.number)


class Planned:
    """The Scheduler that asks the planner."""

    def __init__(
        self,
        cluster: Cluster,
        policy: Policy,
        partition: Partition,
        reserved: int,
        uplink_load: Callable[[], Mapping[str, float]],
        reserve_ahead: float | None = None,
    ) -> None:
        self._most, self._ahead = reserved, reserve_ahead
        self._history = DemandHistory()
        self._forecast_due = 0.0 if reserve_ahead else math.inf
        self._cluster, self._policy, self._uplink_load = cluster, policy, uplink_load
        gpus = cluster.gpus_per_node
        labels = {name: {NVLINK_LABEL: domain} for name, domain in cluster.nvlink.items()}
        nodes = (
            Node(name=name, allocatable={GPU: gpus}, accelerators=gpus, labels=labels.get(name, {}))
            for name in cluster.names
        )
        self._cluster_state = ClusterState(Wiring([replace(cluster.graph, role=Role.COMPUTE)]), nodes)
        self._rails = len(cluster.graph.rails)
        self._grants = {each: _grant(each, partition, self._rails) for each in TrafficClass}
        serving = self._grants[TrafficClass.LATENCY].use
        self.sharing = Sharing(serving.rails, serving.lane is not None)
        self._service = Service(
            ref=_SERVICE,
            traffic_class=TrafficClass.LATENCY,
            use=serving,
            requirements=_requirements(gpus),
            reserved=reserved,
        )
        self._waiting = Waiting()
        self._teams = TeamHistory()
        self._gangs: dict[Task, Gang] = {}
        self._nominated: list[Task] = []
        self._running: dict[str, Running] = {}
        self._tasks: dict[str, Task] = {}
        self._due = math.inf
        """The earliest time at which planning again could decide anything."""

    def submit(self, task: Task) -> None:
        kind = task.kind
        traffic_class = TrafficClass.BULK if kind.bulk else TrafficClass.LIGHT
        granted = self._grants[traffic_class]
        self._gangs[task] = Gang(
            ref=_ref(task),
            traffic_class=traffic_class,
            use=granted.use,
            every_rail=granted.every_rail,
            narrowing_cost=self._narrowing_cost(task, granted.use),
            created=task.number,
            pod_sets=(PodSet(kind.pods, _requirements(kind.gpus)),),
            splits_evenly=task.all_to_all and bool(self._cluster.nvlink),
            preemptible=kind.preemptible,
            waiting_since=task.waiting_since,
        )
        self._tasks[_ref(task)] = task
        if kind not in self._waiting.by_kind or self._nominated:
            self._due = 0
        self._waiting.add(task)

    def _narrowing_cost(self, task: Task, use: NetworkUse) -> float:
        if not use.narrowed:
            return 0
        traffic = Traffic(collective=Collective.ALL_TO_ALL if task.all_to_all else None)
        step = training_step(traffic, task.kind.gpus, use)
        return narrowing_cost(self._cluster_state.wiring.compute_links, self._rails, step, task.kind.pods)

    def free(self, task: Task) -> None:
        ref = _ref(task)
        self._cluster_state.set_allocations(ref, ())
        self._running.pop(ref, None)
        del self._tasks[ref]
        if self._gangs or self._service.waiting or self._policy.teams:
            self._due = 0

    def scale(self, replicas: int) -> Sequence[int]:
        running, stopped = self._service.running, []
        if replicas < len(running):
            order = [running[index] for index in keep_order(self._cluster_state.snapshot(), self._service)]
            running, stopped = tuple(order[:replicas]), order[replicas:]
        for node in stopped:
            self._cluster_state.set_allocations((_SERVICE, node), ())
        self._service = replace(
            self._service, replicas=replicas, running=running, waiting=replicas - len(running)
        )
        self._due = 0
        if self._ahead:
            self._forecast_due = 0
        return [self._cluster.index[node] for node in stopped]

    def decide(self, now: float) -> Decision:
        """Plans, if that could change anything.

        It cannot when a job ends with nothing pending, or queues behind others of its kind.
        """
        if now >= self._forecast_due:
            self._forecast(now)
        if now < self._due:
            return Decision(wake_at=min(self._due, self._forecast_due))
        decided = self._plan(now)
        self._due = 0 if decided.evictions else decided.wake_at
        return self._carry_out(decided, now)

    def _forecast(self, now: float) -> None:
        assert self._ahead is not None
        self._history = self._history.with_demand(now, self._service.replicas)
        forecaster = Forecaster(self._history, self._ahead, self._most)
        service, forecast = with_forecast(replace(self._service, reserved=self._most), forecaster, now)
        if service.reserved != self._service.reserved:
            self._due = 0
        self._service = replace(service, rises=())  # They matter only to jobs with a runtime limit.
        self._forecast_due = forecast.changes_at

    def _plan(self, now: float) -> SchedulingResult:
        """Plans only the first few tasks of each kind, and again with more if those all got nodes."""
        depth = Counter[TaskKind](dict.fromkeys(self._waiting.by_kind, _FIRST_DEPTH))
        while True:
            heads = {kind: tasks[: depth[kind]] for kind, tasks in self._waiting.by_kind.items()}
            asked = dict.fromkeys([*(task for tasks in heads.values() for task in tasks), *self._nominated])
            inputs = SchedulingInput(
                gangs=[self._gangs[task] for task in asked],
                services=[self._service] if self._most else [],
                running=list(self._running.values()),
                uplink_load=self._uplink_load(),
                recently_borrowed=self._teams.recently_borrowed(now),
            )
            cycle = run_cycle(self._cluster_state.snapshot(), inputs, self._policy, now, explain=False)
            decided = cycle.result
            cut_short = [
                kind
                for kind, tasks in heads.items()
                if len(tasks) < len(self._waiting.by_kind[kind])
                and ((ref := _ref(tasks[-1])) in decided.starts or ref in decided.nominations)
            ]
            if not cut_short:
                self._teams.take_in(cycle)
                return decided
            depth.update({kind: 3 * depth[kind] for kind in cut_short})

    def _carry_out(self, decided: SchedulingResult, now: float) -> Decision:
        decision, index = Decision(wake_at=min(decided.wake_at, self._forecast_due)), self._cluster.index
        nominated = [self._tasks[ref] for ref in decided.nominations]
        for task in (*self._nominated, *nominated):
            self._gangs[task] = replace(
                self._gangs[task],
                nominated=decided.nominations.get(_ref(task), ()),
                overtook=decided.overtakes.get(_ref(task), ""),
            )
        self._nominated = nominated
        for ref, nodes in decided.starts.items():
            if ref == _SERVICE:
                self._start_replicas(nodes)
                decision.replicas = [index[node] for node in nodes]
                continue
            task = self._tasks[ref]
            self._waiting.remove(task)
            gang = self._gangs.pop(task).granted(decided.footprints.get(ref))
            if ref in decided.overtakes:
                gang = replace(gang, overtook=decided.overtakes[ref])
            decision.rails[task] = gang.use.rails
            self._running[ref] = Running(gang=gang, allocations=tuple(gang.allocations(nodes)), started=now)
            self._cluster_state.set_allocations(ref, self._running[ref].allocations)
            decision.starts.append((task, [index[node] for node in nodes]))
        for ref in decided.evictions:
            allocations, gone_at = self._running.pop(ref).allocations, now + EVICTION_SECONDS
            self._cluster_state.set_allocations(
                ref, [each._replace(kind=TERMINATING, ends_at=gone_at) for each in allocations]
            )
            decision.evictions.append(self._tasks[ref])
        return decision

    def _start_replicas(self, nodes: tuple[str, ...]) -> None:
        service = self._service
        for allocation in service.allocations(nodes):
            self._cluster_state.set_allocations((_SERVICE, allocation.node), [allocation])
        self._service = replace(
            service, running=service.running + nodes, waiting=service.waiting - len(nodes)
        )


def _grant(traffic_class: TrafficClass, partition: Partition, rail_count: int) -> Grant:
    stated = NetworkUse.of(Network(), traffic_class)
    asked = Asked("", traffic_class, stated, None, is_gang=traffic_class is not TrafficClass.LATENCY)
    return ideal_grant(asked, partition, rail_count)
