"""The leader's view of the pins that are open, and the nodes that it holds for those just withdrawn.

A pod can be created pinned a moment after its gang has given its nodes up, by a webhook call that was under
way or by a replica with an older read. So those nodes go to nobody else until that can no longer happen.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain

from leafwise.api import names
from leafwise.api.network import TrafficClass
from leafwise.api.ref import WorkloadRef
from leafwise.controllers.cache import Cache
from leafwise.controllers.observer import Observer
from leafwise.controllers.tracked import Tracked
from leafwise.placement.snapshot.allocations import TERMINATING, Allocation
from leafwise.records.objects import Key, Object
from leafwise.records.pins import SETTLE_SECONDS, is_open, pinned_ranks
from leafwise.records.placements import Placement
from leafwise.records.pods import Pod


@dataclass(eq=False)
class _Offer:
    """The nodes that one attempt's pins have offered to pods which do not exist yet."""

    ref: WorkloadRef
    placement: Placement
    """As it was last stored."""
    allocations: dict[int, Allocation] = field(default_factory=dict)
    until: float = math.inf
    """When the last pod can have arrived. Infinite while the stored pins are open."""


class OpenPins:
    def __init__(self, cache: Cache, observer: Observer) -> None:
        self._cache = cache
        self._tracked = observer.tracked
        self._revisit = observer.changes.revisit
        self._offers: dict[tuple[str, int], _Offer] = {}
        self.placements: Mapping[Key, Placement] = {}
        """Those by which the leader's webhook may pin. It is replaced whole, as another thread reads it."""
        self.holds_until = 0.0
        """Until when some node is held for pins that were withdrawn."""
        self._arrived: dict[WorkloadRef, Counter[str]] = defaultdict(Counter)
        cache.pods.listen(self._pod_changed)

    @property
    def next_due(self) -> float:
        """An open offer is looked at again at its deadline, in case its workload has gone."""
        now = self._cache.clock()
        deadlines = (each.placement.deadline for each in self._offers.values())
        return min(
            [*(each.until for each in self._offers.values()), *(each for each in deadlines if each > now)],
            default=math.inf,
        )

    def catch_up(self, observed: Iterable[WorkloadRef]) -> None:
        """Call it after observing and before planning, so that no plan sees those nodes free."""
        now, changed = self._cache.clock(), set(observed)
        for ref in self._arrived.keys() - changed:
            self._count_once(ref, self._arrived[ref])
        self._arrived.clear()
        for ref in changed:
            stored = self._tracked[ref].placement
            if stored and stored.stored and is_open(stored, now):
                offer = self._offers.setdefault((stored.stored.uid, stored.spec.attempt), _Offer(ref, stored))
                offer.placement, offer.until = stored, math.inf
        placements, self.holds_until = {}, 0
        for key, offer in list(self._offers.items()):
            tracked = self._own(offer)
            if offer.until == math.inf and not self._is_open(offer, now):
                offer.until = now + SETTLE_SECONDS
            if offer.ref in changed or tracked is None:
                self._hold(offer, tracked, now)
            if now >= offer.until or not (offer.allocations or offer.until == math.inf):
                self._cache.state.set_allocations(offer, ())
                del self._offers[key]
            elif self._cache.state.allocations(offer):
                self.holds_until = max(self.holds_until, offer.until)
            elif tracked and offer.until == math.inf and _stays_open(tracked, offer, now):
                placements[_stored(offer).key] = offer.placement
        self.placements = placements

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        allocation = self._cache.allocation_of(new) if new and self._offers else None
        if not (new and allocation) or (old and old.destination == new.destination):
            return
        if new.destination != new.annotations.get(names.NODE_STAMP):
            self._recheck_for(new, allocation)
        elif not old and names.GANG_STAMP in new.annotations:
            self._arrived[self._cache.ref_of(new)][new.destination] += 1

    def _recheck_for(self, stranger: Pod, allocation: Allocation) -> None:
        """A pod that Leafwise did not send there may take an offered node, or close leaves to a gang."""
        has_class = stranger.asks_for_placement or allocation.traffic_class is not TrafficClass.LIGHT
        concerns_all = has_class or stranger.requirements.constraints is not None
        self._revisit(
            each.ref
            for each in self._offers.values()
            if concerns_all or stranger.destination in each.placement.spec.nodes
        )

    def _count_once(self, ref: WorkloadRef, arrived: Counter[str]) -> None:
        """A large gang is not looked at for each new pod, and a plan must not count both a pod and the place
        that was reserved for it. Where pods of several sizes share a node, the look is left to tell which."""
        on_node = defaultdict(list)
        for allocation in self._cache.state.allocations(ref):
            on_node[allocation.node].append(allocation)
        for node, pods in arrived.items():
            if len({each.requirements for each in on_node[node]}) == 1:
                del on_node[node][:pods]
        self._cache.state.set_allocations(ref, chain.from_iterable(on_node.values()))

    def _own(self, offer: _Offer) -> Tracked | None:
        """Its workload, unless that has gone or has another Placement."""
        tracked = self._tracked.get(offer.ref)
        current = tracked.assessment.seen.placement if tracked else None
        return tracked if current and current.stored and current.stored.uid == _stored(offer).uid else None

    def _is_open(self, offer: _Offer, now: float) -> bool:
        """By what is stored, which is what the other replicas read."""
        stored = self._cache.placements.get(_stored(offer).key)
        if stored is None or stored.uid != _stored(offer).uid:
            return False
        placement = offer.placement if stored is offer.placement.stored else Placement.read(stored)
        return placement.spec.attempt == offer.placement.spec.attempt and is_open(placement, now)

    def _hold(self, offer: _Offer, tracked: Tracked | None, now: float) -> None:
        reserved = tracked.assessment.demand.reserved if tracked else {}
        if tracked:
            if offer.until == math.inf:
                covered = pinned_ranks(offer.placement.spec.pins)
                offer.allocations |= {rank: each for rank, each in reserved.items() if rank in covered}
            for rank in tracked.assessment.seen.ranks:
                if rank.pod:
                    offer.allocations.pop(rank.number, None)
        given_up = (each for rank, each in offer.allocations.items() if rank not in reserved)
        self._cache.state.set_allocations(
            offer, (each._replace(kind=TERMINATING, ends_at=0) for each in given_up)
        )


def _stored(offer: _Offer) -> Object:
    assert offer.placement.stored is not None
    return offer.placement.stored


def _stays_open(tracked: Tracked, offer: _Offer, now: float) -> bool:
    """False from the moment that the leader decides to withdraw or change the pins."""
    coming = tracked.unsaved.placement if tracked.unsaved else offer.placement
    return coming.spec.pins == offer.placement.spec.pins and is_open(coming, now)
