"""When the pods that can send on each node's rails last changed.

Polls alone would miss a pod that comes and goes between two of them, whose bytes stay in the window.
"""

from leafwise.controllers.cache import Cache
from leafwise.records.nodes import NodeRecord
from leafwise.records.pods import Pod


class Turnover:
    def __init__(self, cache: Cache) -> None:
        self._clock = cache.clock
        self.changed_at: dict[str, float] = {}
        """By node. A new operator knows no history, so its first list counts as a change."""
        cache.pods.listen(self._pod_changed)
        cache.nodes.listen(self._node_changed)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        before, after = ({(pod.uid, pod.node)} if pod and can_send(pod) else set() for pod in (old, new))
        for _, node in before ^ after:
            self.changed_at[node] = self._clock()

    def _node_changed(self, old: NodeRecord | None, new: NodeRecord | None) -> None:
        if old and not new:
            self.changed_at.pop(old.name, None)


def can_send(pod: Pod) -> bool:
    """Whether it is on a node, and holds a device or is Leafwise's to place.

    The rest, such as exporters and proxies, are on every node and would excuse any traffic.
    """
    if not pod.node or pod.ended:
        return False
    holds_device = bool(pod.claims.refs) or any("/" in name for name, _ in pod.requirements.requests)
    return holds_device or pod.asks_for_placement
