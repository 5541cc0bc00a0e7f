"""Copies from the cache what telemetry needs, on the loop's thread."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from statistics import fmean

from leafwise.api import names
from leafwise.api.network import Role, TrafficClass
from leafwise.api.placement import GangState
from leafwise.controllers.predictions import Predictions
from leafwise.controllers.scheduler import Scheduler
from leafwise.controllers.telemetry.turnover import can_send
from leafwise.fabric.devices import DeviceKind
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.records.objects import Key
from leafwise.records.pods import Pod
from leafwise.records.variables import VARIABLES
from leafwise.telemetry.inventory import Host, Inventory, Member, ObservedWork, Occupant
from leafwise.telemetry.survey import BYTES_PER_GBIT
from leafwise.workload.model import Workload
from leafwise.workload.nvlink import may_use_nvlink

_DEVICE_LISTS = frozenset(each for each in VARIABLES if each.is_nccl and any(map(each.takes, DeviceKind)))


def take_inventory(scheduler: Scheduler, changed_at: Mapping[str, float] | None = None) -> Inventory:
    cache = scheduler.cache
    nodes: dict[Key, str] = {}
    for pod in cache.pods:
        if pod.node and (pod.requirements.accelerators or (pod.owner and pod.owner.kind == "DaemonSet")):
            nodes[pod.key] = pod.node
    return Inventory(
        nodes={each.name: Host(math.ceil(each.node.accelerators), each.addresses) for each in cache.nodes},
        graphs=cache.state.wiring.graphs,
        pods=nodes,
        workloads=list(_workloads(scheduler)),
        occupants=_occupants(scheduler),
        changed_at=dict(changed_at or {}),
    )


def _occupants(scheduler: Scheduler) -> dict[str, list[Occupant]]:
    cache, tracked = scheduler.cache, scheduler.observer.tracked
    refs = {pod.uid: ref for ref, each in tracked.items() for pod in each.assessment.seen.active}
    occupants = defaultdict(list)
    for pod in filter(can_send, cache.pods):
        allocation = cache.allocation_of(pod)
        if allocation:
            ref, is_told = refs.get(pod.uid, allocation.ref), _is_told(pod)
            occupants[pod.node].append(
                Occupant(pod.key, pod.uid, ref, allocation.traffic_class, allocation.use, is_told)
            )
    return dict(occupants)


def _is_told(pod: Pod) -> bool:
    return all(each.given & _DEVICE_LISTS for each in pod.environments)


def _workloads(scheduler: Scheduler) -> Iterator[ObservedWork]:
    for ref, tracked in scheduler.observer.tracked.items():
        seen = tracked.assessment.seen
        workload, placement = seen.workload, seen.placement
        pods = [pod for pod in seen.active if pod.node and names.WORK_STAMP in pod.annotations]
        # A launcher holds no accelerator, and takes no part in the traffic.
        workers = [pod for pod in pods if pod.requirements.accelerators] or pods
        allocation = scheduler.cache.allocation_of(workers[0]) if workers else None
        if allocation is None or seen.state not in (None, GangState.BOUND):
            continue
        serves = workload.replicas is not None or allocation.traffic_class is TrafficClass.LATENCY
        yield ObservedWork(
            ref=ref,
            members=tuple(
                Member(pod.key, pod.node, math.ceil(pod.requirements.accelerators)) for pod in workers
            ),
            use=_covering({each.use for each in map(scheduler.cache.allocation_of, workers) if each}),
            serves=serves,
            slo=workload.options.slo,
            started=placement.since if placement else max(pod.created for pod in workers),
            predicted_gbps=_predicted_gbps(scheduler.predictions, ref),
            nvlink_domains=_nvlink_domains(workload, workers, scheduler.cache.state.nvlink_domains),
        )


def _nvlink_domains(workload: Workload, workers: Collection[Pod], domains: Mapping[str, str]) -> int:
    nodes = {pod.node for pod in workers}
    has_gpus = all(pod.requirements.accelerators for pod in workers)
    if not (has_gpus and nodes <= domains.keys() and may_use_nvlink(workload)):
        return 0
    count = len({domains[node] for node in nodes})
    return count if count < len(nodes) else 0


def _covering(uses: Collection[NetworkUse]) -> NetworkUse:
    """One use that takes in all of these. Replicas differ if some started before the partition."""
    if len(uses) == 1:
        return next(iter(uses))
    roles = {role for use in uses for role in use.roles} if all(use.roles for use in uses) else set()
    rails = {rail for use in uses for rail in use.rails} if all(use.rails for use in uses) else set()
    lanes = {use.lane for use in uses}
    return NetworkUse(
        roles=tuple(role for role in Role if role in roles),
        rails=tuple(sorted(rails)),
        narrowed=all(use.narrowed for use in uses),
        lane=lanes.pop() if len(lanes) == 1 else None,
    )


def _predicted_gbps(predictions: Predictions, ref: str) -> float | None:
    forecast = predictions.of(ref)
    if not (forecast and forecast.stated and forecast.traffic.nic_bytes):
        return None
    return fmean(map(sum, forecast.traffic.nic_bytes.values())) / forecast.step_seconds / BYTES_PER_GBIT
