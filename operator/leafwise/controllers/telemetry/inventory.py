"""Copies from the caches what telemetry needs, on the loop's thread."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from statistics import fmean

from leafwise.api import names
from leafwise.api.inference import Slo
from leafwise.api.training import Phase
from leafwise.cluster.objects import Key, seconds, work_name
from leafwise.cluster.pods import Pod
from leafwise.controllers.context import Context
from leafwise.telemetry.inventory import Host, Inventory, Member, Workload
from leafwise.telemetry.survey import BYTES_PER_GBIT


def take_inventory(context: Context) -> Inventory:
    nodes: dict[Key, str] = {}
    pods: dict[tuple[str, Key], list[Pod]] = defaultdict(list)
    for pod in context.cache.pods:
        if pod.node and (pod.shape.accelerators or (pod.owner and pod.owner.kind == "DaemonSet")):
            nodes[pod.key] = pod.node
        for label in (names.TRAINING_JOB_LABEL, names.INFERENCE_JOB_LABEL):
            if label in pod.labels and pod.node and pod.active:
                pods[label, (pod.namespace, pod.labels[label])].append(pod)
    return Inventory(
        nodes={each.name: Host(each.node.accelerators, each.addresses) for each in context.cache.nodes},
        graphs=context.ledger.snapshot.wiring.graphs,
        pods=nodes,
        workloads=list(_workloads(context, pods)),
    )


def _workloads(context: Context, pods: Mapping[tuple[str, Key], list[Pod]]) -> Iterator[Workload]:
    for (label, key), own in pods.items():
        serves = label == names.INFERENCE_JOB_LABEL
        store = context.cache.inference_jobs if serves else context.cache.training_jobs
        job, claim = store.get(key), context.ledger.claim_of(own[0])
        if not (job and claim and (serves or job.status.get("phase") == Phase.RUNNING)):
            continue
        work = work_name(store.resource.kind, key)
        yield Workload(
            work=work,
            members=tuple(Member(pod.key, pod.node, pod.shape.accelerators) for pod in own),
            use=claim.use,
            serves=serves,
            slo=Slo.model_validate(job.spec["slo"]) if job.spec.get("slo") else None,
            started=seconds(job.status["startTime"]) if "startTime" in job.status else job.created,
            predicted_gbps=_predicted_gbps(context, work),
        )


def _predicted_gbps(context: Context, work: str) -> float | None:
    forecast = context.predictions.of(work)
    if not (forecast and forecast.stated and forecast.traffic.nic_bytes):
        return None
    return fmean(map(sum, forecast.traffic.nic_bytes.values())) / forecast.step_seconds / BYTES_PER_GBIT
