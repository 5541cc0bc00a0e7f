"""Answers each kind of look-up from the API server."""

from collections.abc import Collection
from typing import Any

from leafwise.api.reasons import Reason
from leafwise.cluster.client import Client
from leafwise.cluster.errors import ApiError
from leafwise.placement.fit.requirements import AffinityTerm
from leafwise.placement.result import PendingReason
from leafwise.records.devices.claims import read_pod_claims
from leafwise.records.pods import Pod
from leafwise.records.requirements import full_requirements, read_term, volume_claims
from leafwise.records.resources import JOBS, PODS, VOLUME_CLAIMS, VOLUMES
from leafwise.workload.lookups import (
    DryRun,
    ExpectedPod,
    Found,
    ListPods,
    Query,
    QueuesJobs,
    ReadObject,
    ReadVolume,
    pods_refused,
)
from leafwise.workload.settings import Settings
from leafwise.workload.templates import marks_of


def look_up(client: Client, query: Query[Any], settings: Settings) -> object:
    """Blocks, and raises ApiError."""
    match query:
        case ReadObject():
            return _read_object(client, query)
        case ReadVolume():
            return _read_volume(client, query)
        case DryRun():
            return _dry_run(client, query, settings.accelerators)
        case QueuesJobs():
            return _queues_jobs(client, query.namespace)
        case ListPods():
            items = (
                raw for page in client.pages(PODS, query.namespace, query.labels) for raw in page["items"]
            )
            return [Pod.read(raw, settings.accelerators, settings.stuck_after) for raw in items]
    raise TypeError(query)


def _read_object(client: Client, query: ReadObject) -> Found | None:
    for resource in query.resources:
        raw = client.get(resource, query.namespace, query.name)
        if raw:
            return Found.read(resource, raw)
    return None


def _read_volume(client: Client, query: ReadVolume) -> tuple[AffinityTerm, ...] | None:
    claim = client.get(VOLUME_CLAIMS, query.namespace, query.claim)
    name = claim and claim["spec"].get("volumeName")
    volume = client.get(VOLUMES, "", name) if name else None
    required = volume and (volume["spec"].get("nodeAffinity") or {}).get("required")
    return tuple(map(read_term, required["nodeSelectorTerms"])) if required else None


def _queues_jobs(client: Client, namespace: str) -> bool:
    """A refusal counts as no. If Kueue takes the real Job all the same, its Workload says so."""
    pod = {"restartPolicy": "Never", "containers": [{"name": "probe", "image": "example.com/probe"}]}
    metadata = {"namespace": namespace, "generateName": "leafwise-probe-"}
    body = {"apiVersion": JOBS.api_version, "kind": JOBS.kind, "metadata": metadata}
    try:
        made = client.create(JOBS, body | {"spec": {"template": {"spec": pod}}}, dry_run=True)
    except ApiError as error:
        if error.refused:
            return False
        raise
    return bool(made["spec"].get("suspend"))


def _dry_run(client: Client, query: DryRun, accelerators: Collection[str]) -> ExpectedPod | PendingReason:
    labels, annotations = marks_of(query.template)
    metadata = {"namespace": query.namespace, "generateName": f"{query.name}-"}
    body = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | {"labels": labels, "annotations": annotations},
        "spec": query.template.get("spec"),
    }
    try:
        pod = client.create(PODS, body, dry_run=True)
    except ApiError as error:
        if not error.refused:
            raise
        return pods_refused(str(error))
    for claim in volume_claims(pod["spec"]):
        if client.get(VOLUME_CLAIMS, query.namespace, claim) is None:
            text = f"Its namespace has no PersistentVolumeClaim named {claim}."
            return PendingReason(Reason.VOLUME_MISSING, text)
    return ExpectedPod(pod["spec"], full_requirements(pod, accelerators), read_pod_claims(pod))
