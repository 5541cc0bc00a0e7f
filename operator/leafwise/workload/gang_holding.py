"""What an admitted gang holds: the nodes that its pods are not on yet, or are coming back to."""

import math
from collections import Counter
from dataclasses import replace

from leafwise.api.network import TrafficClass
from leafwise.api.placement import GangState
from leafwise.placement.demands import Gang, PodSet, Running
from leafwise.placement.fit.devices import Claims
from leafwise.placement.fit.gpus import counts_as
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.snapshot.allocations import NON_PREEMPTIBLE, PREEMPTIBLE, Allocation
from leafwise.records.placements import STARTING
from leafwise.workload.demand import Demand, Sender
from leafwise.workload.ending import ending_since
from leafwise.workload.gang_spec import GangSpec
from leafwise.workload.nvlink import may_use_nvlink
from leafwise.workload.observation import Memory, Observation
from leafwise.workload.ranks import Rank

_SLOW_START_SECONDS = 3


def with_timers(memory: Memory, seen: Observation) -> Memory:
    """The memory, with a timer started for whatever has gone missing or has finished."""
    now = seen.now
    # An owner may make no new pod until the old ones are gone, so no timer runs while any is terminating.
    leaving = (pod.stuck_at for pod in seen.workload.pods if pod.terminating and pod.node and not pod.ended)
    gone_at = max(leaving, default=0)

    def since(before: float) -> float:
        return gone_at if now < gone_at else min(before, now)

    missing_since = {}
    if seen.state is GangState.BOUND:
        # The timer of a later stage runs only once the pods before it are ready, or have ended.
        starting = any(not pod.ready for pod in seen.placed)

        def is_due(rank: Rank) -> bool:
            return not (bool(seen.placed) if rank.pod_set.awaits_completion else rank.later and starting)

        missing_since = {
            rank.number: since(memory.missing_since.get(rank.number, now)) if is_due(rank) else now
            for rank in seen.needed
            if rank.recorded and not (rank.filled and seen.placed)
        }
    return replace(
        memory,
        missing_since=missing_since,
        empty_since=math.inf if seen.active else since(memory.empty_since),
        finishing_since=ending_since(seen, memory.finishing_since),
    )


def reserve_ranks(demand: Demand, seen: Observation, spec: GangSpec, memory: Memory) -> None:
    """A starting gang holds the node of each rank until its pod is ungated. In a running one, a rank without
    a pod keeps its node for a while."""
    assert seen.placement is not None
    patience = seen.cluster.settings.gang_deadline
    if seen.state in STARTING:
        placed = {pod.uid for pod in seen.placed}
        ranks = [rank for rank in seen.needed if rank.recorded and not (rank.pod and rank.pod.uid in placed)]
    else:
        timers = memory.missing_since if seen.workload.wants_pods else {}
        held = {rank: since for rank, since in timers.items() if seen.now < since + patience}
        ranks = [rank for rank in seen.needed if rank.number in held]
        demand.wake(min(held.values(), default=math.inf) + patience)
    priority = max((pod.priority for pod in seen.active), default=0)
    if ranks:
        nodes = [rank.recorded for rank in ranks]
        gang = spec.gang(ranks)
        allocations = gang.allocations(nodes, ends_at=seen.placement.since + seen.longest_run)
        demand.reserved = {rank.number: each for rank, each in zip(ranks, allocations, strict=True)}
        priority = gang.priority
    if seen.state in STARTING:
        _offer_as_victim(demand, seen, priority)
    if seen.state is GangState.RESERVED:
        demand.unbilled = spec.charges(seen.needed)
    else:
        coming = [rank for rank in ranks if not rank.pod and (rank.later or seen.state in STARTING)]
        demand.unbilled = spec.charges(coming, ranks)


def _offer_as_victim(demand: Demand, seen: Observation, priority: int) -> None:
    """A gang that is slow to start can be evicted like a running one, with the nodes that it holds.

    The planner must then hear of each pod at once, so that is not done for a gang that nothing could evict.
    """
    assert seen.placement is not None
    policy, since = seen.cluster.rules.policy, seen.placement.since
    if not (seen.workload.options.preemptible or policy.preempts or policy.teams):
        return
    if seen.now < since + _SLOW_START_SECONDS:
        demand.wake(since + _SLOW_START_SECONDS)
        return
    allocations = (*seen.allocations, *demand.reserved.values())
    # One with no pod has nothing to lose, so it counts as the youngest.
    started = since if seen.placed else since + seen.cluster.settings.gang_deadline
    demand.running = _as_running(seen, allocations, priority, started) if allocations else None


