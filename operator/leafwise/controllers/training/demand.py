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
from leafwise.placement.claims import BORROWED, FIRM, Claim
from leafwise.placement.demands import Gang, PodSet, Running, classify
from leafwise.placement.fit import Shape
from leafwise.placement.wiring import NetworkUse


def waiting_gang(context: Context, view: JobView, preview: Preview, shape: Shape) -> Gang:
    spec, rules, namespace = view.spec, context.ledger.rules, view.job.namespace
    pod_sets = (PodSet(spec.workers, shape),)
    traffic_class = classify(
        pod_sets,
        says_bulk=spec.traffic.traffic_class == "Bulk",
        uses_claims=bool(preview.spec.get("resourceClaims")),
        threshold=rules.spec.bulk_accelerators,
    )
    kept = view.placement.spec.nodes if view.placement else ()
    return Gang(
        work=view.work,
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
        kept=kept if len(kept) == spec.workers else (),
        ready=view.state is not GangState.ABORTING and not view.lingering,
        charges=context.limits.charges(namespace, preview.spec, spec.workers),
    )


def reserved_claims(view: JobView, placement: Placement, shapes: Mapping[int, Shape]) -> dict[int, Claim]:
    """The claims of these ranks on the nodes that the Placement gives them."""
    traffic_class, use = _class_and_use(placement)
    tenure = BORROWED if view.spec.preemptible else FIRM
    ends_at = placement.since + view.longest_run
    nodes = placement.spec.nodes
    return {
        rank: Claim(nodes[rank], shape, view.work, tenure, traffic_class, use, ends_at)
        for rank, shape in shapes.items()
        if rank < len(nodes)
    }


def running_gang(context: Context, view: JobView, placement: Placement) -> Running | None:
    pods = [pod for pod in view.pods if pod.active]
    claims = tuple(filter(None, map(context.ledger.claim_of, pods)))
    if not claims:
        return None
    traffic_class, use = _class_and_use(placement)
    gang = Gang(
        work=view.work,
        traffic_class=traffic_class,
        use=use,
        priority=pods[0].priority,
        created=view.job.created,
        pod_sets=(PodSet(view.spec.workers, pods[0].shape),),
        preemptible=view.spec.preemptible,
    )
    budgets = context.limits.budgets_over(view.job.namespace, pods)
    return Running(gang=gang, claims=claims, started=placement.since, budgets=budgets)


def sender_of(context: Context, view: JobView) -> Sender | None:
    """It counts from its admission, so that the next gang in a burst already avoids its uplinks."""
    if view.placement is None or view.state not in ADMITTED:
        return None
    claims = chain(context.ledger.snapshot.claims(view.job.uid), map(context.ledger.claim_of, view.pods))
    claim = next(filter(None, claims), None)
    return Sender(claim, view.placement.spec.nodes, view.spec.traffic) if claim else None


def _class_and_use(placement: Placement) -> tuple[TrafficClass, NetworkUse]:
    traffic_class = placement.spec.traffic_class
    return traffic_class, NetworkUse.of(placement.spec.network, traffic_class)
