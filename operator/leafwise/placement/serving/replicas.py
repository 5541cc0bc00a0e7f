"""Packs replicas so that inference fences off few leaves, and orders scale-down so that it frees them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat, zip_longest
from operator import attrgetter

from leafwise.api.network import TrafficClass
from leafwise.placement.demands import Service
from leafwise.placement.fit.domains import Candidates, Domains
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.fit.soft_rules import has_soft_rules, penalties
from leafwise.placement.snapshot.allocations import SERVICE, SERVING
from leafwise.placement.snapshot.cells import Offer, node_of_slot, pods_of_slot, with_slots
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.snapshot.wiring import Reach
from leafwise.placement.topology.nearness import NOWHERE, Near

_cost = attrgetter("cost")


@dataclass(slots=True, eq=False)
class _Pool:
    """The free capacity on one set of leaves, of nodes that the replicas like equally well."""

    reach: Reach
    offers: list[Offer]
    capacity: int
    penalty: int
    """How far its nodes are from what the replicas prefer."""
    number: int
    cost: tuple[object, ...] = ()
    nodes: Iterator[str] | None = None
    candidates: Candidates | None = None
    """Set for replicas with spread constraints or inter-pod affinity."""

    def constrain(self, domains: Domains) -> None:
        self.candidates = Candidates(domains, sorted(slot for offer in self.offers for slot in offer.slots))

    def take(self, count: int) -> list[str]:
        if self.candidates:
            self.nodes = iter(self.candidates.take, None)
        elif self.nodes is None:
            tightest_first = sorted([slot for offer in self.offers for slot in offer.slots])
            self.nodes = map(node_of_slot, tightest_first)
            if self.capacity > len(tightest_first):
                self.nodes = chain.from_iterable(map(repeat, self.nodes, map(pods_of_slot, tightest_first)))
        taken = list(islice(self.nodes, count))
        self.capacity -= len(taken)
        return taken


class _Packer:
    """Tracks the free capacity and the serving leaves while one service's replicas are placed."""

    def __init__(
        self,
        snapshot: Snapshot,
        node_filter: NodeFilter,
        offers: Sequence[Offer],
        beside: Sequence[str],
        idle: Mapping[str, float],
    ) -> None:
        self.idle = idle
        self.pools: list[_Pool] = []
        """Those with capacity left. After `rank`, the cheapest is first."""
        self._pools_in: dict[str, list[_Pool]] = defaultdict(list)
        self.capacity_in: dict[str, int] = defaultdict(int)
        self.capacity_under: dict[str, int] = defaultdict(int)
        for penalty, offer in _by_penalty(snapshot, node_filter.requirements, offers):
            reach, total = offer.reach, offer.total
            in_group = self._pools_in[reach.group]
            for pool in in_group:
                if pool.penalty == penalty and pool.reach == reach:
                    pool.offers.append(offer)
                    pool.capacity += total
                    break
            else:
                pool = _Pool(reach, [offer], total, penalty, len(self.pools))
                in_group.append(pool)
                self.pools.append(pool)
            self.capacity_in[reach.group] += total
            self.capacity_under[reach.spine] += total
        self._stale = self.pools.copy()
        """The pools whose cost may have changed since they were ranked."""
        self._expected = 0
        self._largest_group = max(self.capacity_in.values(), default=0)
        self._shared_leaves = snapshot.leaves_of_several_groups(node_filter.use)
        self.serving = snapshot.fence(TrafficClass.LATENCY, SERVING)
        self.serving_groups = set(snapshot.groups(TrafficClass.LATENCY, SERVING))
        self.own = snapshot.wiring.count_by_group(beside, node_filter.use)
        self.has_preference = len({pool.penalty for pool in self.pools}) > 1
        self.is_light = node_filter.traffic_class is TrafficClass.LIGHT
        for in_group in self._pools_in.values() if self.has_preference else ():
            in_group.sort(key=lambda pool: pool.penalty)

    def constrain(self, domains: Domains) -> None:
        """Keeps to the replicas' constraints, and sizes each group by what a spread over nodes leaves of
        it."""
        self.capacity_in.clear()
        for pool in self.pools:
            pool.constrain(domains)
            usable = domains.narrowed(pool.offers, this_round=True)
            self.capacity_in[pool.reach.group] += sum(offer.total for offer in usable)

    def rank(self, expected: int) -> None:
        """Sorts the pools by cost, for this many more replicas, which is never more than the last time.

        A step changes the cost of few pools, so only theirs are worked out again.
        """
        if self.has_preference:
            self._stale = self.pools.copy()
        elif expected < self._expected and expected <= self._largest_group:
            now_enough = range(expected, self._expected)
            self._stale += [pool for pool in self.pools if self.capacity_in[pool.reach.group] in now_enough]
        self._expected = expected
        if self._stale:
            for pool in self._stale:
                pool.cost = self.cost(pool, expected)
            self._stale = []
            self.pools.sort(key=_cost)

    def cost(self, pool: _Pool, expected: int) -> tuple[object, ...]:
        """A pool's sort key, lowest first.

        Leaves that already serve cost nothing, and a new group should be the smallest that holds the
        remaining replicas.
        """
        reach = pool.reach
        capacity = self.capacity_in[reach.group]
        is_too_small = capacity < expected
        fences_more = reach.footprint & self.serving != reach.footprint
        return (
            bool(reach.gap),
            fences_more,
            pool.penalty if self.is_light else 0,
            -self.own.get(reach.group, 0),
            self._preference(pool, expected) if self.has_preference else (),
            self.idle.get(reach.group, 0) / max(capacity, 1),
            is_too_small,
            reach.spill,
            -capacity if is_too_small else capacity,
            self.capacity_under[reach.spine],
            -pool.capacity,
            pool.number,
        )

    def _preference(self, pool: _Pool, expected: int) -> tuple[int, ...]:
        """A preference chooses only among groups that hold as many of the replicas, and fence as little."""
        total, left = 0, expected
        for each in self._pools_in[pool.reach.group]:
            total += each.penalty * min(each.capacity, left)
            left -= min(each.capacity, left)
        return max(expected - self.capacity_in[pool.reach.group], 0), pool.reach.spill, total, pool.penalty

    def to_spread(self, pools: list[_Pool], groups: int) -> list[_Pool]:
        """The pools that would even the service out over this many groups, or all if none can."""
        if len(self.own) < groups and (new := [each for each in pools if each.reach.group not in self.own]):
            return new
        homes = {group for group, _ in self.own.most_common(groups)}
        least = min((self.own[each.reach.group] for each in pools if each.reach.group in homes), default=0)
        return [
            each for each in pools if each.reach.group in homes and self.own[each.reach.group] == least
        ] or pools

    def take(self, pool: _Pool, count: int) -> list[str]:
        taken = pool.take(count)
        group, leaves = pool.reach.group, pool.reach.footprint
        self.own[group] += len(taken)
        self.capacity_in[group] -= len(taken)
        if not pool.capacity:
            self.pools.remove(pool)
        self._stale += [each for each in self._pools_in[group] if each.capacity]
        if leaves & self._shared_leaves and leaves & self.serving != leaves:
            self._stale += [each for each in self.pools if each.reach.footprint & leaves]
        self.serving |= leaves
        self.serving_groups.add(group)
        return taken


