"""How to have a workload's pods made again, which differs by kind."""

from contextlib import suppress
from typing import NamedTuple

from leafwise.api.base import Json
from leafwise.cluster.errors import ApiError
from leafwise.integrations.owned import OwnedGang
from leafwise.integrations.registry import integration_of
from leafwise.integrations.stateful_set import StatefulSet
from leafwise.placement.demands import Gang
from leafwise.placement.pending.reasons import listed
from leafwise.records.pods import Pod
from leafwise.records.resources import DEPLOYMENTS
from leafwise.views.edits import delete, merge, restart
from leafwise.views.outages import rollout_harm
from leafwise.views.report import Report, WorkloadReport

# These count no failures, so deleting one of their pods costs nothing.
_PATIENT_OWNERS = ("StatefulSet", "ReplicaSet", "ReplicationController")
_ROLLING = {"Deployment": DEPLOYMENTS, "StatefulSet": StatefulSet.resources[0]}


class Remake(NamedTuple):
    """A command, or else a sentence on what to do by hand."""

    command: str | None = None
    by_hand: str = ""


def gated_pods(workload: WorkloadReport) -> list[Pod]:
    return [pod for pod in workload.pods if pod.active and pod.gated]


def remake(report: Report, workload: WorkloadReport, template_edit: str | None = None) -> Remake:
    """All of a service's pods, or those of a gang that wait. `template_edit` is a command that starts a
    rollout by itself."""
    gated = gated_pods(workload)
    if isinstance(workload.demand, Gang):
        return _of_gang(report, workload, gated)
    harm = rollout_harm(report, workload.name)
    if harm:
        return Remake(None, harm)
    rollout = template_edit or restart(workload.name, report.now)
    if rollout and workload.kind != "StatefulSet":
        return Remake(rollout)
    if not workload.allocations and _are_made_again(gated):
        return Remake(" && ".join(filter(None, (template_edit, delete(gated)))))
    if not rollout:
        return anew_by_hand(workload)
    if _updates_on_delete(report, workload):
        text = f"{workload.name} has the updateStrategy OnDelete, so delete its pods yourself, one at a time."
        return Remake(template_edit, text)
    # A StatefulSet's rollout waits for every pod to be ready, which a gated one never is.
    return Remake(" && ".join(filter(None, (rollout, delete(gated)))))


def _of_gang(report: Report, workload: WorkloadReport, gated: list[Pod]) -> Remake:
    if _are_made_again(gated):
        return Remake(delete(gated))
    integration, subject = integration_of(workload.kind), report.seen[workload.name].workload.subject
    path = integration.suspend_path if isinstance(integration, OwnedGang) else ()
    pods = sorted(pod.name for pod in gated)
    if workload.allocations:
        cost = f"Its {workload.kind} makes it again, but may count that as a failure."
        return Remake(
            None, f"Delete the waiting pod {listed(pods)}. {cost if path else 'Then make it again.'}"
        )
    # An owner of its own would undo the suspension, and some jobs fail for one.
    if not (path and subject and report.seen[workload.name].workload.is_evictable) or subject.object.owner:
        return anew_by_hand(workload)
    gone = f"kubectl -n {workload.namespace} wait --for=delete --timeout=5m pod {' '.join(pods)}"
    suspend, resume = (merge(workload.name, _nested(path, flag)) for flag in (True, False))
    return Remake(f"{suspend} && {gone} && {resume}")


def _are_made_again(pods: list[Pod]) -> bool:
    return bool(pods) and all(pod.owner and pod.owner.kind in _PATIENT_OWNERS for pod in pods)


def anew_by_hand(workload: WorkloadReport, change: str = "") -> Remake:
    """For a kind that has no command. `change` says, after a comma, how the new pods differ."""
    if isinstance(workload.demand, Gang) or not workload.allocations:
        return Remake(None, f"Delete {workload.name} and apply it again yourself{change}.")
    gently = "Let each go only once another is ready in its place."
    return Remake(None, f"Replace the pods of {workload.name} yourself{change}. {gently}")


def _nested(path: tuple[str, ...], flag: bool) -> Json:
    return {path[0]: _nested(path[1:], flag) if path[1:] else flag}


def _updates_on_delete(report: Report, workload: WorkloadReport) -> bool:
    stored = stored_owner(report, workload)
    return stored is not None and stored["spec"].get("updateStrategy", {}).get("type") == "OnDelete"


def stored_owner(report: Report, workload: WorkloadReport) -> Json | None:
    """Its Deployment or StatefulSet, read once. None for another kind, or if it may not be read."""

    def read() -> Json | None:
        with suppress(ApiError):
            return report.server.get(_ROLLING[workload.kind], workload.namespace, workload.title)
        return None

    return (
        report.snapshot.remember((stored_owner, workload.name), read) if workload.kind in _ROLLING else None
    )
