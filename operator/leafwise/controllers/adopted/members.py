"""The pods that concern Leafwise without being its own, by workload."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from leafwise.api import names
from leafwise.cluster.membership import Membership, is_generated, membership
from leafwise.controllers.adopted.kinds import forms_gang
from leafwise.controllers.context import Context
from leafwise.records.pods import Pod


class Members:
    """Either the pods that form gangs, or those that are replicas."""

    def __init__(self, context: Context, changed: Callable[[Membership], object], *, gangs: bool) -> None:
        self._context = context
        self._changed = changed
        self._gangs = gangs
        self._pods: dict[Membership, dict[str, Pod]] = defaultdict(dict)
        self._member_of: dict[str, Membership] = {}
        context.cache.pods.listen(self._update)
        context.ledger.on_new_rules(self._classify_again)

    def __getitem__(self, member: Membership) -> Iterable[Pod]:
        return self._pods[member].values() if member in self._pods else ()

    def _classify_again(self) -> None:
        for pod in () if self._gangs else self._context.cache.pods:
            self._update(pod, pod)

    def _update(self, old: Pod | None, new: Pod | None) -> None:
        if old and (member := self._member_of.pop(old.uid, None)):
            del self._pods[member][old.uid]
            if not self._pods[member]:
                del self._pods[member]
            self._changed(member)
        if new and (member := self._membership(new)):
            self._member_of[new.uid] = member
            self._pods[member][new.uid] = new
            self._changed(member)

    def _membership(self, pod: Pod) -> Membership | None:
        gated = pod.gated is not None and names.GATE in pod.gated.gates
        asks = gated or names.CLASS_LABEL in pod.labels or names.NODE_STAMP in pod.annotations
        if not (asks or self._context.ledger.rules.classifier(pod)) or is_generated(pod):
            return None
        member = membership(pod)
        return member if self._gangs == (asks and forms_gang(member.kind, pod)) else None
