"""The document behind `plan`: where what-if manifests would be placed, and the effects on other workloads."""

from collections import Counter
from collections.abc import Iterator

from leafwise.api.base import Json
from leafwise.api.reasons import Reason
from leafwise.api.ref import WorkloadRef
from leafwise.placement.demands import Gang
from leafwise.placement.pending.reasons import counted, listed
from leafwise.placement.topology.sharing import who_shares
from leafwise.records.objects import timestamp
from leafwise.views.explanation import explanation
from leafwise.views.partition_change import partition_problem
from leafwise.views.partition_use import partition_use
from leafwise.views.replacements import stranded
from leafwise.views.report import Report, WorkloadReport
from leafwise.views.spread import spread, workers
from leafwise.views.text import duration
from leafwise.views.trials import must_end_first
from leafwise.views.what_if import WhatIf
from leafwise.workload.claim_notes import claims_condition
from leafwise.workload.gpu_types import gpu_type_condition

_BEING_CLEARED = (Reason.PODS_TERMINATING, Reason.CONSOLIDATING)
_MOST_ADVISED = 5
_MOST_WAITERS_SIMULATED = 5


def forecast(what_if: WhatIf, before: Report) -> Json:
    """The outcome of each planned workload, and the effects on others.

    `before` is the report from before the what-if applied its manifests.
    """
    after = Report(what_if.reader.refresh(), before.now)
    planned = list(dict.fromkeys(what_if.workloads))
    workloads, advised = [], 0
    for name in planned:
        workload = after.workloads.get(name) or WorkloadReport(name=name)
        advised += workload.pending is not None
        workloads.append(_outcome(after, workload, advise=advised <= _MOST_ADVISED))
        tracked = what_if.reader.scheduler.observer.tracked.get(WorkloadRef.of(name))
        claims = claims_condition(tracked.assessment) if tracked and what_if.is_live else None
        if claims:
            workloads[-1]["devices"] = {"reason": claims.reason, "message": claims.message}
        if name in what_if.independent:
            workloads[-1]["independentOf"] = what_if.independent[name]
    return {
        "workloads": workloads,
        "effects": list(_effects(before, after, planned)),
        "partitionProblem": partition_problem(after),
    }


def _outcome(report: Report, workload: WorkloadReport, *, advise: bool) -> Json:
    told = explanation(report, workload, with_advice=advise)
    found = {key: told[key] for key in ("name", "class", "wait", "advice")}
    demand, plan = workload.demand, report.plan
    nodes = demand and (plan.starts.get(demand.ref) or plan.nominations.get(demand.ref))
    if demand and nodes:
        is_gang = isinstance(demand, Gang)
        ranks = workers(demand, nodes) if isinstance(demand, Gang) else nodes
        use = (
            report.granted(demand).use
            if isinstance(demand, Gang)
            else plan.footprints.get(demand.ref, demand.use)
        )
        accelerators = (demand.main if isinstance(demand, Gang) else demand).requirements.accelerators
        found["placement"] = spread(report, ranks, use)
        found["placement"] |= partition_use(report, workload, use, accelerators, len(ranks))
        found["nodes"] = list(nodes)
        gpu_type = isinstance(demand, Gang) and gpu_type_condition(report.snapshot, demand.allocations(nodes))
        if gpu_type:
            found["sameGpuType"] = {
                "status": gpu_type.status,
                "reason": gpu_type.reason,
                "message": gpu_type.message,
            }
        outcome = "Starts" if not workload.pending else "StartsOnceCleared" if is_gang else "StartsInPart"
    else:
        outcome = "Waits" if workload.pending else workload.state
    # The reservation of a service whose replicas are gangs is shown once, with its last group.
    service = report.service_of_group(workload.name)
    owner = service.ref if service and workload.name == service.members[-1] else workload.name
    return found | {"outcome": outcome, "reservedReplicas": plan.reserved_capacity.get(owner, 0)}


def _effects(before: Report, after: Report, planned: list[str]) -> Iterator[Json]:
    def effect(kind: str, workload: str, text: str) -> Json:
        return {"effect": kind, "workload": workload, "message": f"{workload} {text}."}

    for workload, eviction in after.plan.evictions.items():
        if workload not in before.plan.evictions:
            yield effect("Evicted", workload, f"is evicted for {eviction.for_ref} ({eviction.reason})")
    moved_before = {move.ref for move in before.plan.moves}
    for workload, pods in Counter(move.ref for move in after.plan.moves).items():
        if workload not in moved_before:
            is_job = any(each.gang.ref == workload for each in after.inputs.running)
            yield effect("Moved", workload, "is moved" if is_job else f"has {counted(pods, 'replica')} moved")
    for workload in stranded(before, after):
        text = (
            "runs on, but replacements of its pods could not start: the new partition would put them on "
            "leaves that running pods of the other class keep"
        )
        yield effect("CannotBeReplaced", workload, text)
    shared_before = who_shares(before.cycle.snapshot)
    for workload, shared in sorted(who_shares(after.cycle.snapshot).items()):
        if others := shared.others - (shared_before[workload].others if workload in shared_before else set()):
            yield effect("SharesLeaves", workload, f"shares leaves with {listed(sorted(others))}")
    for workload, reserved in before.plan.reserved_capacity.items():
        left = after.plan.reserved_capacity.get(workload, 0)
        if workload not in planned and left < reserved:
            yield effect(
                "LessRoom", workload, f"has room reserved for {counted(left, 'more replica')}, not {reserved}"
            )
    waiters = [
        each
        for each in before.workloads.values()
        if each.demand and each.waiting and each.name not in planned
    ]
    waiters.sort(key=lambda each: (each.pending.position or float("inf")) if each.pending else 0)
    for index, old in enumerate(waiters):
        new = after.workloads[old.name]
        if old.pending and not new.pending:
            yield effect("Starts", old.name, "starts")
        elif _has_room(new) and old.pending and not _has_room(old):
            yield effect("Starts", old.name, "starts once its nodes are cleared")
        elif not (old.pending and _has_room(new)) and (
            text := _delay(after, old, new, planned if index < _MOST_WAITERS_SIMULATED else [])
        ):
            yield effect("Delayed", old.name, text)


def _has_room(workload: WorkloadReport) -> bool:
    return workload.pending is not None and workload.pending.reason in _BEING_CLEARED


def _delay(after: Report, old: WorkloadReport, new: WorkloadReport, suspects: list[str]) -> str:
    """How a pending workload is delayed, or "". `suspects` are the new workloads that it may wait for."""
    if not new.pending:
        return ""
    if not old.pending:
        return f"would have started, and waits ({new.pending.reason})"
    was, now = old.pending, new.pending
    if was.position and not now.position:
        return f"no longer fits even when every job has ended ({now.reason})"
    if was.position and now.position and now.position > was.position:
        return f"falls from number {was.position} in line to {now.position}"
    if was.estimated_start and now.estimated_start and now.estimated_start > was.estimated_start:
        return f"starts up to {duration(now.estimated_start - was.estimated_start)} later"
    if not (suspects and new.demand):
        return ""
    ours = [workload for workload in must_end_first(after, new.demand) if workload in suspects]
    if ours:
        lost = f", and no longer starts by {timestamp(was.estimated_start)}" if was.estimated_start else ""
        return f"must also wait for {listed(ours)} to end{lost * (not now.estimated_start)}"
    return ""
