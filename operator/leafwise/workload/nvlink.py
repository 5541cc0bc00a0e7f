"""Whether a gang's collectives take NVLink between the nodes of one domain.

This is an inference from its spec, which a script inside the image can overrule. So it bears on predictions
and on the choice between nodes, and never on the gang's footprint.
"""

from leafwise.api.traffic import Collective
from leafwise.records.nvlink import turns_nvlink_off
from leafwise.workload.model import Workload


def may_use_nvlink(workload: Workload) -> bool:
    """A launcher's settings count too, since it passes them on to the workers."""
    pod_sets = workload.roster.pod_sets if workload.roster else ()
    templates = {id(each.template): each.template for each in pod_sets if each.template}
    return not (
        any(turns_nvlink_off(template.get("spec")) for template in templates.values())
        or any(pod.turns_nvlink_off for pod in workload.pods)
    )


def splits_evenly(workload: Workload) -> bool:
    return workload.options.traffic.collective is Collective.ALL_TO_ALL and may_use_nvlink(workload)
