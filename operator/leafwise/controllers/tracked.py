"""What the operator keeps of each workload from one pass to the next."""

from dataclasses import dataclass, field

from leafwise.api.ref import WorkloadRef
from leafwise.integrations.base import Integration
from leafwise.placement.result import PendingReason
from leafwise.records.objects import Object
from leafwise.records.placements import Placement
from leafwise.workload.assessment import Assessment
from leafwise.workload.observation import Memory
from leafwise.workload.surroundings import Memo
from leafwise.workload.transitions import Step


@dataclass(frozen=True, eq=False)
class Unsaved:
    """A change of a Placement that is on its way to the API server.

    It counts as made, so that its nodes go to nobody else, until the watch shows what came of it. A request
    that fails may still have landed.
    """

    placement: Placement
    replaces: Object | None
    """What the store had under its name."""
    step: Step
    expires_at: float


@dataclass(slots=True, kw_only=True)
class Tracked:
    ref: WorkloadRef
    integration: Integration
    assessment: Assessment = field(init=False)
    memory: Memory = field(default_factory=Memory)
    memo: Memo = field(default_factory=Memo)
    placement: Placement | None = None
    """The last that was read from the store."""
    unsaved: Unsaved | None = None
    discarded: str = ""
    """The uid of the Placement that we deleted ourselves."""
    fault: PendingReason | None = None
    """A failure of Leafwise's own in planning or stepping it, which keeps it out until `fault_until`."""
    fault_until: float = 0
    keeps_reservation: bool = True
    """False if it was the reservation that the planner failed on."""
    announced: dict[str, str] = field(default_factory=dict)
    """By condition type, the reason that was last sent as an Event."""
