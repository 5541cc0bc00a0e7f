"""Advice for `explain`: a cheaper way to keep the classes apart, where that would start a workload."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.network import TrafficClass
from leafwise.api.partition import Partition, Separation
from leafwise.api.reasons import Reason
from leafwise.controllers.fabric.partition import proposals, verdicts
from leafwise.placement.demands import Gang, SchedulingResult
from leafwise.placement.pending.reasons import listed, rails_in_words
from leafwise.views.edits import restart, set_partition, set_separation
from leafwise.views.outages import rollout_harm
from leafwise.views.partition_use import partition_use, rail_price
from leafwise.views.regrant import Regrant, placed_services, separation_in_use, service_of
from leafwise.views.report import Report, workload_of
from leafwise.views.trials import Advice, Trial, evicting

# Each service that might be spared a restart costs one plan.
_MOST_SERVICES_SPARED = 8
_WEAKER = list(Separation).index


class _Change(NamedTuple):
    """What must happen to pods for the demand to start, and the plan that follows."""

    remade: list[str]
    separations: Mapping[str, Separation]
    result: SchedulingResult


def cheaper_separations(report: Report, trial: Trial) -> Iterator[Advice]:
    """In this order: new pods, a weaker separation that the policy sets up, a new partition, and none."""
    if trial.demand.traffic_class is TrafficClass.LIGHT or not placed_services(report):
        return
    partition = report.cache.rules.spec.partition
    working = [means for means, each in verdicts(report.wiring.graphs, partition).items() if each.holds]
    found = list(_within_policy(report, trial, partition, working))
    if not found and isinstance(trial.demand, Gang):
        found += _new_partitions(report, trial, partition, working)
    pending = report.plan.pending.get(trial.demand.ref)
    if not found and pending and pending.reason is Reason.ISOLATION_CONFLICT:
        found += _weaker(report, trial, partition, Separation.NONE)
    yield from found


def _within_policy(
    report: Report, trial: Trial, partition: Partition, working: list[Separation]
) -> Iterator[Advice]:
    change = _least_change(report, trial, partition, None) if working else None
    if change and change.remade:
        text = f"It fits once the pods of {listed(change.remade)} are made again, to get the partition."
        yield _advice("RestartPods", text, report, trial, change)
        return
    offers = (advice for means in working for advice in _weaker(report, trial, partition, means))
    yield from filter(None, [next(offers, None)])


def _weaker(report: Report, trial: Trial, partition: Partition, means: Separation) -> Iterator[Advice]:
    change = _least_change(report, trial, partition, means)
    if change and change.separations:
        text = f"It fits if {_accepting(change)}."
        if means is Separation.NONE:
            text += " Nothing then shields that service from bulk traffic."
        yield _advice("WeakerSeparation", text + _restarts(report, change), report, trial, change)


def _new_partitions(
    report: Report, trial: Trial, current: Partition, working: list[Separation]
) -> Iterator[Advice]:
    for means, (proposed, verdict) in proposals(report.wiring.graphs).items():
        if means in working or not verdict.holds:
            continue
        # What does not work goes, or the policy would go on saying so.
        rails = current.latency_rails if Separation.RAIL in working else proposed.latency_rails
        partition = Partition(
            latency_rails=rails, lanes=current.lanes if Separation.LANE in working else proposed.lanes
        )
        change = _least_change(report, trial, partition, None) or _least_change(
            report, trial, partition, means
        )
        if change is None:
            continue
        also = f", and {_accepting(change)}" if change.separations else ""
        if means is Separation.RAIL:
            text = f"It fits if the PlacementPolicy keeps inference to {rails_in_words(rails)}{also}."
        else:
            text = (
                f"It fits if the PlacementPolicy gives each class a lane{also}. First set the switches to "
                "serve inference first, which Leafwise cannot do or check: see `leafwise lanes`."
            )
        first = set_partition(report, current, partition)
        yield _advice(f"PartitionBy{means}", text + _restarts(report, change), report, trial, change, first)


def _least_change(
    report: Report, trial: Trial, partition: Partition, accepted: Separation | None
) -> _Change | None:
    """The fewest workloads to make again, with the services among them accepting `accepted` if they ask for
    more. None if even all of them are not enough.
    """
    regrant, own = Regrant(report, partition), workload_of(trial.demand.ref)
    separations, remade = {}, []
    for name in (
        placed_services(report) if isinstance(trial.demand, Gang) else {own} & {*placed_services(report)}
    ):
        service, stated = service_of(report, name), separation_in_use(report.seen[name])
        if accepted and _WEAKER(stated or Separation.LANE) < _WEAKER(accepted):
            separations[name] = accepted
        uses = {service.use, *(allocation.use for allocation in report.workloads[name].allocations)}
        if uses != {regrant.grant(service, separations.get(name)).use}:
            remade.append(name)
    is_gated_gang = isinstance(trial.demand, Gang) and report.workloads[own].pods
    if is_gated_gang and regrant.grant(trial.demand).use != trial.demand.use:
        remade.append(own)
    if not remade and partition == report.cache.rules.spec.partition:
        return None
    result = regrant.trial(trial, remade, separations).success()
    if result is None:
        return None
    for name in remade[:_MOST_SERVICES_SPARED]:
        fewer = [each for each in remade if each != name]
        without = regrant.trial(trial, fewer, separations).success()
        if without:
            remade, result = fewer, without
    return _Change(remade, {name: separations[name] for name in remade if name in separations}, result)


def _accepting(change: _Change) -> str:
    means = next(iter(change.separations.values()))
    return f"{listed(change.separations)} accept{'s' * (len(change.separations) == 1)} separation {means}"


def _restarts(report: Report, change: _Change) -> str:
    with_pods = [name for name in change.remade if report.workloads[name].pods]
    return f" The pods of {listed(with_pods)} must be made again." if with_pods else ""


def _advice(kind: str, text: str, report: Report, trial: Trial, change: _Change, first: str = "") -> Advice:
    """Adds the price in rails, and a command for each workload whose kind has a rollout."""
    demand, commands, by_hand = trial.demand, [first], []
    for name in change.remade:
        harm = rollout_harm(report, name)
        if harm:
            text += f" {harm} Then ask again for its command."
            continue
        if name in change.separations:
            command = set_separation(name, change.separations[name])
        elif report.workloads[name].pods:
            command = restart(name, report.now)
        else:
            continue
        commands.append(command or "")
        by_hand += [name] * (command is None)
    if by_hand:
        annotated = f", with the annotation {names.SEPARATION_ANNOTATION} for a new separation"
        annotated *= any(name in change.separations for name in by_hand)
        serving = [name for name in by_hand if report.workloads[name].allocations]
        if serving:
            text += f" Replace the pods of {listed(serving)} yourself{annotated}. Let each go only once"
            text += " another is ready in its place."
        waiting = [name for name in by_hand if name not in serving]
        if waiting:
            text += f" Delete {listed(waiting)} and apply it again yourself{annotated}."
    use = change.result.footprints.get(demand.ref)
    if use and isinstance(demand, Gang):
        accelerators, workload = demand.main.requirements.accelerators, report.workloads[demand.ref]
        narrowed = partition_use(report, workload, use, accelerators, demand.main.size)["narrowed"]
        text += f" This job then {rail_price(narrowed)}" if narrowed else ""
    others = tuple(name for name in change.remade if name != workload_of(demand.ref))
    command = " && ".join(filter(None, commands))
    return Advice(kind, text + evicting(change.result, demand.ref), command or None, others)
