"""Copies from the cache what telemetry needs, on the loop's thread."""

from collections.abc import Iterator
from statistics import fmean

from leafwise.api import names
from leafwise.api.network import TrafficClass
from leafwise.api.placement import GangState
from leafwise.controllers.predictions import Predictions
from leafwise.controllers.scheduler import Scheduler
from leafwise.records.objects import Key
from leafwise.telemetry.inventory import Host, Inventory, Member, ObservedWork
from leafwise.telemetry.survey import BYTES_PER_GBIT


def take_inventory(scheduler: Scheduler) -> Inventory:
    cache = scheduler.cache
    nodes: dict[Key, str] = {}
    for pod in cache.pods:
        if pod.node and (pod.requirements.accelerators or (pod.owner and pod.owner.kind == "DaemonSet")):
            nodes[pod.key] = pod.node
    return Inventory(
        nodes={each.name: Host(each.node.accelerators, each.addresses) for each in cache.nodes},
        graphs=cache.state.wiring.graphs,
        pods=nodes,
        workloads=list(_workloads(scheduler)),
    )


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
            members=tuple(Member(pod.key, pod.node, pod.requirements.accelerators) for pod in workers),
            use=allocation.use,
            serves=serves,
            slo=workload.options.slo,
            started=placement.since if placement else max(pod.created for pod in workers),
            predicted_gbps=_predicted_gbps(scheduler.predictions, ref),
        )


def _predicted_gbps(predictions: Predictions, ref: str) -> float | None:
    forecast = predictions.of(ref)
    if not (forecast and forecast.stated and forecast.traffic.nic_bytes):
        return None
    return fmean(map(sum, forecast.traffic.nic_bytes.values())) / forecast.step_seconds / BYTES_PER_GBIT
