"""Checks each plan against the promises, from the wiring and the pods alone, with sets of names and sums."""

from collections import Counter
from collections.abc import Iterable, Sequence

from leafwise.api.training import Level
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang
from leafwise.placement.snapshot.allocations import (
    NOMINATED,
    NON_PREEMPTIBLE,
    SERVICE,
    TERMINATING,
    Allocation,
    Removal,
)
from leafwise.placement.snapshot.wiring import NetworkUse
from tests.placement.builders import BULK, GPU, LATENCY, LIGHT
from tests.placement.world import World

GPUS = 8
OTHER = {BULK: LATENCY, LATENCY: BULK}


def audit(world: World, cycle: CycleState) -> None:
    plan = cycle.result
    present = pods_of(world)
    new = [
        allocation
        for ref, nodes in plan.starts.items()
        for allocation in _as_granted(world, cycle, ref).allocations(nodes)
    ]
    _check_starts(world, _once_displaced(cycle, present), new)
    _check_gangs(world, cycle)
    if cycle.explain:
        _check_reasons(cycle)
    _check_evictions(world, cycle)
    _check_rails(world, cycle)
    _check_reserved_room(world, cycle, present, new)
    assert not plan.starts.keys() & plan.nominations.keys()


def audit_moves(world: World, cycle: CycleState) -> None:
    """Each move goes to room that is free and isolated, keeps its service's spread, and has its gain."""
    present, new = pods_of(world), []
    for move in cycle.result.moves:
        demand = _demand(world, move.ref)
        if move.replica:
            old = demand.allocations([move.replica.partition("/")[0]])
        else:
            assert demand.preemptible and world.policy.moves_jobs, f"{move.ref} is moved without leave"
            old = world.jobs[move.ref].allocations()
            present = [pod for pod in present if pod not in old]
        new += demand.allocations(move.nodes)
        leaves = {leaf for pod in old for leaf in _leaves(world, pod.node, pod.use)}
        gains = {
            "EmptiesClosedLeaf": leaves & world.policy.closed_leaves,
            "EndsSharing": leaves & _fenced(world, present, demand.traffic_class, old[-1].use),
            "StartsGang": move.for_ref in world.jobs and not world.jobs[move.for_ref].nodes,
        }
        assert gains[move.gain], f"{move.ref} moves in vain"
    _check_starts(world, present, new)
    for ref, server in world.servers.items():
        its = [move for move in cycle.result.moves if move.ref == ref]
        if its:
            before = next(each.service.running for each in cycle.inputs.movable if each.service.ref == ref)
            after = Counter(before) - Counter(move.replica.partition("/")[0] for move in its)
            had, has = (
                len({world.graph.attachments[node].group for node in nodes})
                for nodes in (before, [*after, *(move.nodes[0] for move in its)])
            )
            assert has >= min(had, server.spec.min_groups), f"{ref} loses its spread"


def pods_of(world: World) -> list[Allocation]:
    return [allocation for allocations in world.allocations().values() for allocation in allocations]


def _demand(world, ref):
    return world.demand_of(ref)


def _as_granted(world, cycle, ref):
    demand = _demand(world, ref)
    return demand.granted(cycle.result.footprints.get(ref)) if ref in world.jobs else demand


def _leaves(world: World, node: str, use: NetworkUse) -> set[str]:
    leaves = world.graph.attachments[node].leaves
    return {leaves[rail] for rail in use.rails or range(len(leaves))} - {""}


def _fenced(world: World, pods: Iterable[Allocation], traffic_class, use: NetworkUse) -> set[str]:
    """The leaves that a pod of this class must keep off. It may share with a pod if both are in a lane, or if
    one asks for no protection."""
    others = (pod for pod in pods if pod.traffic_class is OTHER.get(traffic_class))
    harmful = (
        pod
        for pod in others
        if not (use.lane and pod.use.lane) and "Unprotected" not in (use.lane, pod.use.lane)
    )
    return {leaf for pod in harmful for leaf in _leaves(world, pod.node, pod.use)}


def _used(pods: Iterable[Allocation]) -> Counter[str]:
    used = Counter[str]()
    for pod in pods:
        used[pod.node] += pod.requirements.accelerators
    return used


