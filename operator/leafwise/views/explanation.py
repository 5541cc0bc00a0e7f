"""The document behind `explain`: why a workload is pending and what would start it, or why it runs there."""

from collections.abc import Iterator

from leafwise.api.base import Json
from leafwise.api.network import TrafficClass
from leafwise.api.partition import Lane
from leafwise.placement.demands import GangService, Service
from leafwise.placement.pending.reasons import counted
from leafwise.placement.snapshot.allocations import OPPOSITE, PRESENT
from leafwise.views.advice import advise
from leafwise.views.operator_checks import gate_notes, operator_notes, unattended_since
from leafwise.views.overview import summary
from leafwise.views.partition_change import partition_problem
from leafwise.views.partition_use import partition_sentences, partition_use
from leafwise.views.report import Report, WorkloadReport, workload_of
from leafwise.views.spread import alternatives, spread, use_of
from leafwise.views.sweeps import sweep_notes
from leafwise.views.teams import share_note
from leafwise.workload.observation import Observation
from leafwise.workload.pacing import HELD_BACK
from leafwise.workload.unlabelled import unlabelled_warning


def explanation(report: Report, workload: WorkloadReport, *, with_advice: bool = True) -> Json:
    found: Json = summary(workload) | {"notes": list(_notes(report, workload)), "advice": []}
    found["unattended"] = unattended_since(workload) is not None
    found["lastFailure"] = workload.job.status.get("lastFailure") if workload.job else None
    if workload.pending:
        found["advice"] = [advice._asdict() for advice in advise(report, workload)] if with_advice else []
    if workload.allocations:
        found["placement"] = _placement(report, workload)
    return found


def _notes(report: Report, workload: WorkloadReport) -> Iterator[str]:
    has_capacity = bool(
        workload.demand and not workload.pending and workload.demand.ref in report.plan.starts
    )
    yield from operator_notes(workload, report.now, has_capacity=has_capacity)
    yield from gate_notes(workload)
    if workload.is_starting:
        yield _start_note(report.seen[workload.name])
    yield from sweep_notes(report, workload)
    if workload.name in report.seen:
        described = report.seen[workload.name].workload
        yield from filter(None, [unlabelled_warning(described, report.cache.settings.accelerators)])
    yield from filter(None, [share_note(report, workload)])
    if workload.pending and report.cache.rules.spec.isolation == "Budgeted":
        yield "Budgeted isolation counts as Strict here, since only the operator measures the uplinks."
    if workload.name in report.plan.evictions:
        yield f"It is about to be evicted for {report.plan.evictions[workload.name].for_ref}."
    if workload.traffic_class in OPPOSITE:
        yield from filter(None, [partition_problem(report)])
    yield from _whole_group_note(report, workload)
    if refused := next((pod for pod in workload.pods if pod.unschedulable), None):
        yield f"kube-scheduler says of pod {refused.name}: {refused.unschedulable}"


def _start_note(seen: Observation) -> str:
    if seen.workload.start:
        return HELD_BACK
    made, bound = len(seen.active), sum(bool(pod.node) for pod in seen.active)
    due = sum(bool(rank.pod) or not rank.later for rank in seen.needed)
    text = f"{made} of its {counted(due, 'pod')} exist, and {bound} {'is' if bound == 1 else 'are'} bound."
    if made < due:
        text += " If no more come, look for FailedCreate Events: a quota or a webhook may be refusing them."
    return text


def _whole_group_note(report: Report, workload: WorkloadReport) -> Iterator[str]:
    """Says so if a service's running pods take more than the partition would give them."""
    service = workload.demand
    if not isinstance(service, Service) or service.traffic_class is not TrafficClass.LATENCY:
        return
    uses = [allocation.use for allocation in workload.allocations]
    wide = sum(not (use.rails or use.lane) for use in uses)
    if wide and service.obstacle:
        yield f"It closes its whole leaf group to bulk training, because {service.obstacle}."
    elif wide and (service.use.narrowed or service.use.lane is Lane.LATENCY):
        yield (
            f"It has {counted(wide, 'pod')} from before the partition. Until they are made again, they close "
            "their whole leaf group to bulk training."
        )


def _placement(report: Report, workload: WorkloadReport) -> Json:
    classed = {
        allocation.node
        for allocation in workload.allocations
        if allocation.traffic_class is workload.traffic_class
    }
    nodes = [node for node in workload.ranks if node in classed] or sorted(
        allocation.node for allocation in workload.allocations
    )
    here, others = spread(report, nodes, use_of(workload)), alternatives(report, workload)
    accelerators = max(allocation.requirements.accelerators for allocation in workload.allocations)
    here |= partition_use(report, workload, use_of(workload), accelerators, len(nodes))
    leaves = [leaf._asdict() for leaf in report.footprint(workload.allocations)]
    return here | others | {"leaves": leaves, "why": list(_why(report, workload, here, others))}


def extent(where: Json) -> str:
    return f"{counted(where['leafGroups'], 'leaf group')} under {counted(where['spines'], 'spine')}"


def _why(report: Report, workload: WorkloadReport, here: Json, others: Json) -> Iterator[str]:
    def size(where: Json) -> tuple[int, int]:
        return where["leafGroups"], where["spines"]

    if not workload.is_ours:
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
    if workload.ranks and here["leafGroups"] > 1:
        fewest = ", the fewest possible" * (here["ringCrossings"] == here["leafGroups"])
        yield f"Its ring crosses between leaf groups {here['ringCrossings']} times{fewest}."
    yield from partition_sentences(here, workload.traffic_class)
    if workload.traffic_class in OPPOSITE and workload.name not in report.isolation.shared:
        other = OPPOSITE[workload.traffic_class]
        groups = report.snapshot.groups(other, PRESENT)
        theirs = report.leaves(report.snapshot.fence(other, PRESENT))
        if groups and set(theirs).isdisjoint(report.footprint(workload.allocations)):
            what = "inference" if other is TrafficClass.LATENCY else "bulk training"
            yield f"It keeps off the leaves of {what}, which is in {counted(len(groups), 'leaf group')}."
    service = report.service_of_group(workload.name) or workload.demand
    if isinstance(service, Service):
        who, unit = (service.ref, "group") if isinstance(service, GangService) else ("It", "replica")
        if service.min_groups > 1:
            yield f"{who} asks to be spread over {service.min_groups} leaf groups."
        if reserved := report.plan.reserved_capacity.get(workload_of(service.ref)):
            yield f"Room is reserved for {counted(reserved, f'more {unit}')}."
    forecast = report.predictions.of(workload.name)
    if forecast and forecast.traffic.islands == 1:
        yield "Its nodes are in one NVLink domain, so its collectives should reach no NIC."
    elif forecast and forecast.traffic.islands:
        yield f"NVLink joins its nodes in {forecast.traffic.islands} parts, and NICs carry what goes between."
    if prediction := report.predictions.status(workload.name):
        times = f"{prediction.collective_time}, against {prediction.best_collective_time} at best"
        yield f"The traffic model predicts that a collective takes {times}."
