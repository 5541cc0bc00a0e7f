"""What Leafwise's AdmissionCheck says of a gang that has its Kueue quota and no nodes yet."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from leafwise.api.reasons import Reason
from leafwise.placement.result import PendingReason

PATIENCE_SECONDS = 10
"""How long a gang keeps its quota with no start in sight."""
SOON_SECONDS = 300
RETRY_SECONDS = 600
"""After this long it takes its quota again though it does not fit, since with quota it may preempt."""
RETURN_SECONDS = 10
"""How long it keeps its nodes or its place while Kueue decides whether it has quota for it."""


class CheckAnswer(NamedTuple):
    state: str
    message: str
    retry_after: int | None = None
    wake_at: float = math.inf
    """When the answer would be different by time alone."""

    def is_news(self, messages: Sequence[str]) -> bool:
        """Whether it is worth a write. A new wording of the same reason for waiting is not."""
        reason = self.message.partition(":")[0]
        return self.state != "Pending" or any(each.partition(":")[0] != reason for each in messages)


def answer_check(
    pending: PendingReason, *, has_nodes_kept: bool, quota_since: float, now: float
) -> CheckAnswer:
    """Retry gives the quota back, for a job that can start to use.

    A gang that nodes are kept for stays. Outside Kueue's admission it would lose them, and so a large gang
    would never collect enough.
    """
    message = f"{pending.reason}: {pending.message}"
    is_due = pending.estimated_start is not None and pending.estimated_start <= now + SOON_SECONDS
    if has_nodes_kept or is_due or pending.reason in (Reason.PODS_TERMINATING, Reason.CONSOLIDATING):
        return CheckAnswer("Pending", message)
    if now < quota_since + PATIENCE_SECONDS:
        return CheckAnswer("Pending", message, wake_at=quota_since + PATIENCE_SECONDS)
    return CheckAnswer("Retry", message, RETRY_SECONDS)


def return_at(
    pending: PendingReason | None, *, has_nodes_kept: bool, gave_back_at: float, because: str
) -> float:
    """When a gang that has given its quota back asks for it again.

    Each time, Kueue may preempt other jobs for it. So one that can never fit does not ask, until an edit or
    new nodes give it a place in the queue. `because` is what the check said when it gave the quota back.
    """
    if has_nodes_kept or (because.startswith(Reason.NEVER_FITS) and pending and pending.position):
        return 0
    return math.inf if pending and pending.reason is Reason.NEVER_FITS else gave_back_at + RETRY_SECONDS
