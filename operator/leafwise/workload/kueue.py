"""What the cache knows of Kueue, and the requests that Kueue understands.

Kueue owns the suspend flag of every job that it manages, so Leafwise speaks only to the job's Workload.
"""

import math
from collections.abc import Iterator, Sequence

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.placement.pending.reasons import clipped, listed
from leafwise.records.kueue import ADMISSION_CHECKS, KUEUE_WORKLOADS, WORKLOAD_ANNOTATION, KueueWorkload
from leafwise.records.objects import Object, seconds, timestamp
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
        self._paused = Index(stores.kueue_workloads, lambda each: each.retry_at is not None or None)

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

    def pauses(self) -> Iterator[Patch]:
        """Deactivates each Workload that our check has told to retry, for the delay that it gave.

        Kueue 0.19 leaves such a Workload its quota for the whole delay, and then reserves that again at once.
        """
        for workload in self._unadmitted[True]:
            ours = (each for each in workload.checks if each["name"] in self._our_names)
            retry = next((each for each in ours if each["state"] == "Retry"), None)
            if retry and workload.active and not workload.evicted:
                retry_at = seconds(retry["lastTransitionTime"]) + retry.get("requeueAfterSeconds", 0)
                marks = {
                    names.RETRY_AT_STAMP: timestamp(retry_at),
                    names.RETRY_REASON_STAMP: retry["message"],
                }
                metadata = {"resourceVersion": str(workload.version), "annotations": marks}
                yield Patch(KUEUE_WORKLOADS, workload.key, {"metadata": metadata, "spec": {"active": False}})

    def paused(self) -> list[KueueWorkload]:
        """Those that are deactivated until their `retry_at`, and whose quota Kueue has taken back."""
        return [each for each in self._paused[True] if each.quota_since == math.inf or each.active]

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

    def retries(self, workload: KueueWorkload) -> int:
        """How often in a row our check has given its quota back."""
        counts = (each.get("retryCount", 0) for each in workload.checks if each["name"] in self._our_names)
        return max(counts, default=0)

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


def set_active(workload: KueueWorkload, *, active: bool, marked: bool = False) -> Patch:
    """Kueue evicts an inactive Workload: it suspends the job, and takes its quota back."""
    stamps = dict.fromkeys((names.RETRY_AT_STAMP, names.RETRY_REASON_STAMP))
    marks = {"uid": workload.uid, "annotations": stamps | {names.SUSPENDED_STAMP: "true" if marked else None}}
    return Patch(KUEUE_WORKLOADS, workload.key, {"metadata": marks, "spec": {"active": active}})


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


def _is_between_quota_and_admission(workload: KueueWorkload) -> bool | None:
    return (workload.quota_since < math.inf and not (workload.admitted or workload.finished)) or None


def _owner_key(workload: KueueWorkload) -> tuple[str, str, str] | None:
    return (workload.owner.kind, workload.namespace, workload.owner.name) if workload.owner else None
