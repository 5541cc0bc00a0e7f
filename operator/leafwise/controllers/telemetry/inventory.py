"""Copies from the caches what telemetry needs, on the loop's thread."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from statistics import fmean

from leafwise.api import names
from leafwise.api.inference import Slo
from leafwise.api.network import TrafficClass
from leafwise.api.training import Phase
from leafwise.controllers.context import Context
from leafwise.records.objects import Key, seconds, work_name
from leafwise.records.pods import Pod
from leafwise.telemetry.inventory import Host, Inventory, Member, ObservedWork
from leafwise.telemetry.survey import BYTES_PER_GBIT


def take_inventory(context: Context) -> Inventory:
    nodes: dict[Key, str] = {}
    pods: dict[str, list[Pod]] = defaultdict(list)
    for pod in context.cache.pods:
        if pod.node and (pod.requirements.accelerators or (pod.owner and pod.owner.kind == "DaemonSet")):
            nodes[pod.key] = pod.node
        if pod.node and names.WORK_STAMP in pod.annotations and pod.active:
            pods[pod.annotations[names.WORK_STAMP]].append(pod)
    return Inventory(
        nodes={each.name: Host(each.node.accelerators, each.addresses) for each in context.cache.nodes},
        graphs=context.ledger.cluster_state.wiring.graphs,
        pods=nodes,
        workloads=list(_workloads(context, pods)),
    )


def _workloads(context: Context, pods: Mapping[str, list[Pod]]) -> Iterator[ObservedWork]:
    jobs = {
        work_name(store.resource.kind, job.key): job
        for store in (context.cache.training_jobs, context.cache.inference_jobs)
        for job in store
    }
    for ref, own in pods.items():
        # A launcher holds no accelerator, and takes no part in the traffic.
        workers = [pod for pod in own if pod.requirements.accelerators] or own
        job, allocation = jobs.get(ref), context.ledger.allocation_of(workers[0])
        spec, status = (job.spec, job.status) if job else ({}, {})
        if not allocation or status.get("phase", Phase.RUNNING) != Phase.RUNNING:
            continue
        started = status.get("startTime")
        yield ObservedWork(
            ref=ref,
            members=tuple(Member(pod.key, pod.node, pod.requirements.accelerators) for pod in workers),
            use=allocation.use,
            serves=ref.startswith("InferenceJob ") or allocation.traffic_class is TrafficClass.LATENCY,
            adopted=job is None,
            slo=Slo.model_validate(spec["slo"]) if spec.get("slo") else None,
            started=seconds(started) if started else max(pod.created for pod in workers),
            predicted_gbps=_predicted_gbps(context, ref),
        )


def _predicted_gbps(context: Context, ref: str) -> float | None:
    forecast = context.predictions.of(ref)
    if not (forecast and forecast.stated and forecast.traffic.nic_bytes):
        return None
    return fmean(map(sum, forecast.traffic.nic_bytes.values())) / forecast.step_seconds / BYTES_PER_GBIT
