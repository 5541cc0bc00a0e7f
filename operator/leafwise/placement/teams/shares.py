"""What each team has in a snapshot, against its guarantee and its limit.

It is counted from the allocations, like everything else that the planner knows. So there is no ledger to keep
true, and a what-if or an eviction changes the shares by changing the snapshot.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from leafwise.placement.snapshot.allocations import NOMINATED, RESERVED, SERVICE, STAYING, Kinds
from leafwise.placement.snapshot.cells import Cell
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.teams.model import Amounts, Teams

IN_USE = STAYING | NOMINATED | RESERVED
"""The allocations that count toward a share. A terminating pod has been given up, and a hold may lapse."""
ENDLESS = SERVICE | RESERVED
"""Those that no end of a job and no eviction gives back."""

_Tally = Counter[tuple[str, str, Kinds]]
"""Accelerators by holder, resource and kind of allocation."""


class Shares:
    """Get one from `shares_in`."""

    def __init__(self, snapshot: Snapshot, teams: Teams) -> None:
        self.teams = teams
        self.capacity = Counter[str]()
        """Of every node, ready or not: a node that is down for a while should make nobody a borrower."""
        self._held: dict[str, Counter[tuple[str, Kinds]]] = defaultdict(Counter)
        for cell in snapshot.cells.values():
            capacity, held = _of_cell(cell, teams)
            for resource, amount in capacity.items():
                self.capacity[resource] += amount
            for (team, resource, kind), amount in held.items():
                self._held[team][resource, kind] += amount
        self._limits_left: dict[tuple[str, Kinds], Amounts] = {}
        self.promised = Counter[str]()
        """The sum of the guarantees, as the policy states them."""
        for each in teams.listed:
            self.promised.update(each.guaranteed)

    def guaranteed(self, team: str) -> Counter[str]:
        """Guarantees that add up to more than the cluster has are all cut in proportion."""
        return Counter(
            {
                resource: min(amount, amount * self.capacity[resource] // self.promised[resource])
                for resource, amount in self.teams.by_name[team].guaranteed.items()
                if amount
            }
        )

    def used(self, team: str, kinds: Kinds = IN_USE) -> Counter[str]:
        used = Counter[str]()
        for (resource, kind), amount in self._held.get(team, {}).items():
            if kind & kinds:
                used[resource] += amount
        return used

    def borrowed(self, team: str, kinds: Kinds = IN_USE) -> Counter[str]:
        return self.used(team, kinds) - self.guaranteed(team)

    def guarantee_left(self, team: str, kinds: Kinds = IN_USE) -> Counter[str]:
        return self.guaranteed(team) - self.used(team, kinds)

    def limit_left(self, team: str, kinds: Kinds = IN_USE) -> Amounts:
        """It is remembered, as it is asked for every gang in a long queue."""
        if (team, kinds) not in self._limits_left:
            limit, used = self.teams.by_name[team].limit, self.used(team, kinds)
            self._limits_left[team, kinds] = {name: amount - used[name] for name, amount in limit.items()}
        return self._limits_left[team, kinds]


def shares_in(snapshot: Snapshot, teams: Teams) -> Shares:
    return snapshot.remember(teams, lambda: Shares(snapshot, teams))


def use_by_workload(snapshot: Snapshot, teams: Teams) -> Iterator[tuple[str, str, int]]:
    """A workload, a resource and an amount that counts toward a share. A workload may come up many times."""
    for cell in snapshot.cells.values():
        for (ref, resource, _), amount in _by_workload(cell, teams).items():
            yield ref, resource, amount


def _by_workload(cell: Cell, teams: Teams) -> _Tally:
    def count() -> _Tally:
        allocations = (each for state in cell.nodes.values() for each in state.allocations)
        alike = Counter((each.ref, each.requirements.taken, each.kind) for each in allocations)
        held = _Tally()
        for (ref, requests, kind), pods in alike.items():
            for resource, amount in teams.accelerators_in(requests) if kind & IN_USE else ():
                held[ref, resource, kind] += pods * amount
        return held

    return cell.remember((_by_workload, teams), count)


def _of_cell(cell: Cell, teams: Teams) -> tuple[Counter[str], _Tally]:
    def count() -> tuple[Counter[str], _Tally]:
        capacity, held = Counter[str](), _Tally()
        for state in cell.nodes.values():
            offered = state.node.offered
            for resource in teams.resources.intersection(offered):
                capacity[resource] += offered[resource]
        for (ref, resource, kind), amount in _by_workload(cell, teams).items():
            held[teams.name_of(ref), resource, kind] += amount
        return capacity, held

    return cell.remember(teams, count)