def _by_penalty(
    snapshot: Snapshot, requirements: PodRequirements, offers: Sequence[Offer]
) -> Iterable[tuple[int, Offer]]:
    """The offers, cut up by how far their nodes are from what the pods prefer."""
    if not has_soft_rules(snapshot, requirements):
        return zip(repeat(0), offers)
    parts = []
    for offer in offers:
        penalty, slots = penalties(snapshot.cells[offer.key], requirements), defaultdict(list)
        for slot in offer.slots:
            slots[penalty[slot[1]]].append(slot)
        parts += [(level, with_slots(offer, its)) for level, its in slots.items()]
    return parts


def place_replicas(
    snapshot: Snapshot,
    node_filter: NodeFilter,
    count: int,
    *,
    beside: Sequence[str] = (),
    expected: int = 0,
    min_groups: int = 1,
    max_serving_groups: int | None = None,
    delay: Mapping[str, tuple[float, int]] | None = None,
    near: Near = NOWHERE,
    idle: Mapping[str, float] | None = None,
    offers: Sequence[Offer] | None = None,
) -> list[str]:
    """Nodes for as many of `count` replicas as fit.

    `beside` are the nodes of the service's other replicas, and `expected` is how many it may come to in all.
    `delay` tells for each group how soon it will be free, where that is what matters most.
    `idle` is how much of each group's capacity no pod uses: a new group is the least idle one.
    `offers` are the part of the filter's capacity to choose from. The default is all of it.
    """
    if count <= 0 or not node_filter.capacity(snapshot):
        return []
    packer = _Packer(
        snapshot,
        node_filter,
        node_filter.offers(snapshot) if offers is None else offers,
        beside,
        idle or {},
    )
    is_constrained = node_filter.requirements.constraints is not None
    if is_constrained:
        packer.constrain(Domains(snapshot, node_filter.requirements, node_filter.mask))
    nodes: list[str] = []
    while len(nodes) < count:
        packer.rank(-(-(max(expected - len(beside), count) - len(nodes)) // min_groups))
        pools = packer.pools
        if is_constrained:
            pools = [pool for pool in pools if pool.candidates and pool.candidates.peek()]
        if max_serving_groups is not None and len(packer.serving_groups) >= max_serving_groups:
            pools = [pool for pool in pools if pool.reach.group in packer.serving_groups]
        if not pools:
            break
        if delay:
            soonest = min(delay[pool.reach.group] for pool in pools)
            pools = [pool for pool in pools if delay[pool.reach.group] == soonest]
        elif min_groups > 1:
            pools = packer.to_spread(pools, min_groups)
        if near.groups:
            nearest = min(near.distance(pool.reach) for pool in pools)
            pools = [pool for pool in pools if near.distance(pool.reach) == nearest]
        nodes += packer.take(pools[0], 1 if min_groups > 1 else count - len(nodes))
    return nodes


def room_by_group(snapshot: Snapshot, node_filter: NodeFilter) -> Counter[str]:
    room = Counter[str]()
    for offer in node_filter.offers(snapshot):
        room[offer.reach.group] += offer.total
    return room


def keep_order(snapshot: Snapshot, service: Service, updated: Sequence[str] = ()) -> list[int]:
    """Indexes into `service.running`, from the replica to keep longest to the first that should go.

    Whole groups empty first, and within one whole nodes. A group where others serve too would stay fenced
    anyway, so it is left last. In a rollout, `updated` are the nodes of the new replicas: the outdated ones
    in their groups go first, to make room for the next.
    """
    shared = {
        reach.group for reach, ref in snapshot.users(TrafficClass.LATENCY, SERVICE) if ref != service.ref
    }
    on_node = Counter(service.running)
    by_group = defaultdict(list)
    for index, node in sorted(enumerate(service.running), key=lambda pair: (-on_node[pair[1]], pair[1])):
        by_group[snapshot.wiring.site(node).reach(service.use).group].append(index)
    names = sorted(by_group, key=lambda group: (group not in shared, -len(by_group[group]), group))
    groups = [by_group[name] for name in names]
    spread, rest = groups[: service.min_groups], groups[service.min_groups :]
    evenly = [index for row in zip_longest(*spread) for index in row if index is not None]
    order = evenly + [index for group in rest for index in group]
    homes = snapshot.wiring.count_by_group(updated, service.use)
    in_the_way = {index for group in homes for index in by_group.get(group, ())}
    return sorted(order, key=in_the_way.__contains__)
