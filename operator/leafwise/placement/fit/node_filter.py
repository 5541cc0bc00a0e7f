"""The filter that selects the cells a pod may use. It is the one place where isolation is enforced."""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.api.partition import Lane
from leafwise.placement.fit.domains import Domains
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.fit.shared_claims import on_one_node
from leafwise.placement.fit.shared_gpus import means_whole_gpus
from leafwise.placement.fit.slices import with_room_for_slice
from leafwise.placement.snapshot.allocations import OPPOSITE, AllocationMask, Kinds, any_kind, without
from leafwise.placement.snapshot.cells import Offer, node_of_slot, probe, with_slots
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.snapshot.wiring import Footprint, NetworkUse

ALL_LEAVES: Footprint = -1

_total = attrgetter("total")


class NodeFilter(NamedTuple):
    """Everything that decides which nodes a pod may use. It is hashable, so results are cached by it."""

    requirements: PodRequirements
    traffic_class: TrafficClass
    use: NetworkUse
    mask: AllocationMask
    wired: bool
    """Whether only nodes with known cabling may be used."""
    closed: Footprint = 0
    """Leaves that it must not use, such as those that the policy closes."""
    shareable: Footprint = 0
    """Leaves that it may use even though the opposite traffic class is on them."""
    only_groups: frozenset[str] | None = None
    whole_gpus: bool = False
    """Whether pods keep off shared GPUs unless they select them."""
    confined: tuple[tuple[PodRequirements, frozenset[str]], ...] = ()
    """The only nodes for some of a gang's sorts of pod. See `Gang.sorts`."""

    def avoids_shared_gpus(self, snapshot: Snapshot) -> bool:
        question = (means_whole_gpus, self.requirements)
        return self.whole_gpus and snapshot.remember(
            question, lambda: means_whole_gpus(snapshot, self.requirements)
        )

    def fence(self, snapshot: Snapshot) -> Footprint:
        """The leaves that it may not use because the opposite traffic class is on them."""
        other = OPPOSITE.get(self.traffic_class)
        return snapshot.fence(other, any_kind(self.mask)) & ~self.shareable if other else 0

    def once_gone(self, kinds: Kinds) -> "NodeFilter":
        """The same filter, ignoring allocations of these kinds as if they had ended."""
        return _once_gone(self, kinds)

    def unconstrained(self) -> "NodeFilter":
        """The same filter, ignoring spread constraints and inter-pod affinity."""
        return self._replace(requirements=self.requirements._replace(constraints=None))

    def offers(self, snapshot: Snapshot) -> Sequence[Offer]:
        """The capacity of each cell that passes the filter and has any."""
        return (snapshot.answers.get(self) or self._survey(snapshot))[0]

    def capacity(self, snapshot: Snapshot) -> int:
        """How many such pods fit in the whole cluster, ignoring topology rules and skew."""
        return (snapshot.answers.get(self) or self._survey(snapshot))[1]

    def _survey(self, snapshot: Snapshot) -> tuple[Sequence[Offer], int]:
        offers = self._constrained(snapshot) if self.requirements.constraints else self._allowed(snapshot)
        found = snapshot.answers[self] = offers, sum(map(_total, offers))
        return found

    def _allowed(self, snapshot: Snapshot) -> list[Offer]:
        if self.confined:
            # A gang is confined in several ways in turn.
            unconfined = self._replace(confined=())
            offers = snapshot.remember((unconfined,), lambda: unconfined._counted(snapshot))
            nodes = dict(self.confined).get(self.requirements)
            offers = offers if nodes is None else _only_on(offers, nodes)
        else:
            offers = self._counted(snapshot)
        if self.requirements.claims and self.requirements.claims.shared:
            offers = on_one_node(snapshot, offers, self.requirements.claims.shared, self.mask)
        return offers

    def _counted(self, snapshot: Snapshot) -> list[Offer]:
        question = probe(self.requirements, self.use, self.mask)
        # Leaves come first, since they rule a cell out without its nodes being counted.
        cells = snapshot.open_cells(
            self.use, self.closed | self.fence(snapshot), self.wired, self.only_groups
        )
        offers = [
            offer for cell in cells if (offer := cell.answers.get(question) or cell.offer(question)).total
        ]
        if self.whole_gpus and self.avoids_shared_gpus(snapshot):
            return [offer for offer in offers if not offer.key.gpu_sharing]
        return offers

    def _constrained(self, snapshot: Snapshot) -> list[Offer]:
        offers = self.unconstrained().offers(snapshot)
        if offers:
            domains, constraints = (
                Domains(snapshot, self.requirements, self.mask),
                self.requirements.constraints,
            )
            offers = domains.narrowed(offers)
            if constraints and constraints.slice and domains.first_affinity_keys:
                offers = with_room_for_slice(snapshot, offers, constraints, self.mask, self._offers_for)
        return list(offers)

    def _offers_for(self, snapshot: Snapshot, requirements: PodRequirements) -> Sequence[Offer]:
        """Those for other pods of the same service. One with no accelerators is light."""
        other = self._replace(requirements=requirements)
        if not requirements.accelerators:
            other = other._replace(traffic_class=TrafficClass.LIGHT, wired=False, only_groups=None)
        return other.offers(snapshot)


def _only_on(offers: Sequence[Offer], nodes: frozenset[str]) -> list[Offer]:
    kept = []
    for offer in offers:
        named = map(node_of_slot, offer.slots)
        is_in = offer.slots[0][1] in nodes
        if not (nodes.issuperset(named) if is_in else nodes.isdisjoint(named)):
            kept.append(with_slots(offer, [slot for slot in offer.slots if slot[1] in nodes]))
        elif is_in:
            kept.append(offer)
    return kept


@lru_cache(maxsize=1024)
def _once_gone(node_filter: NodeFilter, kinds: Kinds) -> NodeFilter:
    return node_filter._replace(mask=without(node_filter.mask, kinds))


def needs_wiring(traffic_class: TrafficClass, use: NetworkUse) -> bool:
    """Whether such pods may run only on nodes with known cabling."""
    is_kept_apart = traffic_class is not TrafficClass.LIGHT and use.lane is not Lane.UNPROTECTED
    return is_kept_apart or bool(use.roles or use.rails)
