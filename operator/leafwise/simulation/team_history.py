"""The teams' recent borrowing in a simulation, metered as the operator does it."""

from leafwise.placement.cycle import CycleState
from leafwise.placement.teams.meters import Meter
from leafwise.placement.teams.shares import shares_in


class TeamHistory:
    def __init__(self) -> None:
        self._meters: dict[str, Meter] = {}
        self._borrowed: dict[str, int] = {}
        self._counted_at = 0.0

    def recently_borrowed(self, now: float) -> dict[str, float]:
        for team, borrowed in self._borrowed.items():
            self._meters[team] = self._meters.get(team, Meter()).after(now - self._counted_at, 0, borrowed, 0)
        self._counted_at = now
        return {team: meter.recently_borrowed for team, meter in self._meters.items()}

    def take_in(self, cycle: CycleState) -> None:
        """Notes what each team borrows from this plan on."""
        teams = cycle.policy.teams
        if teams:
            shares = shares_in(cycle.snapshot, teams)
            self._borrowed = {team: shares.borrowed(team).total() for team in teams.by_name}
