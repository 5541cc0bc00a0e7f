"""Where rehearsed manifests would land, and what that does to everyone else."""

from collections.abc import Iterator

from leafwise.api.base import Json
from leafwise.placement.demands import Gang
from leafwise.placement.pending.reasons import counted, listed
from leafwise.placement.topology.sharing import who_shares
from leafwise.records.objects import timestamp
from leafwise.views.explanation import explanation
from leafwise.views.report import Report, WorkloadReport
from leafwise.views.spread import spread, workers
from leafwise.views.text import duration
from leafwise.views.trials import must_end_first
from leafwise.views.what_if import WhatIf

_MOST_ADVISED = 5
_MOST_WAITERS_PLAYED = 5


def forecast(what_if: WhatIf, before: Report) -> Json:
    """`before` is the report from before the what_if applied its manifests."""
    after = Report(what_if.reader.refresh(), before.now)
    planned = list(dict.fromkeys(what_if.works))
    workloads, advised = [], 0
    for name in planned:
        work = after.works.get(name) or WorkloadReport(name=name)
        advised += work.wait is not None
        workloads.append(_outcome(after, work, advise=advised <= _MOST_ADVISED))
    return {"workloads": workloads, "effects": list(_effects(before, after, planned))}


def _outcome(report: Report, work: WorkloadReport, *, advise: bool) -> Json:
    told = explanation(report, work, with_advice=advise)
    found = {key: told[key] for key in ("name", "class", "wait", "advice")}
    demand, plan = work.demand, report.plan
    nodes = demand and (plan.starts.get(demand.ref) or plan.nominations.get(demand.ref))
    if demand and nodes:
        is_gang = isinstance(demand, Gang)
        found["placement"] = spread(
            report, workers(demand, nodes) if isinstance(demand, Gang) else nodes, demand.use
        )
        found["nodes"] = list(nodes)
        outcome = "Starts" if not work.wait else "StartsOnceCleared" if is_gang else "StartsInPart"
    else:
        outcome = "Waits" if work.wait else work.state
    return found | {"outcome": outcome, "reservedReplicas": plan.reserved_capacity.get(work.name, 0)}


def _effects(before: Report, after: Report, planned: list[str]) -> Iterator[Json]:
    def effect(kind: str, work: str, text: str) -> Json:
        return {"effect": kind, "workload": work, "message": f"{work} {text}."}

    for work, eviction in after.plan.evictions.items():
        if work not in before.plan.evictions:
            yield effect("Evicted", work, f"is evicted for {eviction.for_ref} ({eviction.reason})")
    shared_before = who_shares(before.cycle.snapshot)
    for work, shared in sorted(who_shares(after.cycle.snapshot).items()):
        if others := shared.others - (shared_before[work].others if work in shared_before else set()):
            yield effect("SharesLeaves", work, f"shares leaves with {listed(sorted(others))}")
    for work, room in before.plan.reserved_capacity.items():
        if work not in planned and (left := after.plan.reserved_capacity.get(work, 0)) < room:
            yield effect(
                "LessRoom", work, f"has room reserved for {counted(left, 'more replica')}, not {room}"
            )
    waiters = [
        each for each in before.works.values() if each.demand and each.waiting and each.name not in planned
    ]
    waiters.sort(key=lambda each: (each.wait.position or float("inf")) if each.wait else 0)
    for index, old in enumerate(waiters):
        new = after.works[old.name]
        if old.wait and not new.wait:
            yield effect("Starts", old.name, "starts")
        elif text := _delay(after, old, new, planned if index < _MOST_WAITERS_PLAYED else []):
            yield effect("Delayed", old.name, text)


def _delay(after: Report, old: WorkloadReport, new: WorkloadReport, suspects: list[str]) -> str:
    if not new.wait:
        return ""
    if not old.wait:
        return f"would have started, and waits ({new.wait.reason})"
    was, now = old.wait, new.wait
    if was.position and not now.position:
        return f"no longer fits even when every job has ended ({now.reason})"
    if was.position and now.position and now.position > was.position:
        return f"falls from number {was.position} in line to {now.position}"
    if was.estimated_start and now.estimated_start and now.estimated_start > was.estimated_start:
        return f"starts up to {duration(now.estimated_start - was.estimated_start)} later"
    if suspects and new.demand and (ours := [w for w in must_end_first(after, new.demand) if w in suspects]):
        lost = f", and no longer starts by {timestamp(was.estimated_start)}" if was.estimated_start else ""
        return f"must also wait for {listed(ours)} to end{lost * (not now.estimated_start)}"
    return ""
