"""Plays a service's rollout on the planner, to see whether its new pods would start, and where."""

from dataclasses import replace
from typing import NamedTuple

from leafwise.api.base import Json
from leafwise.api.inference import InferenceJobSpec, RollingUpdate, Strategy
from leafwise.api.network import TrafficClass
from leafwise.integrations.inference_manifests import surge as surge_of
from leafwise.placement.demands import Service
from leafwise.placement.fit.requirements import PodRequirements, Toleration
from leafwise.placement.inputs import SchedulingInput
from leafwise.placement.planner import plan
from leafwise.placement.snapshot.allocations import SERVICE, Allocation
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.records.requirements import full_requirements
from leafwise.views.remaking import stored_owner
from leafwise.views.report import Report, WorkloadReport, workload_of
from leafwise.workload.rollout import most_unavailable

# Each step costs a plan. After this many, the old pods that are left are taken to go at once.
_MOST_STEPS = 6


class Rollout(NamedTuple):
    """The cluster once every replica is new."""

    snapshot: Snapshot
    inputs: SchedulingInput
    evicted: tuple[str, ...]


def replicas_of(workload: WorkloadReport) -> list[Allocation]:
    return [
        each
        for each in workload.allocations
        if each.kind == SERVICE and each.traffic_class is TrafficClass.LATENCY
    ]


def roll_out(report: Report, service: Service, snapshot: Snapshot, inputs: SchedulingInput) -> Rollout | None:
    """Replaces the running replicas by those of `service`, at the pace of its strategy. None if it stalls."""
    workload = report.workloads[workload_of(service.ref)]
    old, new, evicted = replicas_of(workload), list[str](), list[str]()
    service = replace(service, requirements=_requirements(report, workload, service))
    count, steps = len(old), 0
    surge, unavailable = _pace(report, workload, count)
    others = [replace(each, waiting=0) for each in inputs.services if workload_of(each.ref) != workload.name]
    while True:
        staying = max(count - unavailable - len(new), 0) if steps < _MOST_STEPS else 0
        snapshot, old = snapshot.changed(removed=old[staying:]), old[:staying]
        if len(new) == count:
            break
        waiting = min(count - len(new), count + surge - len(old) - len(new))
        asking = replace(service, running=(*(each.node for each in old), *new), waiting=waiting)
        step = replace(inputs, gangs=(), services=[*others, asking])
        result = plan(snapshot, step, replace(report.policy, preempts=False), report.now, explain=False)
        nodes = result.starts.get(service.ref, ())
        victims = [
            each
            for each in inputs.running
            if each.gang.ref in result.evictions and result.evictions[each.gang.ref].for_ref == service.ref
        ]
        if not (nodes or victims):
            return None
        freed = [allocation for each in victims for allocation in each.allocations]
        snapshot = snapshot.changed(service.allocations(nodes), freed)
        evicted += (each.gang.ref for each in victims)
        inputs = replace(inputs, running=[each for each in inputs.running if each.gang.ref not in evicted])
        new += nodes
        steps += 1
    services = [
        replace(each, running=tuple(new)) if count and workload_of(each.ref) == workload.name else each
        for each in inputs.services
    ]
    return Rollout(snapshot, replace(inputs, services=services), tuple(evicted))


def tolerant(requirements: PodRequirements) -> PodRequirements:
    """A bound pod is kept without its tolerations, so its successor is taken to tolerate any taint."""
    return requirements._replace(tolerations=(Toleration(operator="Exists"),))


def _requirements(report: Report, workload: WorkloadReport, service: Service) -> PodRequirements:
    """A labelled service is known by its bound pods, so its selectors are read from its template."""
    if workload.job:
        return service.requirements
    requirements, stored = tolerant(service.requirements), stored_owner(report, workload)
    if stored is None:
        return requirements
    full = full_requirements(stored["spec"]["template"], report.cache.settings.accelerators)
    return requirements._replace(selector=full.selector, affinity=full.affinity)


def _pace(report: Report, workload: WorkloadReport, count: int) -> tuple[int, int]:
    """How many pods a rollout may add, and then how many it may be short of."""
    strategy: Json = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    if workload.job:
        own = InferenceJobSpec.model_validate(workload.job.spec).strategy
        strategy = {"type": own.type, "rollingUpdate": (own.rolling_update or RollingUpdate()).to_json()}
    elif workload.kind == "Deployment":
        stored = stored_owner(report, workload)
        strategy = stored["spec"].get("strategy", {}) if stored else {}
    unavailable = most_unavailable({"replicas": count, "strategy": strategy})
    return surge_of(Strategy.model_validate(strategy), count), unavailable
