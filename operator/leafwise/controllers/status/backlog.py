"""The waiting jobs whose statuses are still to be worked out.

A long queue takes a minute to write. If all its writes were prepared at once, that would hold up a pass, take
memory for each, and send statuses that are a minute old.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator

from leafwise.api.ref import WorkloadRef

MOST_UNDER_WAY = 100
"""For each namespace, so that one whose writes hang delays no other."""


class Backlog:
    def __init__(self, is_writing: Callable[[WorkloadRef], bool]) -> None:
        self._is_writing = is_writing
        self._waiting = defaultdict[str, OrderedDict[WorkloadRef, None]](OrderedDict)
        self._under_way: dict[str, set[WorkloadRef]] = {}

    def add(self, ref: WorkloadRef) -> None:
        self._waiting[ref.namespace][ref] = None

    def take(self) -> Iterator[WorkloadRef]:
        """The jobs whose turn has come, in order. One for which the caller starts no write takes no room."""
        for namespace, refs in list(self._waiting.items()):
            under_way = set(filter(self._is_writing, self._under_way.pop(namespace, ())))
            while refs and len(under_way) < MOST_UNDER_WAY:
                ref, _ = refs.popitem(last=False)
                yield ref
                if self._is_writing(ref):
                    under_way.add(ref)
            if refs:
                self._under_way[namespace] = under_way
            else:
                del self._waiting[namespace]
