"""What the cache knows of Kueue, and the requests that Kueue understands.

Kueue owns the suspend flag of every job that it manages, so Leafwise speaks only to the job's Workload.
"""

import math
from collections.abc import Collection, Sequence

import orjson

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.placement.pending.reasons import clipped, listed
from leafwise.records.kueue import ADMISSION_CHECKS, KUEUE_WORKLOADS, WORKLOAD_ANNOTATION, KueueWorkload
from leafwise.records.objects import Object, timestamp
from leafwise.records.pods import Pod
from leafwise.records.store import Index
from leafwise.records.stores import Stores
from leafwise.workload.actions import Patch

CONTROLLER_NAME = "leafwise.dev/placement"


class Kueue:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self.exempt: set[str] = set()
        """By uid, the TrainingJobs that `plan` places as if they had their quota."""
        self._by_owner = Index(stores.kueue_workloads, _owner_key)
        self._unadmitted = Index(stores.kueue_workloads, _is_between_quota_and_admission)
        self._marked = Index(stores.kueue_workloads, _has_our_record)

    @property
    def is_in_use(self) -> bool:
        """Kueue admits nothing without a ResourceFlavor."""
        return len(self._stores.flavors) > 0

    @property
    def checks(self) -> list[Object]:
        """The AdmissionChecks that name Leafwise."""
        return [
            each for each in self._stores.admission_checks if each.spec["controllerName"] == CONTROLLER_NAME
        ]

    def workload_of(self, kind: str, namespace: str, name: str) -> KueueWorkload | None:
        """The Workload that a job runs under, or else its newest. An elastic job has two while it grows."""
        found = self._by_owner[kind, namespace, name]
        return max(
            found, key=lambda each: (not each.finished, each.admitted, each.created, each.name), default=None
        )

    def awaiting_answer(self) -> list[KueueWorkload]:
        return [each for each in self._unadmitted[True] if self.is_asked(each)]

    def told_to_retry(self) -> list[KueueWorkload]:
        return [
            each for each in self._unadmitted[True] if each.active and self.retry_message(each) is not None
        ]

    def retry_message(self, workload: KueueWorkload) -> str | None:
        """That of our check, if it says Retry."""
        ours = (each for each in workload.checks if each["name"] in self._our_names)
        return next((str(each["message"]) for each in ours if each["state"] == "Retry"), None)

    def with_our_record(self) -> Collection[KueueWorkload]:
        return self._marked[True]

    def is_asked(self, workload: KueueWorkload) -> bool:
        """Whether only our check is still to be passed. It goes last, since another may add nodes."""
        unready = {each["name"] for each in workload.checks if each["state"] != "Ready"}
        return workload.has_quota and not workload.admitted and bool(unready) and unready <= self._our_names

    def our_messages(self, workload: KueueWorkload) -> list[str]:
        return [each.get("message", "") for each in workload.checks if each["name"] in self._our_names]

    def answer(
        self, workload: KueueWorkload, state: str, message: str, now: float, retry_after: int | None = None
    ) -> Patch | None:
        """Sets our checks. None if they say that already."""
        checks, said = [], {"state": state, "message": clipped(message)}
        for each in workload.checks:
            if each["name"] in self._our_names and not said.items() <= each.items():
                moved = {} if each["state"] == state else {"lastTransitionTime": timestamp(now)}
                each = (
                    {key: value for key, value in each.items() if key != "requeueAfterSeconds"} | said | moved
                )
                each |= {} if retry_after is None else {"requeueAfterSeconds": retry_after}
            checks.append(each)
        if tuple(checks) == workload.checks:
            return None
        body = {"metadata": {"resourceVersion": str(workload.version)}, "status": {"admissionChecks": checks}}
        return Patch(KUEUE_WORKLOADS, workload.key, body, subresource="status")

    def additions(self, workload: KueueWorkload, pod_set: str) -> Json:
        """The node selector and the tolerations that Kueue will put into the pods of one of its pod sets."""
        selector: Json = {}
        tolerations: list[Json] = []
        flavors = (name for each in workload.assignments if each.name == pod_set for name in each.flavors)
        for flavor in filter(None, (self._stores.flavors.get(("", name)) for name in flavors)):
            selector |= flavor.spec.get("nodeLabels") or {}
            tolerations += flavor.spec.get("tolerations") or ()
        for update in (each for check in workload.checks for each in check.get("podSetUpdates") or ()):
            if update["name"] == pod_set:
                selector |= update.get("nodeSelector") or {}
                tolerations += update.get("tolerations") or ()
        return {"nodeSelector": selector, "tolerations": tolerations}

    def note_on_flavors(self, workload: KueueWorkload) -> str:
        """The flavors that narrow its choice of nodes, which its owner did not ask for."""
        given = sorted({name for each in workload.assignments for name in each.flavors})
        flavors = filter(None, (self._stores.flavors.get(("", name)) for name in given))
        narrowing = [each.name for each in flavors if each.spec.get("nodeLabels")]
        return f"Kueue keeps it to the nodes of the flavor {listed(narrowing)}." if narrowing else ""

    def note_on(self, gated: Sequence[Pod]) -> str:
        """What to say before the reason of pods that Kueue has let through and Leafwise cannot place."""
        pod = next((pod for pod in gated if pod.awaits_us and WORKLOAD_ANNOTATION in pod.annotations), None)
        key = (pod.namespace, pod.annotations[WORKLOAD_ANNOTATION]) if pod else None
        workload = self._stores.kueue_workloads.get(key) if key else None
        if workload is None or not workload.has_topology:
            return ""
        flavors = {name for each in workload.assignments if each.has_topology for name in each.flavors}
        return (
            "Kueue's topology-aware scheduling has chosen its nodes, and knows nothing of classes or "
            f"reservations. Use a ResourceFlavor with no topologyName in place of {listed(sorted(flavors))}."
        )

    @property
    def _our_names(self) -> set[str]:
        return {each.name for each in self.checks}


