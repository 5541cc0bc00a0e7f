"""Checks each plan against the promises, from the wiring and the pods alone, with sets of names and sums."""

from collections import Counter
from collections.abc import Iterable, Sequence

from leafwise.api.training import Level
from leafwise.placement.claims import FIRM, KEPT, STANDING, Claim
from leafwise.placement.demands import Gang
from leafwise.placement.draft import Draft
from tests.placement.builders import BULK, LATENCY, LIGHT
from tests.placement.world import World

GPUS = 8
OTHER = {BULK: LATENCY, LATENCY: BULK}


def audit(world: World, draft: Draft) -> None:
    plan = draft.plan
    present = pods_of(world)
    new = [claim for work, nodes in plan.starts.items() for claim in _demand(world, work).claims(nodes)]
    _check_starts(world, present, new)
    _check_gangs(world, draft)
    if draft.explain:
        _check_reasons(draft)
    _check_evictions(world, draft)
    _check_reserved_room(world, present, new)
    assert not plan.starts.keys() & plan.keeps.keys()


def pods_of(world: World) -> list[Claim]:
    return [claim for claims in world.claims().values() for claim in claims]


def _demand(world, work):
    return world.jobs[work].gang if work in world.jobs else world.servers[work].spec


def _leaves(world: World, node: str) -> set[str]:
    return set(world.graph.attachments[node].leaves) - {""}


def _fenced(world: World, pods: Iterable[Claim], traffic_class) -> set[str]:
    """The leaves that a pod of this class must keep off."""
    other = OTHER.get(traffic_class)
    return {leaf for pod in pods if pod.traffic_class is other for leaf in _leaves(world, pod.node)}


def _used(pods: Iterable[Claim]) -> Counter[str]:
    used = Counter[str]()
    for pod in pods:
        used[pod.node] += pod.shape.accelerators
    return used


def free_gpus(world: World, pods: Sequence[Claim], traffic_class) -> dict[str, int]:
    """On each node that this class may use under Strict."""
    barred, used = _fenced(world, pods, traffic_class) | world.policy.closed_leaves, _used(pods)
    return {node: max(GPUS - used[node], 0) for node in world.up if not _leaves(world, node) & barred}


def could_start(world: World, gang: Gang) -> bool:
    """For a gang whose size is a whole number of segments."""
    slots = Counter[tuple[str, str]]()
    for node, gpus in free_gpus(world, pods_of(world), gang.traffic_class).items():
        at = world.graph.attachments[node]
        slots[_domain(world, gang, node), at.group] += gpus // gang.main.shape.accelerators
    whole = Counter[str]()
    for (domain, _), pods in slots.items():
        whole[domain] += pods - pods % gang.segment_size
    return max(whole.values(), default=0) >= gang.main.size


def _domain(world: World, gang: Gang, node: str) -> str:
    at = world.graph.attachments[node]
    return {Level.LEAF: at.group, Level.SPINE: at.spine, None: ""}[gang.required]


def _check_starts(world: World, present: list[Claim], new: list[Claim]) -> None:
    used = _used(present + new)
    for pod in new:
        leaves = _leaves(world, pod.node)
        assert pod.node in world.up, f"{pod.work} is pinned to a lost node"
        assert used[pod.node] <= GPUS, f"{pod.node} is double booked"
        assert not leaves & world.policy.closed_leaves, f"{pod.work} is on a closed leaf"
        if not world.policy.may_share:
            assert not leaves & _fenced(world, present + new, pod.traffic_class), f"{pod.work} shares a leaf"
    if (limit := world.policy.max_serving_groups) is not None:
        before, after = (
            {world.graph.attachments[pod.node].group for pod in pods if _serves(pod)}
            for pods in (present, present + new)
        )
        assert after == before or len(after) <= limit, "too many leaf groups serve"


def _serves(pod: Claim) -> bool:
    return pod.traffic_class is LATENCY and pod.tenure == STANDING


def _check_gangs(world: World, draft: Draft) -> None:
    plan = draft.plan
    for gang in draft.agenda.gangs:
        assert gang.ready or gang.work not in plan.starts, f"{gang.work} starts beside its last attempt"
        if nodes := plan.starts.get(gang.work) or plan.keeps.get(gang.work):
            assert len(nodes) == gang.size, f"{gang.work} is half a gang"
            nodes = [node for pods, node in zip(gang.ranks(), nodes, strict=True) if not pods.bystander]
            assert len({_domain(world, gang, node) for node in nodes}) == 1, f"{gang.work} is spread out"
            groups = [world.graph.attachments[node].group for node in nodes]
            assert all(group == groups[rank - rank % gang.segment_size] for rank, group in enumerate(groups))


def _check_reasons(draft: Draft) -> None:
    plan = draft.plan
    waiting = {gang.work for gang in draft.agenda.gangs} - set(plan.starts)
    for each in draft.agenda.services:
        started = len(plan.starts.get(each.work, ()))
        assert started <= each.waiting
        waiting |= {each.work} if started < each.waiting else set()
    assert set(plan.waits) == waiting, "a wait has no reason, or a reason no wait"


def _check_evictions(world: World, draft: Draft) -> None:
    for work, eviction in draft.plan.evictions.items():
        victim, winner = world.jobs[work], _demand(world, eviction.for_work)
        outranked = world.policy.preempts and winner.priority > victim.gang.priority
        assert victim.gang.preemptible or outranked, f"{work} is evicted without leave"
        promised = _promised(draft, winner.work)
        fenced = _fenced(world, victim.claims(), winner.traffic_class)
        in_the_way = any(node in victim.nodes or _leaves(world, node) & fenced for node in promised)
        assert in_the_way, f"{work} is evicted in vain for {winner.work}"


def _promised(draft: Draft, work: str) -> Sequence[str]:
    states = (state for cell in draft.occupancy.cells.values() for state in cell.nodes.values())
    return [c.node for state in states for c in state.claims if c.work == work and c.tenure == KEPT]


def _check_reserved_room(world: World, present: list[Claim], new: list[Claim]) -> None:
    if world.policy.max_serving_groups is not None:
        return
    jobs = [job.gang for job in world.jobs.values()]
    # A gang that returns to its nodes never gave them up.
    returning = {gang.work: gang.claims(gang.kept) for gang in jobs if gang.kept and not gang.preemptible}
    before = [pod for pod in present if pod.tenure in (STANDING, FIRM)]
    before += [pod for pod in new if pod.tenure == STANDING and pod.work in world.servers]
    before += [pod for pods in returning.values() for pod in pods]
    firm = [pod for pod in new if pod.tenure == FIRM]
    firm = [pod for pod in firm if pod.node not in {old.node for old in returning.get(pod.work, ())}]
    if firm and _reservations_fit(world, before, LATENCY):
        # Under Preferred a job may take the room's isolation, but still not its GPUs.
        as_class = LIGHT if world.policy.may_share else LATENCY
        assert _reservations_fit(world, before + firm, as_class), "reserved room is lost to firm work"


def _reservations_fit(world: World, pods: list[Claim], traffic_class) -> bool:
    """Exact, because each size of replica divides the next."""
    free = free_gpus(world, pods, traffic_class)
    replicas = Counter(pod.work for pod in pods)
    for spec in sorted((each.spec for each in world.servers.values()), key=lambda s: -s.shape.accelerators):
        for _ in range(spec.reserved - replicas[spec.work]):
            node = max(free, key=free.__getitem__, default=None)
            if node is None or free[node] < spec.shape.accelerators:
                return False
            free[node] -= spec.shape.accelerators
    return True
