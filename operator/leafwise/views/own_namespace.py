"""An explanation for someone who may read only their own namespace: what the operator has written there."""

import re
import time
from collections import defaultdict
from collections.abc import Collection
from http import HTTPStatus
from typing import TypeVar

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.cluster.client import ApiError, Client
from leafwise.cluster.membership import is_generated, membership
from leafwise.cluster.watch import list_records
from leafwise.controllers.context import Settings
from leafwise.controllers.offline import explained
from leafwise.placement.demands import PendingReason
from leafwise.placement.pending.reasons import read_shortage
from leafwise.records.objects import Record, work_name
from leafwise.records.pods import Pod
from leafwise.records.store import Store
from leafwise.records.stores import Cache
from leafwise.views.errors import ViewError
from leafwise.views.lookup import find_work_or_owner
from leafwise.views.operator_checks import gate_notes, operator_notes, unattended_since
from leafwise.views.overview import summary
from leafwise.views.report import WorkloadReport

R = TypeVar("R", bound=Record)

_NOTE = (
    "This is the operator's own account. To try out changes, `explain` must list nodes, and pods in all "
    "namespaces: ask an administrator for the role in docs/seeing.md."
)


def workloads_in(
    client: Client, namespace: str, accelerators: Collection[str] = ()
) -> dict[str, WorkloadReport]:
    cache, refused = Cache(accelerators, Settings.stuck_after), []

    def listed(store: Store[R]) -> list[R]:
        try:
            return list_records(client, store, namespace)[0]
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise explained(store, error) from None
            refused.append(store)
            return []

    pods: dict[str, list[Pod]] = defaultdict(list)
    for pod in listed(cache.pods):
        if names.CLASS_LABEL in pod.labels or pod.conditions or is_generated(pod):
            pods[membership(pod).ref].append(pod)
    works = {name: WorkloadReport(name=name, pods=its) for name, its in pods.items()}
    for store in (cache.training_jobs, cache.inference_jobs):
        for job in listed(store):
            name = work_name(store.resource.kind, job.key)
            works[name] = WorkloadReport(name=name, job=job, pods=pods[name])
    if refused and not works:
        what = refused[-1].resource.plural
        raise ViewError(f"no permission to list {what} in namespace {namespace}: name your own with -n")
    return works


def as_the_operator_says(client: Client, typed: str, namespace: str, accelerators: Collection[str]) -> Json:
    return account_of(find_work_or_owner(workloads_in(client, namespace, accelerators), typed, namespace))


def account_of(work: WorkloadReport) -> Json:
    status = work.job.status if work.job else {}
    admitted = next((each for each in work.conditions if each["type"] == "Admitted"), None)
    if admitted and admitted["status"] == "False" and admitted["reason"] != "Suspended":
        reason, message = admitted["reason"], admitted["message"]
        work.wait = PendingReason(
            reason, message, status.get("queuePosition"), shortage=read_shortage(message)
        )
    bound = [pod for pod in work.pods if pod.node and pod.active]
    found: Json = summary(work) | {
        "class": status.get("class"),
        "notes": [*operator_notes(work, time.time()), *gate_notes(work), _NOTE],
        "unattended": unattended_since(work) is not None,
        "fromStatus": True,
        "advice": [],
        "pods": len(bound),
    }
    found["gpus"] = sum(pod.requirements.accelerators for pod in bound)
    if work.wait:
        found["wait"]["estimatedStartTime"] = status.get("estimatedStartTime")
        found["wait"]["summary"] = re.sub(r" now(?=[.,])", " then", found["wait"]["summary"])
    elif found["state"] == "Idle" and bound:
        found["state"] = "Running"
    return found