def free_gpus(world: World, pods: Sequence[Allocation], traffic_class, use: NetworkUse) -> dict[str, int]:
    """On each node that this class may use under Strict."""
    barred, used = _fenced(world, pods, traffic_class, use) | world.policy.closed_leaves, _used(pods)
    return {node: max(GPUS - used[node], 0) for node in world.up if not _leaves(world, node, use) & barred}


def could_start(world: World, gang: Gang) -> bool:
    """For a gang whose size is a whole number of segments."""
    has_launcher = any(pods.auxiliary for pods in gang.pod_sets)
    if has_launcher and not free_gpus(world, (), LIGHT, NetworkUse()):
        return False
    slots = Counter[tuple[str, str]]()
    for node, gpus in free_gpus(world, pods_of(world), gang.traffic_class, gang.use).items():
        at = world.graph.attachments[node]
        slots[_domain(world, gang, node), at.group] += gpus // gang.main.requirements.accelerators
    whole = Counter[str]()
    for (domain, _), pods in slots.items():
        whole[domain] += pods - pods % gang.segment_size
    return max(whole.values(), default=0) >= gang.main.size


def _domain(world: World, gang: Gang, node: str) -> str:
    at = world.graph.attachments[node]
    return {Level.LEAF: at.group, Level.SPINE: at.spine, None: ""}[gang.required]


def _check_starts(world: World, present: list[Allocation], new: list[Allocation]) -> None:
    used = _used(present + new)
    for pod in new:
        leaves = _leaves(world, pod.node, pod.use)
        assert pod.node in world.up, f"{pod.ref} is pinned to a lost node"
        assert used[pod.node] <= GPUS, f"{pod.node} is double booked"
        assert not leaves & world.policy.closed_leaves, f"{pod.ref} is on a closed leaf"
        if not world.policy.may_share:
            assert not leaves & _fenced(world, present + new, pod.traffic_class, pod.use), (
                f"{pod.ref} shares a leaf"
            )
    if (limit := world.policy.max_serving_groups) is not None:
        before, after = (
            {world.graph.attachments[pod.node].group for pod in pods if _serves(pod)}
            for pods in (present, present + new)
        )
        assert after == before or len(after) <= limit, "too many leaf groups serve"


def _serves(pod: Allocation) -> bool:
    return pod.traffic_class is LATENCY and pod.kind == SERVICE


def _check_gangs(world: World, cycle: CycleState) -> None:
    plan = cycle.result
    for gang in cycle.inputs.gangs:
        assert gang.ready or gang.ref not in plan.starts, f"{gang.ref} starts beside its last attempt"
        if nodes := plan.starts.get(gang.ref) or plan.nominations.get(gang.ref):
            assert len(nodes) == gang.size, f"{gang.ref} is half a gang"
            nodes = [node for pods, node in zip(gang.ranks(), nodes, strict=True) if not pods.auxiliary]
            assert len({_domain(world, gang, node) for node in nodes}) == 1, f"{gang.ref} is spread out"
            groups = [world.graph.attachments[node].group for node in nodes]
            assert all(group == groups[rank - rank % gang.segment_size] for rank, group in enumerate(groups))


def _check_rails(world: World, cycle: CycleState) -> None:
    """A gang gives up a rail only where it would meet inference, present or expected, or a closed leaf."""
    states = (state for cell in cycle.snapshot.cells.values() for state in cell.nodes.values())
    expected = [*pods_of(world), *(pod for state in states for pod in state.allocations)]
    for ref, use in cycle.result.footprints.items():
        whole = world.jobs[ref].gang.every_rail
        if use != whole and ref in cycle.result.starts:
            avoided = _fenced(world, expected, BULK, whole) | world.policy.closed_leaves
            nodes = cycle.result.starts[ref]
            assert any(_leaves(world, node, whole) & avoided for node in nodes), (
                f"{ref} gives up a rail in vain"
            )


def _check_reasons(cycle: CycleState) -> None:
    plan = cycle.result
    waiting = {gang.ref for gang in cycle.inputs.gangs} - set(plan.starts)
    for each in cycle.inputs.services:
        started = len(plan.starts.get(each.ref, ()))
        assert started <= each.waiting
        waiting |= {each.ref} if started < each.waiting else set()
    assert set(plan.pending) == waiting, "a wait has no reason, or a reason no wait"