def reserve_blindly(demand: Demand, seen: Observation) -> None:
    """Holds the recorded nodes of a gang that cannot be ranked, so that an error gives nothing away. With no
    pod to go by, each takes all the accelerators of its node."""
    assert seen.placement is not None
    occupied = Counter(allocation.node for allocation in seen.allocations)
    example = max(
        (pod.requirements for pod in seen.workload.pods), key=lambda r: r.accelerators, default=None
    )
    reserved = {}
    for rank, node in enumerate(seen.placement.spec.nodes):
        occupied[node] -= 1
        if node and occupied[node] < 0:
            reserved[rank] = _allocation(seen, node, example or _whole_node(seen, node))
    demand.reserved = reserved


def running_gang(seen: Observation) -> Running | None:
    """A bound gang as it was admitted, so that no later edit of its pods can make it hard to evict."""
    allocations = tuple(seen.allocations)
    if not (allocations and seen.placement and seen.state is GangState.BOUND):
        return None
    return _as_running(seen, allocations, max(pod.priority for pod in seen.active), seen.placement.since)


def _as_running(
    seen: Observation, allocations: tuple[Allocation, ...], priority: int, started: float
) -> Running:
    assert seen.placement is not None
    traffic_class, use = seen.recorded_class
    sizes = Counter(allocation.requirements for allocation in allocations)
    gang = Gang(
        ref=seen.ref,
        traffic_class=traffic_class,
        use=use,
        priority=priority,
        created=seen.workload.created,
        pod_sets=tuple(PodSet(size, requirements) for requirements, size in sizes.items()),
        preemptible=any(allocation.kind == PREEMPTIBLE for allocation in allocations),
        overtook=seen.placement.spec.overtook or "",
    )
    budgets = seen.cluster.limits.budgets_over(seen.ref.namespace, seen.placed)
    return Running(gang=gang, allocations=allocations, started=started, budgets=budgets)


def sender_of(seen: Observation, demand: Demand) -> Sender | None:
    """A gang counts from its admission, so that the next in a burst already avoids its uplinks."""
    assert seen.placement is not None
    spec, traffic = seen.placement.spec, seen.workload.options.traffic
    if spec.traffic_class is not TrafficClass.BULK and traffic.bytes_per_step is None:
        return None
    allocations = (*demand.reserved.values(), *seen.allocations)
    workers = [each for each in allocations if each.traffic_class is spec.traffic_class]
    if not workers:
        return None
    nodes = {each.node for each in workers}
    # It is cut down to what the model reads, so that it stays equal while the pods are bound.
    accelerators = PodRequirements((), workers[0].requirements.accelerators)
    example = Allocation("", accelerators, seen.ref, traffic_class=spec.traffic_class, use=workers[0].use)
    ring = tuple(node for node in seen.ring_nodes if node in nodes)
    return Sender(example, ring, traffic, may_use_nvlink(seen.workload))


def _allocation(seen: Observation, node: str, requirements: PodRequirements) -> Allocation:
    assert seen.placement is not None
    kind = PREEMPTIBLE if seen.workload.options.preemptible else NON_PREEMPTIBLE
    traffic_class, use = seen.recorded_class
    ends_at = seen.placement.since + seen.longest_run
    return Allocation(node, requirements, seen.ref, kind, traffic_class, use, ends_at)


def _whole_node(seen: Observation, name: str) -> PodRequirements:
    node = seen.cluster.state.nodes.get(name)
    allocatable = node.allocatable if node else {}
    accelerators = seen.cluster.settings.accelerators
    requests = sorted(each for each in allocatable.items() if counts_as(each[0], accelerators))
    # Claims that are not counted keep every counted one off the node.
    claims = Claims(is_exclusive=True) if node and node.devices else None
    return PodRequirements(tuple(requests), node.accelerators if node else 0, claims=claims)
