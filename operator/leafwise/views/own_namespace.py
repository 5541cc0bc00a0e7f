"""`explain` for a user who may read only their own namespace. It reports the status the operator wrote."""

import re
import time
from collections import defaultdict
from collections.abc import Collection
from http import HTTPStatus
from typing import TypeVar

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.reasons import stored_reason
from leafwise.api.ref import workload_ref
from leafwise.api.shortfall import Shortfall
from leafwise.cluster.errors import ApiError, explained
from leafwise.cluster.server import ApiServer
from leafwise.integrations.registry import ref_of
from leafwise.placement.fit.gpus import shown
from leafwise.placement.result import Cause, PendingReason, Shortage, Tally
from leafwise.records.objects import Record
from leafwise.records.pods import Pod
from leafwise.records.store import Store
from leafwise.records.stores import Stores
from leafwise.views.errors import ViewError
from leafwise.views.lookup import find_workload_or_owner
from leafwise.views.operator_checks import gate_notes, operator_notes, unattended_since
from leafwise.views.overview import summary
from leafwise.views.report import WorkloadReport
from leafwise.workload.settings import Settings

R = TypeVar("R", bound=Record)

_NOTE = (
    "This is the operator's own account. To try out changes, `explain` must list nodes, and pods in all "
    "namespaces: ask an administrator for the role in docs/seeing.md."
)


def workloads_in(
    server: ApiServer, namespace: str, accelerators: Collection[str] = ()
) -> dict[str, WorkloadReport]:
    """The workloads of one namespace, from whichever of its pods and jobs the user may list."""
    cache, refused = Stores(accelerators, Settings.stuck_after), []

    def listed(store: Store[R]) -> list[R]:
        try:
            return server.list_records(store, namespace)[0]
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise explained(store.resource, error) from None
            refused.append(store)
            return []

    pods: dict[str, list[Pod]] = defaultdict(list)
    for pod in listed(cache.pods):
        if names.CLASS_LABEL in pod.labels or pod.conditions:
            pods[ref_of(pod)].append(pod)
    workloads: dict[str, WorkloadReport] = {
        name: WorkloadReport(name=name, pods=its) for name, its in pods.items()
    }
    for store in (cache.training_jobs, cache.inference_jobs):
        for job in listed(store):
            name = workload_ref(store.resource.kind, *job.key)
            workloads[name] = WorkloadReport(name=name, job=job, pods=pods[name])
    if refused and not workloads:
        what = refused[-1].resource.plural
        raise ViewError(f"no permission to list {what} in namespace {namespace}: name your own with -n")
    return workloads


def as_the_operator_says(
    server: ApiServer, typed: str, namespace: str, accelerators: Collection[str]
) -> Json:
    """The explanation of the workload named `typed`, from its stored status alone."""
    return account_of(find_workload_or_owner(workloads_in(server, namespace, accelerators), typed, namespace))


def account_of(workload: WorkloadReport) -> Json:
    """An explanation built from the workload's status and conditions, without running the planner."""
    status = workload.job.status if workload.job else {}
    admitted = next((each for each in workload.conditions if each["type"] == "Admitted"), None)
    if admitted and admitted["status"] == "False" and admitted["reason"] != "Suspended":
        reason, message = admitted["reason"], admitted["message"]
        workload.pending = PendingReason(
            stored_reason(reason), message, status.get("queuePosition"), shortage=_shortage(status)
        )
    bound = [pod for pod in workload.pods if pod.node and pod.active]
    found: Json = summary(workload) | {
        "class": status.get("class"),
        "notes": [*operator_notes(workload, time.time()), *gate_notes(workload), _NOTE],
        "unattended": unattended_since(workload) is not None,
        "fromStatus": True,
        "lastFailure": status.get("lastFailure"),
        "advice": [],
        "pods": len(bound),
    }
    found["gpus"] = shown(sum(pod.requirements.accelerators for pod in bound))
    if workload.pending:
        found["wait"]["estimatedStartTime"] = status.get("estimatedStartTime")
        found["wait"]["summary"] = re.sub(r" now(?=[.,])", " then", found["wait"]["summary"])
    elif found["state"] == "Idle" and bound:
        found["state"] = "Running"
    return found


def _shortage(status: Json) -> Shortage | None:
    if "shortfall" not in status:
        return None
    stored = Shortfall.model_validate(status["shortfall"])
    causes = tuple(
        Cause(each.nodes, each.cause, each.in_the_way, each.more_in_the_way) for each in stored.causes
    )
    return Shortage("", 0, stored.summary, Tally(stored.nodes, causes, ""))