def _check_evictions(world: World, cycle: CycleState) -> None:
    for ref, eviction in cycle.result.evictions.items():
        victim, winner = world.jobs.get(ref) or world.singles[ref], _demand(world, eviction.for_ref)
        outranked = world.policy.preempts and winner.may_preempt and winner.priority > victim.gang.priority
        reclaimed = world.policy.teams and eviction.reason == "GuaranteeReclaimed"
        assert victim.gang.traffic_class is not LATENCY, f"{ref} serves, and is evicted"
        assert victim.gang.preemptible or outranked or reclaimed, f"{ref} is evicted without leave"
        promised = [*_promised(cycle, winner.ref), *cycle.result.starts.get(winner.ref, ())]
        fenced = _fenced(world, victim.allocations(), winner.traffic_class, winner.use)
        in_the_way = any(
            node in victim.nodes or _leaves(world, node, winner.use) & fenced for node in promised
        )
        is_needed = in_the_way or _would_pass_a_limit(world, cycle, victim.gang)
        assert is_needed, f"{ref} is evicted in vain for {winner.ref}"


def _would_pass_a_limit(world: World, cycle: CycleState, victim: Gang) -> bool:
    """Whether its team would be past its limit after this plan, had the victim stayed."""
    teams = world.policy.teams
    team = teams and teams.by_name[teams.name_of(victim.ref)]
    if not (team and team.limit):
        return False
    states = (state for cell in cycle.snapshot.cells.values() for state in cell.nodes.values())
    pods = (pod for state in states for pod in state.allocations if pod.kind != TERMINATING)
    used = sum(pod.requirements.accelerators for pod in pods if teams.name_of(pod.ref) == team.name)
    used += sum(each.size * each.requirements.accelerators for each in victim.pod_sets)
    return used > team.limit[GPU]


def _once_displaced(cycle: CycleState, present: list[Allocation]) -> list[Allocation]:
    """A pod may start over those that kube-scheduler is to preempt, or is waiting for."""

    def goes(pod: Allocation) -> bool:
        is_unplaced = pod.standing is not None and pod.standing.removal is Removal.UNPLACED
        return is_unplaced and (pod.is_deleted or pod.ref in cycle.result.displaced)

    return [pod for pod in present if not goes(pod)] if cycle.policy.preempts else present


def _promised(cycle: CycleState, ref: str) -> Sequence[str]:
    states = (state for cell in cycle.snapshot.cells.values() for state in cell.nodes.values())
    return [c.node for state in states for c in state.allocations if c.ref == ref and c.kind == NOMINATED]


def _check_reserved_room(
    world: World, cycle: CycleState, present: list[Allocation], new: list[Allocation]
) -> None:
    if world.policy.max_serving_groups is not None or cycle.result.caps:
        return
    jobs = [job.gang for job in world.jobs.values()]
    # A gang that returns to its nodes never gave them up.
    given = cycle.result.nominations | cycle.result.starts
    returning = {
        gang.ref: gang.allocations(gang.nominated)
        for gang in jobs
        if gang.nominated and not gang.preemptible and gang.ref in given
    }
    before = [pod for pod in present if pod.kind in (SERVICE, NON_PREEMPTIBLE)]
    before += [pod for pod in new if pod.kind == SERVICE and pod.ref in world.servers]
    before += [pod for pods in returning.values() for pod in pods]
    firm = [pod for pod in new if pod.kind == NON_PREEMPTIBLE]
    firm = [pod for pod in firm if pod.node not in {old.node for old in returning.get(pod.ref, ())}]
    if firm and _reservations_fit(world, before, LATENCY):
        # Under Preferred a job may take the room's isolation, but still not its GPUs.
        as_class = LIGHT if world.policy.may_share else LATENCY
        assert _reservations_fit(world, before + firm, as_class), "reserved room is lost to firm work"


def _reservations_fit(world: World, pods: list[Allocation], traffic_class) -> bool:
    """Exact, because each size of replica divides the next, and all services are separated alike."""
    use = next((each.spec.use for each in world.servers.values()), NetworkUse())
    free = free_gpus(world, pods, traffic_class, use)
    replicas = Counter(pod.ref for pod in pods)
    for spec in sorted(
        (each.spec for each in world.servers.values()), key=lambda s: -s.requirements.accelerators
    ):
        for _ in range(spec.reserved - replicas[spec.ref]):
            node = max(free, key=free.__getitem__, default=None)
            if node is None or free[node] < spec.requirements.accelerators:
                return False
            free[node] -= spec.requirements.accelerators
    return True
