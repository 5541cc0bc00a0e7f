"""Advice for `explain`: letting Leafwise move replicas, where that would start a gang."""

from collections.abc import Iterator
from dataclasses import replace

from leafwise.fabric.hostlist import compress
from leafwise.placement.demands import Gang
from leafwise.placement.inputs import Movable, Replica
from leafwise.placement.pending.reasons import counted, listed
from leafwise.records.moves import MOVABLE_KINDS
from leafwise.views.edits import edit_policy
from leafwise.views.report import Report
from leafwise.views.trials import Advice, Trial


def moving_replicas(report: Report, trial: Trial) -> Iterator[Advice]:
    """It runs the planner with consolidation on. A person who deleted the pods would take them down."""
    if report.policy.moves_replicas or not isinstance(trial.demand, Gang):
        return
    inputs = replace(trial.inputs, movable=list(_movable(report)))
    policy = replace(trial.policy, moves_replicas=True)
    moves = replace(trial, inputs=inputs, policy=policy).plan().moves
    if not moves or moves[0].for_ref != trial.demand.ref:
        return
    owners, moved = sorted({move.ref for move in moves}), {(move.ref, move.replica) for move in moves}
    hosts = {
        pod.node for owner in owners for pod in report.workloads[owner].pods if (owner, pod.name) in moved
    }
    text = (
        f"Moving {counted(len(moves), 'replica')} of {listed(owners)} off {compress(hosts)} makes room. "
        "Leafwise does that if the PlacementPolicy sets consolidation to Replicas, which holds for the whole "
        "cluster. Each replica goes only once its replacement is ready."
    )
    yield Advice("MoveReplicas", text, edit_policy(report, {"consolidation": "Replicas"}), tuple(owners))


def _movable(report: Report) -> Iterator[Movable]:
    """The services whose next pod is known without consolidation's own look-ups."""
    met = report.cache.limits.budgets_met()
    for service in report.inputs.services:
        workload = report.workloads.get(service.ref)
        if workload is None or workload.kind not in MOVABLE_KINDS or not workload.is_ours:
            continue
        pods = [pod for pod in workload.pods if pod.active]
        budgets = {name for name, _ in report.cache.limits.budgets_over(workload.namespace, pods)}
        if budgets <= met and all(pod.ready for pod in pods):
            allocations = ((pod.name, report.cache.allocation_of(pod)) for pod in pods)
            replicas = (
                Replica(name, each) for name, each in allocations if each and each.node in service.running
            )
            yield Movable(service, tuple(replicas))
