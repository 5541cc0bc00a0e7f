"""Why one workload waits and what would start it, or why it runs where it does."""

from collections.abc import Iterator

from leafwise.api.base import Json
from leafwise.api.network import TrafficClass
from leafwise.placement.demands import Gang
from leafwise.placement.pending.reasons import counted
from leafwise.placement.snapshot.allocations import OPPOSITE, PRESENT
from leafwise.views.advice import advise
from leafwise.views.operator_checks import gate_notes, operator_notes, unattended_since
from leafwise.views.overview import summary
from leafwise.views.report import Report, WorkloadReport
from leafwise.views.spread import alternatives, spread, use_of


def explanation(report: Report, work: WorkloadReport, *, with_advice: bool = True) -> Json:
    found: Json = summary(work) | {"notes": list(_notes(report, work)), "advice": []}
    found["unattended"] = unattended_since(work) is not None
    if work.wait:
        found["advice"] = [advice._asdict() for advice in advise(report, work)] if with_advice else []
    if work.allocations:
        found["placement"] = _placement(report, work)
    return found


def _notes(report: Report, work: WorkloadReport) -> Iterator[str]:
    has_room = bool(work.demand and not work.wait and work.demand.ref in report.plan.starts)
    yield from operator_notes(work, report.now, has_room=has_room)
    yield from gate_notes(work)
    if work.wait and report.cache.rules.spec.isolation == "Budgeted":
        yield "Budgeted isolation counts as Strict here, since only the operator measures the uplinks."
    if work.name in report.plan.evictions:
        yield f"It is about to be evicted for {report.plan.evictions[work.name].for_ref}."
    if refused := next((pod for pod in work.pods if pod.unschedulable), None):
        yield f"kube-scheduler says of pod {refused.name}: {refused.unschedulable}"


def _placement(report: Report, work: WorkloadReport) -> Json:
    classed = {
        allocation.node for allocation in work.allocations if allocation.traffic_class is work.traffic_class
    }
    nodes = [node for node in work.ranks if node in classed] or sorted(
        allocation.node for allocation in work.allocations
    )
    here, others = spread(report, nodes, use_of(work)), alternatives(report, work)
    leaves = [leaf._asdict() for leaf in report.footprint(work.allocations)]
    return here | others | {"leaves": leaves, "why": list(_why(report, work, here, others))}


def extent(where: Json) -> str:
    return f"{counted(where['leafGroups'], 'leaf group')} under {counted(where['spines'], 'spine')}"


def _why(report: Report, work: WorkloadReport, here: Json, others: Json) -> Iterator[str]:
    def size(where: Json) -> tuple[int, int]:
        return where["leafGroups"], where["spines"]

    if not work.is_ours:
        yield "Leafwise did not place it."
    best, again = others.get("onAnEmptyCluster"), others.get("ifRestartedNow")
    if best and here["leafGroups"] and here["pods"] > 1:
        if size(here) <= size(best):
            yield "No placement is tighter, even on an empty cluster."
        else:
            yield f"On an empty cluster it would take {extent(best)}."
            if again and size(again) < size(here):
                yield f"Room has come free: restarted now, it would take {extent(again)}."
            elif again:
                yield "Nothing tighter is free now."
    if work.ranks and here["leafGroups"] > 1:
        fewest = ", the fewest possible" * (here["ringCrossings"] == here["leafGroups"])
        yield f"Its ring crosses between leaf groups {here['ringCrossings']} times{fewest}."
    if work.traffic_class in OPPOSITE and work.name not in report.isolation.shared:
        other = OPPOSITE[work.traffic_class]
        if groups := report.snapshot.groups(other, PRESENT):
            what = "inference" if other is TrafficClass.LATENCY else "bulk training"
            yield f"It keeps off the leaves of {what}, which is in {counted(len(groups), 'leaf group')}."
    if work.demand and not isinstance(work.demand, Gang):
        if work.demand.min_groups > 1:
            yield f"It asks to be spread over {work.demand.min_groups} leaf groups."
        if room := report.plan.reserved_capacity.get(work.name):
            yield f"Room is reserved for {counted(room, 'more replica')}."
    if prediction := report.predictions.status(work.name):
        times = f"{prediction.collective_time}, against {prediction.best_collective_time} at best"
        yield f"The traffic model predicts that a collective takes {times}."
