"""Advice for `explain`: a cheaper way to keep the classes apart, where that would start a workload."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.network import TrafficClass
from leafwise.api.partition import Partition, Separation
from leafwise.api.reasons import Reason
from leafwise.controllers.fabric.partition import verdicts
from leafwise.placement.demands import Gang
from leafwise.placement.pending.reasons import listed, rails_in_words
from leafwise.placement.result import SchedulingResult
from leafwise.views.edits import set_partition, set_separation
from leafwise.views.outages import rollout_harm
from leafwise.views.own_settings import NO_SETTINGS, drop_commands, dropping
from leafwise.views.partition_change import with_means
from leafwise.views.partition_use import partition_use, rail_price
from leafwise.views.regrant import UNEDITED, Edit, Regrant, placed_services, separation_in_use, service_of
from leafwise.views.remaking import Remake, anew_by_hand, gated_pods, remake
from leafwise.views.report import Report, WorkloadReport, workload_of
from leafwise.views.trials import Advice, Trial, evicting

# Each workload that might be spared a restart costs one plan.
_MOST_SPARED = 8
_WEAKER = list(Separation).index


class _Change(NamedTuple):
    """What must happen to pods for the demand to start, and the plan that follows."""

    remade: Mapping[str, Edit]
    result: SchedulingResult
    evicted: list[str]
    """The gangs that make way for new replicas."""

    @property
    def separations(self) -> dict[str, Separation]:
        return {name: edit.separation for name, edit in self.remade.items() if edit.separation}


def cheaper_separations(report: Report, trial: Trial) -> Iterator[Advice]:
    """In this order: new pods, fewer settings of their own, a weaker separation that the policy sets up,
    another partition, and no separation."""
    if trial.demand.traffic_class is TrafficClass.LIGHT:
        return
    working = [
        means for means, each in verdicts(report.wiring.graphs, report.partition).items() if each.holds
    ]
    restarts = list(_new_pods(report, trial)) if working else []
    if restarts:
        yield from restarts
        return
    cheap = list(_fewer_settings(report, trial)) if working else []
    found = list(islice((advice for means in working for advice in _weaker(report, trial, means)), 1))
    if not found:
        found += _new_partitions(report, trial, working)
    pending = report.plan.pending.get(trial.demand.ref)
    if not (cheap or found) and pending and pending.reason is Reason.ISOLATION_CONFLICT:
        found += _weaker(report, trial, Separation.NONE)
    yield from (*cheap, *found)


def _new_pods(report: Report, trial: Trial) -> Iterator[Advice]:
    change = _least_change(report, trial, report.partition)
    if change and change.remade:
        text = f"It fits once the pods of {listed(change.remade)} are made again, to get the partition."
        if list(change.remade) == [trial.demand.ref] and isinstance(trial.demand, Gang):
            text = "It fits once its waiting pods are made again, to get the partition."
        yield _advice("RestartPods", text, report, trial, change)


def _fewer_settings(report: Report, trial: Trial) -> Iterator[Advice]:
    change = _least_change(report, trial, report.partition, drops_settings=True)
    edits = change.remade.items() if change else ()
    steps = [dropping(report.workloads[name], edit.dropped) for name, edit in edits if edit != UNEDITED]
    if change and steps:
        text = f"It fits if {', and '.join(steps)}.{_restarts(report, change)}"
        yield _advice("DropOwnSettings", text, report, trial, change)


def _weaker(report: Report, trial: Trial, means: Separation) -> Iterator[Advice]:
    change = _least_change(report, trial, report.partition, means)
    if change and change.separations:
        text = f"It fits if {_accepting(change)}."
        if means is Separation.NONE:
            text += " Nothing then shields that service from bulk traffic."
        yield _advice("WeakerSeparation", text + _restarts(report, change), report, trial, change)


def _new_partitions(report: Report, trial: Trial, working: list[Separation]) -> Iterator[Advice]:
    current = report.partition
    if not placed_services(report):
        return
    for means in (Separation.RAIL, Separation.LANE):
        partition = with_means(report, means)
        if partition == current or (means is Separation.LANE and means in working):
            continue
        if not verdicts(report.wiring.graphs, partition)[means].holds:
            continue
        change = _least_change(report, trial, partition) or _least_change(report, trial, partition, means)
        if change is None:
            continue
        also = f", and {_accepting(change)}" if change.separations else ""
        rails = rails_in_words(partition.latency_rails) if partition.latency_rails else ""
        if means is Separation.RAIL:
            text = f"It fits if the PlacementPolicy keeps inference to {rails}{also}."
        else:
            if rails and partition.latency_rails != current.latency_rails:
                also = f" and keeps inference to {rails}{also}"
            text = (
                f"It fits if the PlacementPolicy gives each class a lane{also}. First set the switches to "
                "serve inference first, which Leafwise cannot do or check: see `leafwise lanes`."
            )
        first = set_partition(report, current, partition)
        yield _advice(f"PartitionBy{means}", text + _restarts(report, change), report, trial, change, first)


def _least_change(
    report: Report,
    trial: Trial,
    partition: Partition,
    accepted: Separation | None = None,
    *,
    drops_settings: bool = False,
) -> _Change | None:
    """The fewest workloads to make again, with the services among them accepting `accepted` if they ask for
    more. None if even all of those whose new pods would start are not enough.
    """
    regrant = Regrant(report, partition)
    remade = dict(_candidates(report, trial, regrant, accepted, drops_settings))

    def is_enough(edits: Mapping[str, Edit]) -> bool:
        return bool(regrant.estimate(trial, edits).success())

    if (not remade and partition == report.partition) or not is_enough(remade):
        return None
    remade = {name: edit for name, edit in remade.items() if regrant.rollout(name, edit)}
    for name in list(remade)[:_MOST_SPARED]:
        fewer = {each: edit for each, edit in remade.items() if each != name}
        remade = fewer if is_enough(fewer) else remade
    for name in list(remade)[:_MOST_SPARED]:
        for setting in remade[name].dropped.each():
            less = remade[name]._replace(dropped=remade[name].dropped.without(setting))
            if is_enough(remade | {name: less}) and regrant.rollout(name, less):
                remade[name] = less
    rolled_out = regrant.rolled_out(trial, remade)
    result = rolled_out[0].success() if rolled_out else None
    return _Change(remade, result, rolled_out[1]) if rolled_out and result else None


def _candidates(
    report: Report, trial: Trial, regrant: Regrant, accepted: Separation | None, drops_settings: bool
) -> Iterator[tuple[str, Edit]]:
    """The workloads whose new pods would have another footprint."""
    demand, own = trial.demand, workload_of(trial.demand.ref)
    for name in placed_services(report):
        if not isinstance(demand, Gang) and name != own:
            continue
        service, stated = service_of(report, name), separation_in_use(report.seen[name])
        is_weaker = accepted and _WEAKER(stated or Separation.LANE) < _WEAKER(accepted)
        dropped = regrant.own_settings(service) if drops_settings else NO_SETTINGS
        edit = Edit(accepted if is_weaker else None, dropped)
        uses = {service.use, *(allocation.use for allocation in report.workloads[name].allocations)}
        if uses != {regrant.grant(service, edit).use}:
            yield name, edit
    if isinstance(demand, Gang):
        edit = Edit(dropped=regrant.own_settings(demand) if drops_settings else NO_SETTINGS)
        if regrant.grant(demand, edit).use != regrant.grant(demand, None).use:
            yield own, edit


def _accepting(change: _Change) -> str:
    means = next(iter(change.separations.values()))
    return f"{listed(change.separations)} accept{'s' * (len(change.separations) == 1)} separation {means}"


def _restarts(report: Report, change: _Change) -> str:
    with_pods = [name for name in change.remade if report.workloads[name].pods]
    return f" The pods of {listed(with_pods)} must be made again." if with_pods else ""


def _steps(report: Report, workload: WorkloadReport, edit: Edit) -> Iterator[Remake]:
    """What makes this edit, and then new pods."""
    template_edit = None
    if edit.dropped != NO_SETTINGS:
        commands = drop_commands(workload, edit.dropped)
        if not commands:
            yield anew_by_hand(workload, ", with that change in its manifest")
            return
        harm = rollout_harm(report, workload.name)
        if harm:
            yield Remake(None, harm)
            return
        yield from map(Remake, commands)
        if edit.dropped.config_map:  # A new annotation starts a rollout.
            return
    if edit.separation:
        template_edit = set_separation(workload.name, edit.separation)
        if template_edit is None:
            yield anew_by_hand(
                workload, f", with the annotation {names.SEPARATION_ANNOTATION} for a new separation"
            )
            return
    if template_edit or gated_pods(workload) or workload.allocations:
        yield remake(report, workload, template_edit)


def _advice(kind: str, text: str, report: Report, trial: Trial, change: _Change, first: str = "") -> Advice:
    """Adds the price in rails and evictions, and a command for each workload whose kind has one."""
    demand = trial.demand
    steps = [
        step for name, edit in change.remade.items() for step in _steps(report, report.workloads[name], edit)
    ]
    text += "".join(f" {step.by_hand}" for step in steps if step.by_hand)
    if change.evicted:
        text += f" The new replicas evict {listed(change.evicted)}."
    use = change.result.footprints.get(demand.ref)
    if use and isinstance(demand, Gang):
        accelerators, workload = demand.main.requirements.accelerators, report.workloads[demand.ref]
        narrowed = partition_use(report, workload, use, accelerators, demand.main.size)["narrowed"]
        text += f" This job then {rail_price(narrowed)}" if narrowed else ""
    others = tuple(name for name in change.remade if name != workload_of(demand.ref))
    command = " && ".join(filter(None, (first, *(step.command for step in steps))))
    return Advice(kind, text + evicting(change.result, demand.ref), command or None, others)
