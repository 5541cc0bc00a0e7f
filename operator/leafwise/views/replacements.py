"""For `plan`: the running workloads whose next pods could not start under another partition."""

from collections.abc import Iterator
from dataclasses import replace

from leafwise.api.network import TrafficClass
from leafwise.placement.demands import Running
from leafwise.views.regrant import Regrant, placed_services
from leafwise.views.report import Report
from leafwise.views.rollout import tolerant
from leafwise.views.trials import Trial


def stranded(before: Report, after: Report) -> Iterator[str]:
    """Those whose pods could be replaced before, and can no longer."""
    if before.partition == after.partition:
        return
    old, new = Regrant(before, before.partition), Regrant(after, after.partition)
    for name in placed_services(before):
        if name in after.seen and not new.rollout(name) and old.rollout(name):
            yield name
    earlier = {each.gang.ref: each for each in before.inputs.running}
    for running in after.inputs.running:
        was = earlier.get(running.gang.ref)
        if was is None or was.gang.traffic_class is TrafficClass.LIGHT or was.gang.ref not in before.seen:
            continue
        is_affected = any(each.use.is_partitioned for each in was.allocations)
        if is_affected and not _comes_back(after, new, running) and _comes_back(before, old, was):
            yield running.gang.ref


def _comes_back(report: Report, regrant: Regrant, running: Running) -> bool:
    """Whether new pods would start, with the nodes of its own free and nobody ahead of it."""
    pod_sets = tuple(
        each._replace(requirements=tolerant(each.requirements)) for each in running.gang.pod_sets
    )
    gang = replace(running.gang, pod_sets=pod_sets, nominated=(), ready=True, charges=(), may_preempt=False)
    is_new_attempt = report.seen[gang.ref].workload.makes_pods
    granted = regrant.grant(gang, is_new_attempt=is_new_attempt)
    gang = replace(gang, use=granted.use, every_rail=granted.every_rail)
    trial = Trial.of(report, gang).after({gang.ref}, running.allocations)
    return bool(replace(trial, inputs=replace(trial.inputs, gangs=[gang])).success())
