"""Advice for `explain`: the smallest changes that would start a pending workload.

A change is offered only if the planner starts the workload when given that change and the rest of the queue.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.network import TrafficClass
from leafwise.api.reasons import Reason
from leafwise.api.training import Level
from leafwise.placement.demands import Gang, Service
from leafwise.placement.pending.reasons import counted, listed
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.records.objects import timestamp
from leafwise.views.edits import edit, resize, resubmission
from leafwise.views.move_advice import moving_replicas
from leafwise.views.report import Report, WorkloadReport
from leafwise.views.separation_advice import cheaper_separations
from leafwise.views.team_advice import larger_share
from leafwise.views.text import duration
from leafwise.views.trials import Advice, Trial, evicting, must_end_first, passing_allocations
from leafwise.workload.templates import grace_seconds

_MOST_SERVICES_TRIED = 8


def advise(report: Report, workload: WorkloadReport) -> list[Advice]:
    """Every change found that would start the workload. Empty if it already has nominated nodes."""
    if workload.demand is None or workload.demand.ref in report.plan.nominations:
        return []
    trial, found = Trial.of(report, workload.demand), list[Advice]()
    if trial.success():
        return []  # It waits for something that the planner has no say in.
    if isinstance(workload.demand, Gang):
        found += _fewer_workers(report, trial, workload, workload.demand)
        found += _other_settings(report, trial, workload, workload.demand)
    found += _ends(report, workload.demand)
    found += moving_replicas(report, trial)
    return [
        *found,
        *_smaller_reservation(trial),
        *cheaper_separations(report, trial),
        *_policies(trial),
        *_quotas(trial),
        *larger_share(report, trial),
        *_repairs(report, trial),
    ]


def _fewer_workers(report: Report, trial: Trial, workload: WorkloadReport, gang: Gang) -> Iterator[Advice]:
    main, step = gang.main, max(gang.segment_size, gang.main.segment)

    # The pods that exist have been charged already.
    charged = 0 if workload.job else sum(pod.active for pod in workload.pods)

    def sized(workers: int) -> Trial:
        pod_sets = tuple(pods._replace(size=workers) if pods is main else pods for pods in gang.pod_sets)
        # The charges of unlike pods cannot be scaled, so they are left whole, which errs on the safe side.
        share = max(workers - charged, 0) / max(main.size - charged, 1) if len(gang.pod_sets) == 1 else 1
        charges = tuple((item, round(amount * share)) for item, amount in gang.charges)
        return trial.asking(replace(gang, pod_sets=pod_sets, charges=charges, nominated=()))

    sizes = range(step, main.size, step)
    too_large = bisect_left(sizes, True, key=lambda workers: not sized(workers).success())
    if not too_large:
        return
    workers = sizes[too_large - 1]
    result = sized(workers).success()
    if result:
        text = f"{counted(workers, 'worker')} fit{'s' * (workers == 1)} now, of the {main.size} it asks for."
        yield Advice("FewerWorkers", text + evicting(result, gang.ref), resize(report, workload, workers))


def _other_settings(report: Report, trial: Trial, workload: WorkloadReport, gang: Gang) -> Iterator[Advice]:
    def offer(change: str, how: str, spec: Json, **changes: Any) -> list[Advice]:
        result = trial.asking(replace(gang, **changes)).success()
        if not result:
            return []
        nodes = result.starts.get(gang.ref) or result.nominations[gang.ref]
        groups = counted(len(report.wiring.count_by_group(nodes, gang.use)), "leaf group")
        text = f"It fits now, in {groups}, {how}.{evicting(result, gang.ref)}"
        if spec and not workload.job:
            text += f" {resubmission(workload)}"
        return [Advice(change, text, edit(workload.name, spec) if spec else None)]

    def setting(field: str, annotation: str, value: str = "") -> str:
        if workload.job:
            return f"spec.{field} {value}".strip()
        return f"the annotation {annotation}" + f': "{value}"' * bool(value)

    required = setting("topology.required", names.REQUIRED_ANNOTATION)
    segments = setting("topology.segmentSize", names.SEGMENT_ANNOTATION)
    if gang.segment_level is not Level.LEAF and not workload.job:
        segments += f" and {names.SEGMENT_LEVEL_ANNOTATION}"
    whole: Json = {"segment_size": 1, "segment_level": Level.LEAF}
    no_segments = {"segmentSize": None, "segmentLevel": None}
    loosenings: list[tuple[bool, str, Json, Json]] = [
        (
            gang.required is Level.LEAF,
            f"with {setting('topology.required', names.REQUIRED_ANNOTATION, 'Spine')}",
            {"required": "Spine"},
            {"required": Level.SPINE},
        ),
        (bool(gang.required), f"without {required}", {"required": None}, {"required": None}),
        (gang.segment_size > 1, f"without {segments}", no_segments, whole),
        (
            bool(gang.required) and gang.segment_size > 1,
            f"without {required} and {segments}",
            {"required": None, **no_segments},
            {"required": None, **whole},
        ),
    ]
    tried = (
        offer("LooserTopology", how, {"topology": spec}, **to) for has, how, spec, to in loosenings if has
    )
    yield from next(filter(None, tried), ())
    if not gang.preemptible and gang.traffic_class is not TrafficClass.LATENCY:
        how = f"with {setting('preemptible', names.PREEMPTIBLE_ANNOTATION, 'true')}"
        how += ". It then borrows reserved or held room, and is evicted when that is needed"
        yield from offer("Preemptible", how, {"preemptible": True}, preemptible=True)
    if workload.job and (limit := _backfill_seconds(report, workload)):
        grace = grace_seconds(workload.job.spec["template"])
        how = f"with spec.maxRuntimeSeconds {limit}, as it then ends before the first in line starts"
        yield from offer("RuntimeLimit", how, {"maxRuntimeSeconds": limit}, longest_run=limit + grace)
    rivals = [each.priority for each in (*report.inputs.gangs, *(r.gang for r in report.inputs.running))]
    for above in sorted({each for each in rivals if each >= gang.priority})[:4]:
        if found := offer("HigherPriority", f"with a priority above {above}", {}, priority=above + 1):
            yield from found
            break


def _backfill_seconds(report: Report, workload: WorkloadReport) -> int:
    """A runtime limit that would let the job backfill held nodes, or 0. It is in whole minutes, with two or
    more to spare for reading the advice.
    """
    first = next((pending for pending in report.plan.pending.values() if pending.position == 1), None)
    if not (
        workload.pending and workload.pending.reason is Reason.NODES_HELD and first and first.estimated_start
    ):
        return 0
    return max(int((first.estimated_start - report.now) // 60) - 3, 0) * 60


def _ends(report: Report, demand: Gang | Service) -> Iterator[Advice]:
    workloads = must_end_first(report, demand)
    if not workloads:
        return
    allocations = passing_allocations(report)
    text = f"It fits when {listed(workloads, 4)} end{'s' * (len(workloads) == 1)}"
    if ahead := [workload for workload in workloads if workload not in allocations]:
        which = listed(ahead) if ahead != workloads else "they" if len(workloads) > 1 else "that job"
        text += f"; {which} must start first"
    else:
        last = max(allocation.ends_at for workload in workloads for allocation in allocations[workload])
        if last < math.inf:
            text += f", in {duration(last - report.now)} at the latest ({timestamp(last)})"
    yield Advice("WaitForEnd", f"{text}.", workloads=tuple(workloads))


def _smaller_reservation(trial: Trial) -> Iterator[Advice]:
    others = [each for each in trial.inputs.services if each.reserved and each.ref != trial.demand.ref]
    for service in sorted(others, key=lambda each: -each.reserved)[:_MOST_SERVICES_TRIED]:

        def fails(reserved: int, service: Service = service) -> bool:
            return not trial.asking(replace(service, reserved=reserved, peak=None)).success()

        if not fails(0):
            most = bisect_left(range(service.reserved), True, key=fails) - 1
            text = f"It fits now if {service.ref} reserves room for {most} replicas, not {service.reserved}."
            text += " That service may then have to wait for room when it grows, so ask its owner first."
            yield Advice("LessReserved", text, edit(service.ref, {"reservedReplicas": most}), (service.ref,))
            return


def _policies(trial: Trial) -> Iterator[Advice]:
    policy, limit = trial.policy, trial.policy.max_serving_groups
    is_unwired = trial.snapshot.wiring.lacks(trial.demand.use)
    effect = (
        "it runs without a Fabric, and is not isolated" if is_unwired else "training and serving share leaves"
    )
    options: list[tuple[str, str, Json]] = [
        (
            "OpenLeaves",
            f"opens the closed leaves ({listed(sorted(policy.closed_leaves))})",
            {"closed_leaves": frozenset()},
        ),
        ("MoreServingGroups", f"raises latency.maxLeafGroups from {limit}", {"max_serving_groups": None}),
        ("Preemption", "sets preemption to LowerPriority", {"preempts": True}),
        (
            "ShareLeaves",
            f"sets isolation to Preferred, so that {effect}",
            {"may_share": True},
        ),
    ]
    for change, what, fields in options:
        changed = replace(policy, **fields)
        if changed != policy and (result := replace(trial, policy=changed).success()):
            yield Advice(
                change, f"It fits now if the PlacementPolicy {what}.{evicting(result, trial.demand.ref)}"
            )


def _quotas(trial: Trial) -> Iterator[Advice]:
    charges, left = trial.demand.charges if isinstance(trial.demand, Gang) else (), trial.inputs.quota_left
    short = {item: amount for item, amount in charges if amount > left.get(item, 0)}
    if short and replace(trial, inputs=replace(trial.inputs, quota_left={**left, **short})).success():
        raises = (
            f"{amount - left.get(item, 0)}{'m' * item.resource.endswith('cpu')} more of {item.resource} "
            f"in ResourceQuota {item.quota}"
            for item, amount in short.items()
        )
        yield Advice("MoreQuota", f"It fits now with {' and '.join(raises)}.")


def _repairs(report: Report, trial: Trial) -> Iterator[Advice]:
    states = [state for cell in report.snapshot.cells.values() for state in cell.nodes.values()]
    out = sorted(s.node.name for s in states if s.node.cordoned or not s.node.ready or s.node.avoided)
    if not out:
        return
    cluster_state = ClusterState(report.wiring, (state.node for state in states))
    for name, labels in report.snapshot.namespaces.items():
        cluster_state.set_namespace(name, labels)
    for state in states:
        cluster_state.set_allocations(state.node.name, state.allocations)
    for node in map(cluster_state.nodes.__getitem__, out):
        taints = tuple(each for each in node.taints if not each.key.startswith("node.kubernetes.io/"))
        cluster_state.set_node(replace(node, cordoned=False, ready=True, avoided="", taints=taints))
    if result := replace(trial, snapshot=cluster_state.snapshot()).success():
        used = {*result.starts.get(trial.demand.ref, ()), *result.nominations.get(trial.demand.ref, ())}
        # If it uses none of them, other workloads would move there and free capacity for it.
        back = [name for name in out if name in used] or out
        text = f"It fits when the nodes that are cordoned, not ready or degraded are back ({listed(back)})."
        yield Advice("NodesBack", text)
