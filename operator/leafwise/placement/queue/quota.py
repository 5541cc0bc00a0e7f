"""The whole-gang check against ResourceQuotas."""

from collections.abc import Iterable, Mapping

from leafwise.api.reasons import Reason
from leafwise.placement.demands import QuotaItem
from leafwise.placement.result import PendingReason


def quota_shortfall(
    charges: Iterable[tuple[QuotaItem, int]], quota_left: Mapping[QuotaItem, int]
) -> PendingReason | None:
    """The pending reason for the first quota that these charges exceed, or None.

    The API server checks one pod at a time, which would let a gang start in part.
    """
    for item, amount in charges:
        left = max(quota_left.get(item, 0), 0)
        if amount > left:
            unit = "m" if item.resource.endswith("cpu") else ""
            needs = f"Needs {amount}{unit} of {item.resource}"
            text = f"{needs}, and ResourceQuota {item.quota} has {left}{unit} left."
            return PendingReason(Reason.QUOTA_EXCEEDED, text)
    return None