def set_active(
    workload: KueueWorkload, *, active: bool, marked: bool = False, because: str | None = None
) -> Patch:
    """Kueue evicts an inactive Workload: it suspends the job, and takes its quota back."""
    stamps = {
        names.SUSPENDED_STAMP: "true" if marked else None,
        names.INACTIVE_STAMP: because,
        names.GAVE_BACK_STAMP: None,
    }
    return Patch(
        KUEUE_WORKLOADS,
        workload.key,
        {"metadata": {"uid": workload.uid, "annotations": stamps}, "spec": {"active": active}},
    )


def give_back(workload: KueueWorkload, because: str, now: float) -> Patch:
    """After Retry alone, Kueue 0.19 leaves the quota for the whole delay, and then reserves it again."""
    return _with_record(workload, now, because, active=False)


def take_back(workload: KueueWorkload, now: float) -> Patch:
    return _with_record(workload, now, None, active=True)


def _with_record(workload: KueueWorkload, now: float, because: str | None, *, active: bool) -> Patch:
    record = {"at": timestamp(now), "flavors": {each.name: each.flavors for each in workload.assignments}}
    stamps = {names.GAVE_BACK_STAMP: orjson.dumps(record).decode(), names.INACTIVE_STAMP: because}
    metadata = {"resourceVersion": str(workload.version), "annotations": stamps}
    return Patch(KUEUE_WORKLOADS, workload.key, {"metadata": metadata, "spec": {"active": active}})


def activate_check(check: Object, now: float) -> Patch | None:
    """A ClusterQueue admits nothing until each of its checks is Active. None if this one is."""
    if check.holds("Active"):
        return None
    active = {
        "type": "Active",
        "status": "True",
        "reason": "Active",
        "message": "Leafwise answers this check.",
    }
    conditions = [each for each in check.status.get("conditions") or () if each["type"] != "Active"]
    status = {"conditions": [*conditions, active | {"lastTransitionTime": timestamp(now)}]}
    body = {"metadata": {"resourceVersion": str(check.version)}, "status": status}
    return Patch(ADMISSION_CHECKS, check.key, body, subresource="status")


def _has_our_record(workload: KueueWorkload) -> bool | None:
    return workload.gave_back_at is not None or bool(workload.active and workload.inactive_because) or None


def _is_between_quota_and_admission(workload: KueueWorkload) -> bool | None:
    return (workload.quota_since < math.inf and not (workload.admitted or workload.finished)) or None


def _owner_key(workload: KueueWorkload) -> tuple[str, str, str] | None:
    return (workload.owner.kind, workload.namespace, workload.owner.name) if workload.owner else None
