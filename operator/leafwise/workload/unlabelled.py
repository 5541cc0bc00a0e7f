"""Pods with accelerators that belong to a labelled gang, but lack the label themselves.

kube-scheduler places them at once and anywhere, so they hold their accelerators while the gang waits, and
their traffic is not kept apart. That is almost never meant, so it gets a warning.
"""

from collections.abc import Collection, Sequence

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.placement.pending.reasons import listed
from leafwise.records.requirements import full_requirements
from leafwise.workload.expected import BAD_INPUT
from leafwise.workload.model import PodSet, Workload
from leafwise.workload.templates import asks_for_placement

_CONSEQUENCE = (
    f"accelerators but no label {names.CLASS_LABEL}. Such a pod is no part of the gang, and can start "
    "without it on any node. Add the label."
)


def unlabelled_warning(workload: Workload, accelerators: Collection[str]) -> str:
    """Empty if there is nothing to warn of."""
    pods = [
        pod.name for pod in workload.unlabelled if pod.requirements.accelerators or pod.hides_accelerators
    ]
    if pods:
        return f"Pod {listed(sorted(pods))} of its group has {_CONSEQUENCE}"
    return unlabelled_templates(workload.roster.pod_sets, accelerators) if workload.roster else ""


def unlabelled_templates(pod_sets: Sequence[PodSet], accelerators: Collection[str]) -> str:
    """A pod set that is not due, such as a JobSet's later step, does not run beside the gang."""
    due = [each for each in pod_sets if each.expected != 0 and (each.count > 0 or each.min_count is not None)]
    by_template = {id(each.template): each for each in due}
    left_out = [
        each.name.partition("/")[0]
        for each in by_template.values()
        if each.template and _is_left_out(each.template, accelerators)
    ]
    return f"Its pod template {listed(left_out)} has {_CONSEQUENCE}" if left_out else ""


def _is_left_out(template: Json, accelerators: Collection[str]) -> bool:
    try:
        if asks_for_placement(template):
            return False
        requirements = full_requirements(template | {"metadata": {}}, accelerators)
        return bool(requirements.accelerators or template["spec"].get("resourceClaims"))
    except BAD_INPUT:
        return False
