"""Which cells a pod may use: the one place where isolation is enforced."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.placement.cells import Offer, probe
from leafwise.placement.claims import OPPOSITE, Tenures, View, without
from leafwise.placement.fit import Shape
from leafwise.placement.occupancy import Occupancy
from leafwise.placement.wiring import EVERY_FABRIC, Footprint, NetworkUse

ALL_LEAVES: Footprint = -1


class Access(NamedTuple):
    shape: Shape
    traffic_class: TrafficClass
    use: NetworkUse
    view: View
    wired: bool
    """Only nodes whose cabling is known will do."""
    closed: Footprint = 0
    shareable: Footprint = 0
    """Leaves of the other class that it may use all the same."""
    only_groups: frozenset[str] | None = None

    def fence(self, occupancy: Occupancy) -> Footprint:
        """The leaves that the other class keeps it from."""
        other = OPPOSITE.get(self.traffic_class)
        return occupancy.fence(other, reduce(or_, self.view)) & ~self.shareable if other else 0

    def once_gone(self, tenures: Tenures) -> "Access":
        return _once_gone(self, tenures)

    def offers(self, occupancy: Occupancy) -> Sequence[Offer]:
        return self._survey(occupancy)[0]

    def room(self, occupancy: Occupancy) -> int:
        return self._survey(occupancy)[1]

    def _survey(self, occupancy: Occupancy) -> tuple[list[Offer], int]:
        def allowed() -> tuple[list[Offer], int]:
            barred, wired, groups = self.closed | self.fence(occupancy), self.wired, self.only_groups
            question = probe(self.shape, self.use, self.view)
            # Leaves come first, since they rule a cell out without its nodes being counted.
            offers = [
                offer
                for cell, reach in occupancy.reaches(self.use)
                if not reach.footprint & barred
                and not (wired and reach.gap)
                and (groups is None or reach.group in groups)
                and (offer := cell.answers.get(question) or cell.offer(question)).total
            ]
            return offers, sum([offer.total for offer in offers])

        return occupancy.remember(self, allowed)


@lru_cache(maxsize=1024)
def _once_gone(access: Access, tenures: Tenures) -> Access:
    return access._replace(view=without(access.view, tenures))


def needs_wiring(traffic_class: TrafficClass, use: NetworkUse) -> bool:
    return traffic_class is not TrafficClass.LIGHT or use != EVERY_FABRIC
