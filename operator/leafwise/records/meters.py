"""The teams' meters, as the PlacementPolicy's status stores them."""

from leafwise.api import policy
from leafwise.api.teams import TeamStatus
from leafwise.placement.teams.meters import Meter
from leafwise.records.stores import Stores


def stored_meters(stores: Stores) -> dict[str, Meter]:
    stored = stores.policies.get(("", policy.NAME))
    rows = map(TeamStatus.model_validate, stored.status.get("teams", ())) if stored else ()
    return {
        row.name: Meter(row.accelerator_hours, row.borrowed_hours, row.waiting_hours, row.recently_borrowed)
        for row in rows
    }
