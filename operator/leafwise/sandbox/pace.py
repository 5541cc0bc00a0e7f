"""How long the simulated kubelet takes over a pod."""

import random
from dataclasses import dataclass

from leafwise.sandbox.client import Json


@dataclass(frozen=True, kw_only=True)
class Pace:
    """The longest that a pod takes to become ready once it is bound, and to exit once it is deleted.

    Each pod takes between half of that and all of it, because the pods of a real gang do not move in step.
    """

    start_seconds: float = 0
    exit_seconds: float = 0

    def to_start(self, pod: Json) -> float:
        return _share(pod, self.start_seconds)

    def to_exit(self, pod: Json) -> float:
        """No longer than its grace period, at the end of which a kubelet kills it."""
        stated = pod.get("spec", {}).get("terminationGracePeriodSeconds", 0)
        grace: int = pod["metadata"].get("deletionGracePeriodSeconds", stated)
        return min(_share(pod, self.exit_seconds), grace)


INSTANT = Pace()
SLOW = Pace(start_seconds=2, exit_seconds=4)


def _share(pod: Json, seconds: float) -> float:
    return random.Random(pod["metadata"]["uid"]).uniform(seconds / 2, seconds) if seconds else 0
