"""What isolation costs a running cluster at this moment."""

from dataclasses import replace

from leafwise.api.base import Json
from leafwise.placement.fit.gpus import shown
from leafwise.placement.planner import plan
from leafwise.views.advise.alternatives import MONTH_HOURS
from leafwise.views.narrowing import groups_of
from leafwise.views.overview import overview
from leafwise.views.report import Report


def present_cost(report: Report, gpu_hour_cost: float) -> Json:
    """The free GPUs that no bulk gang may use, and the gangs that would start if leaves could be shared."""
    groups = (
        group
        for fabric in overview(report)["fabrics"]
        if fabric["role"] == "Compute"
        for group in groups_of(fabric)
    )
    nodes = [node for group in groups for node in group["nodes"] if node.get("onInferenceLeaves")]
    fenced = 0 if report.policy.may_share else sum(node["gpus"].get("free", 0) for node in nodes)
    sharing = plan(
        report.snapshot, report.inputs, replace(report.policy, may_share=True), report.now, explain=False
    )
    waiting = [
        {
            "name": gang.ref,
            "gpus": shown(sum(pods.size * pods.requirements.accelerators for pods in gang.pod_sets)),
            "waitedSeconds": max(round(report.now - gang.waiting_since), 0),
        }
        for gang in sorted(report.inputs.gangs, key=lambda gang: gang.queue_order)
        if gang.ref in sharing.starts and gang.ref not in (*report.plan.starts, *report.plan.nominations)
    ]
    return {
        "fencedGpus": shown(fenced),
        "fencedCostPerMonth": round(fenced * gpu_hour_cost * MONTH_HOURS),
        "waiting": waiting,
    }
