"""The reasons that Leafwise gives in conditions, Events and Placements."""

from enum import StrEnum


class Reason(StrEnum):
    """Why a workload is pending."""

    # The planner finds these.
    INSUFFICIENT_CAPACITY = "InsufficientCapacity"
    ISOLATION_CONFLICT = "IsolationConflict"
    TOPOLOGY_NOT_MET = "TopologyNotMet"
    POD_CONSTRAINTS_NOT_MET = "PodConstraintsNotMet"
    ROOM_RESERVED = "RoomReserved"
    NODES_HELD = "NodesHeld"
    LEAF_GROUP_LIMIT = "LeafGroupLimit"
    LEAVES_CLOSED = "LeavesClosed"
    NEVER_FITS = "NeverFits"
    PODS_TERMINATING = "PodsTerminating"
    AWAITING_RAILS = "AwaitingRails"
    AWAITING_ROLLOUT = "AwaitingRollout"
    CONSOLIDATING = "Consolidating"
    FABRIC_MISSING = "FabricMissing"
    QUOTA_EXCEEDED = "QuotaExceeded"
    TEAM_LIMIT_REACHED = "TeamLimitReached"

    # These keep a workload from the planner.
    CHECKING = "Checking"
    POD_REFUSED = "PodRefused"
    VOLUME_MISSING = "VolumeMissing"
    CREATION_REFUSED = "CreationRefused"
    NAME_TAKEN = "NameTaken"
    NOT_PERMITTED = "NotPermitted"
    OBSERVE_ONLY = "ObserveOnly"
    QUEUED = "Queued"
    OTHER_GATES = "OtherGates"
    UNKNOWN_CLASS = "UnknownClass"
    INVALID_ANNOTATION = "InvalidAnnotation"
    MEMBERS_DISAGREE = "MembersDisagree"
    GANG_INCOMPLETE = "GangIncomplete"
    GANG_FULL = "GangFull"
    GANG_TOO_LARGE = "GangTooLarge"
    OWNER_MISSING = "OwnerMissing"
    OWNER_INVALID = "OwnerInvalid"
    UNREADABLE = "Unreadable"


class StopReason(StrEnum):
    """Why an attempt of a gang is over."""

    COMPLETED = "Completed"
    SUSPENDED = "Suspended"
    SPEC_CHANGED = "SpecChanged"

    PREEMPTED = "Preempted"
    ROOM_RECLAIMED = "RoomReclaimed"
    HOLD_RECLAIMED = "HoldReclaimed"
    GUARANTEE_RECLAIMED = "GuaranteeReclaimed"
    MOVED = "Moved"

    DEADLINE_EXCEEDED = "DeadlineExceeded"
    NODE_TAKEN = "NodeTaken"
    UNSCHEDULABLE = "Unschedulable"
    CREATION_REFUSED = "CreationRefused"
    NAME_TAKEN = "NameTaken"
    PLACEMENT_LOST = "PlacementLost"

    DISRUPTED = "Disrupted"
    NODE_LOST = "NodeLost"
    NODE_REJECTED_POD = "NodeRejectedPod"
    JOB_DELETED = "JobDeleted"
    WORKER_DELETED = "WorkerDeleted"
    WORKER_FAILED = "WorkerFailed"

    NO_RETRY_EXIT_CODE = "NoRetryExitCode"
    RESTARTS_EXHAUSTED = "RestartsExhausted"
    RUNTIME_EXCEEDED = "RuntimeExceeded"


_BY_TEXT: dict[str, Reason | StopReason] = {each.value: each for each in StopReason}
_BY_TEXT |= {each.value: each for each in Reason}


def stored_reason(text: str) -> Reason | StopReason:
    """A reason from a status or a Placement, where a later release may have written one that is new."""
    return _BY_TEXT.get(text, Reason.UNREADABLE)
