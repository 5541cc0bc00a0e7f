"""A stage on which pods can be pinned as they are created."""

import asyncio
from copy import deepcopy

from leafwise.controllers.open_pins import OpenPins
from leafwise.controllers.pinner import Pinner
from leafwise.integrations import training_manifests
from tests.workload.kinds import GANGS, NAME
from tests.workload.stage import NAMESPACE, Stage, described, owned_by


class Hooked(Stage):
    """With the leader's side of the webhook."""

    def __init__(self, kind, size=2, limit=None, **pod_spec):
        kind = GANGS[kind] if isinstance(kind, str) else kind
        super().__init__(kind._replace(size=size), [f"a{n + 1}" for n in range(size)], webhook=True)
        self.pins = OpenPins(self.cache, self.scheduler.observer)
        self.pinner = Pinner(self.cache, self.pins, None, None)
        self.submit(limit, **pod_spec)

    @property
    def tracked(self):
        return self.scheduler.observer.tracked[self.kind.ref]

    def settle(self):
        super().settle()
        self.pins.catch_up(list(self.scheduler.observer.tracked))
        self.scheduler.decide()

    def advance(self):
        """Stores the Placement of the next step."""
        result = self.step()
        assert result.save, described(result)
        self._carry_out(self.tracked.assessment.seen.workload, result)
        self.settle()
        return result.save

    def new_pod(self, rank, attempt=1):
        name, labels, owner = self.kind.pod(rank)
        pod = deepcopy(self.template)
        pod["metadata"] |= {"name": name, "namespace": NAMESPACE, "ownerReferences": owned_by(owner)}
        pod["metadata"]["labels"] |= labels
        if self.kind.ref.startswith("TrainingJob"):
            mark = training_manifests.attempt_mark(f"TrainingJob-{NAME}", attempt)
            pod["metadata"]["annotations"]["leafwise.dev/attempt"] = mark
        return pod

    def admit(self, pod):
        """The pod as the webhook pins it, or None if it keeps its gate."""
        return asyncio.run(self.pinner.pinned(pod, is_first=True))

    def rival_starts(self):
        self.settle()
        return "TrainingJob other/rival" in self.scheduler.result.starts


def admitted(size=2, **options):
    stage = Hooked("TrainingJob", size, **options)
    assert stage.advance().state == "Reserved"
    return stage
