"""A TrainingJob in the planner's terms."""

from collections.abc import Mapping
from itertools import chain

from leafwise.api.network import TrafficClass
from leafwise.api.placement import GangState
from leafwise.api.training import Level
from leafwise.controllers.context import Context
from leafwise.controllers.placements import ADMITTED, Placement
from leafwise.controllers.predictions import Sender
from leafwise.controllers.previews import Preview
from leafwise.controllers.training.view import JobView
from leafwise.placement.demands import Gang, PodSet, Running, classify
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.snapshot.allocations import NON_PREEMPTIBLE, PREEMPTIBLE, Allocation
from leafwise.placement.snapshot.wiring import NetworkUse


def waiting_gang(context: Context, view: JobView, preview: Preview, requirements: PodRequirements) -> Gang:
    spec, rules, namespace = view.spec, context.ledger.rules, view.job.namespace
    pod_sets = (PodSet(spec.workers, requirements),)
    traffic_class = classify(
        pod_sets,
        says_bulk=spec.traffic.traffic_class == "Bulk",
        uses_claims=bool(preview.spec.get("resourceClaims")),
        threshold=rules.spec.bulk_accelerators,
    )
    kept = view.placement.spec.nodes if view.placement else ()
    return Gang(
        ref=view.ref,
        traffic_class=traffic_class,
        use=rules.use(namespace, traffic_class, NetworkUse.of(spec.network, traffic_class)),
        priority=preview.priority,
        created=view.job.created,
        pod_sets=pod_sets,
        required=spec.topology.required,
        segment_size=spec.topology.segment_size or 1,
        segment_level=Level(spec.topology.segment_level or Level.LEAF),
        preemptible=spec.preemptible,
        may_preempt=preview.may_preempt,
        waiting_since=view.waiting_since,
        longest_run=view.longest_run,
        nominated=kept if len(kept) == spec.workers else (),
        ready=view.state is not GangState.ABORTING and not view.lingering,
        charges=context.limits.charges(namespace, preview.spec, spec.workers),
    )


def reserved_claims(
    view: JobView, placement: Placement, shapes: Mapping[int, PodRequirements]
) -> dict[int, Allocation]:
    """The claims of these ranks on the nodes that the Placement gives them."""
    traffic_class, use = _class_and_use(placement)
    kind = PREEMPTIBLE if view.spec.preemptible else NON_PREEMPTIBLE
    ends_at = placement.since + view.longest_run
    nodes = placement.spec.nodes
    return {
        rank: Allocation(nodes[rank], requirements, view.ref, kind, traffic_class, use, ends_at)
        for rank, requirements in shapes.items()
        if rank < len(nodes)
    }


def running_gang(context: Context, view: JobView, placement: Placement) -> Running | None:
    pods = [pod for pod in view.pods if pod.active]
    allocations = tuple(filter(None, map(context.ledger.allocation_of, pods)))
    if not allocations:
        return None
    traffic_class, use = _class_and_use(placement)
    gang = Gang(
        ref=view.ref,
        traffic_class=traffic_class,
        use=use,
        priority=pods[0].priority,
        created=view.job.created,
        pod_sets=(PodSet(view.spec.workers, pods[0].requirements),),
        preemptible=view.spec.preemptible,
    )
    budgets = context.limits.budgets_over(view.job.namespace, pods)
    return Running(gang=gang, allocations=allocations, started=placement.since, budgets=budgets)


def sender_of(context: Context, view: JobView) -> Sender | None:
    """It counts from its admission, so that the next gang in a burst already avoids its uplinks."""
    if view.placement is None or view.state not in ADMITTED:
        return None
    allocations = chain(
        context.ledger.cluster_state.allocations(view.job.uid), map(context.ledger.allocation_of, view.pods)
    )
    allocation = next(filter(None, allocations), None)
    return Sender(allocation, view.placement.spec.nodes, view.spec.traffic) if allocation else None


def _class_and_use(placement: Placement) -> tuple[TrafficClass, NetworkUse]:
    traffic_class = placement.spec.traffic_class
    return traffic_class, NetworkUse.of(placement.spec.network, traffic_class)
