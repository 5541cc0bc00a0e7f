"""The teams' part of the PlacementPolicy's status, and the meters behind it.

The meters are stored nowhere else. The queue reads a team's recent borrowing back from the status, so that a
new leader and the commands put the teams in the same order.
"""

import math
from collections.abc import Iterator, Mapping

from leafwise.api.teams import NO_TEAM, TeamStatus
from leafwise.controllers.cache import Cache
from leafwise.placement.cycle import CycleState
from leafwise.placement.pending.reasons import listed
from leafwise.placement.snapshot.allocations import SERVICE
from leafwise.placement.teams.meters import Meter
from leafwise.placement.teams.shares import Shares, shares_in
from leafwise.placement.teams.usage import Usage, usage_by_team
from leafwise.records.meters import stored_meters
from leafwise.records.objects import Object, seconds, timestamp
from leafwise.workload.conditions import Condition

METER_SECONDS = 60
_GUARANTEES_FIT = "GuaranteesFit"


class TeamMeters:
    """Sums each team's use between two plans, and publishes the sums once a minute."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._policy_uid = ""
        self._usage: Mapping[str, Usage] = {}
        self._meters: dict[str, Meter] = {}
        self._counted_at = 0.0
        self._published: dict[str, Meter] = {}
        self.published_at = 0.0

    def take_in(self, stored: Object, cycle: CycleState, now: float) -> None:
        """Counts the time since the last call at the use that it saw."""
        written_at = seconds(stored.status["teamsMeteredAt"]) if "teamsMeteredAt" in stored.status else 0
        if stored.uid != self._policy_uid or written_at > self.published_at:
            self._policy_uid, self._usage, self.published_at = stored.uid, {}, written_at
            self._meters = self._published = stored_meters(self._cache)
        # After a longer gap it has been standing by, and does not know what was used meanwhile.
        elapsed = min(max(now - self._counted_at, 0), 2 * METER_SECONDS)
        meters = {
            name: self._meters.get(name, Meter()).after(
                elapsed, each.used.total(), each.borrowed.total(), each.waiting_workloads
            )
            for name, each in self._usage.items()
        }
        self._usage, self._counted_at = usage_by_team(cycle), now
        self._meters = {name: meters.get(name) or self._meters.get(name, Meter()) for name in self._usage}
        if not self.published_at <= now < self.published_at + METER_SECONDS:
            self._published, self.published_at = self._meters, math.floor(now)

    def statuses(self) -> tuple[TeamStatus, ...]:
        rows = (team_status(each, self._published.get(name, Meter())) for name, each in self._usage.items())
        return tuple(row for row in rows if is_worth_listing(row))


def team_status(usage: Usage, meter: Meter) -> TeamStatus:
    def by_resource(amounts: Mapping[str, int]) -> dict[str, int] | None:
        return {resource: amounts.get(resource, 0) for resource in usage.resources} or None

    return TeamStatus(
        name=usage.team.name,
        guaranteed=by_resource(usage.guaranteed),
        used=by_resource(usage.used),
        reserved=by_resource(usage.reserved),
        borrowed=by_resource(usage.borrowed),
        waiting=by_resource(usage.waiting),
        waiting_workloads=usage.waiting_workloads,
        waiting_since=timestamp(usage.waiting_since) if usage.waiting_since < math.inf else None,
        **{name: round(value, 3) for name, value in meter._asdict().items()},
    )


def is_worth_listing(row: TeamStatus) -> bool:
    """The namespaces in no team are listed only once they have used something."""
    return row.name != NO_TEAM or bool(row.used or row.accelerator_hours)


def team_conditions(cache: Cache, cycle: CycleState) -> Iterator[Condition]:
    """GuaranteesFit, and Ready if it is False."""
    teams = cycle.policy.teams
    if teams is None:
        return
    for team in cache.rules.spec.teams:
        unknown = sorted({*team.guaranteed, *team.limit} - teams.resources)
        if unknown:
            text = (
                f"Team {team.name} names {listed(unknown)}, which is ignored: teams share only accelerators"
            )
            yield Condition(
                "Ready", False, "UnknownResource", f"{text} ({listed(sorted(teams.resources), 8)})."
            )
            break
    yield _guarantees_fit(shares_in(cycle.snapshot, teams))


def _guarantees_fit(shares: Shares) -> Condition:
    for resource, promised in sorted(shares.promised.items()):
        capacity = shares.capacity[resource]
        if promised > capacity:
            text = f"The guarantees add up to {promised} of {resource}, and the nodes have {capacity}."
            return Condition(_GUARANTEES_FIT, False, "Oversubscribed", f"{text} Each is cut in proportion.")
        beyond = {team: shares.borrowed(team, SERVICE)[resource] for team in shares.teams.by_name}
        if promised + sum(beyond.values()) > capacity and promised:
            names = listed(team for team, amount in beyond.items() if amount)
            text = f"The services of {names} have borrowed {resource} that other teams are guaranteed."
            text += " Serving is not reclaimed: give such a team a limit, or a larger guarantee."
            return Condition(_GUARANTEES_FIT, False, "TakenByServing", text)
    text = "The nodes have room for every guarantee."
    selected = set(shares.teams.of_namespace.values())
    empty = [team.name for team in shares.teams.listed if team.name not in selected]
    if empty:
        text += f" No namespace belongs to {listed(empty)}: check the namespaceSelector."
    return Condition(_GUARANTEES_FIT, True, "WithinCapacity", text)
