"""What a workload is told when its DRA claims are not counted, or its devices are not aligned as it asks."""

from collections.abc import Iterator

from leafwise.api import names
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.records.devices.aligning import asks_to_align
from leafwise.workload.assessment import Assessment
from leafwise.workload.conditions import DEVICES_ALIGNED, DEVICES_COUNTED, Condition

_FALLBACK = (
    "So kube-scheduler alone finds out whether they fit, and a pod may go to another node on the same leaves."
)
_NOT_DEFERRED = (
    f"{names.ALIGN_ANNOTATION} has no effect on its pods. They need a claim from a ResourceClaimTemplate, "
    "and must pass Leafwise's webhook when they are created."
)
_NOT_CONFINED = (
    "Its devices are aligned, but its footprint is not narrowed to their rails: a pod that is privileged, or "
    "has hostNetwork, a Multus network, /dev/infiniband or an RDMA resource, can reach other NICs."
)


def claims_condition(assessment: Assessment) -> Condition | None:
    """None where all is well, as on any cluster with no DRA."""
    for claims in (each.claims for each in _requirements(assessment)):
        if claims and claims.note and claims.specs is None:
            return Condition(DEVICES_COUNTED, False, "ClaimsNotCounted", f"{claims.note} {_FALLBACK}")
        if claims and claims.note:
            return Condition(DEVICES_ALIGNED, False, "NotPaired", claims.note)
        if claims and claims.nics and not claims.confines:
            return Condition(DEVICES_ALIGNED, True, "NotConfined", _NOT_CONFINED)
    asking = [pod for pod in assessment.seen.active if asks_to_align(pod.annotations)]
    if asking and not any(pod.claims.deferred for pod in asking):
        return Condition(DEVICES_ALIGNED, False, "ClaimsNotDeferred", _NOT_DEFERRED)
    return None


def keeps_to_claimed_nics(assessment: Assessment) -> bool:
    """Whether its rails are those of the NICs that Leafwise chose, rather than what a partition left it."""
    return any(each.claims and each.claims.confines for each in _requirements(assessment))


def _requirements(assessment: Assessment) -> Iterator[PodRequirements]:
    demand = assessment.demand
    yield from (pods.requirements for pods in (demand.gang.pod_sets if demand.gang else ()))
    yield from (service.requirements for service in demand.services)
    yield from (pod.requirements for pod in assessment.seen.active if pod.claims.refs)
