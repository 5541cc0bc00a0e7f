"""What Leafwise's AdmissionCheck says of a gang that has its Kueue quota and no nodes yet."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from leafwise.api.reasons import Reason
from leafwise.placement.result import PendingReason

PATIENCE_SECONDS = 10
"""How long a gang keeps its quota with no start in sight."""
SOON_SECONDS = 300
_RETRY_SECONDS = (10, 60)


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
    pending: PendingReason, *, has_nodes_kept: bool, quota_since: float, retries: int, now: float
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
    shortest, longest = _RETRY_SECONDS
    return CheckAnswer("Retry", message, min(shortest * 2 ** min(retries, 10), longest))
