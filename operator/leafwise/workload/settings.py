"""The operator's flags, as far as they affect what becomes of a workload."""

from collections.abc import Collection
from dataclasses import dataclass

from leafwise.api.names import DEFAULT_ACCELERATORS


@dataclass(frozen=True, kw_only=True)
class Settings:
    accelerators: Collection[str] = DEFAULT_ACCELERATORS
    gang_deadline: float = 60
    stuck_after: float = 60
    observe_only: bool = False
    webhook: bool = False
    """Whether this process serves the admission webhook."""

    stores_pins: bool = True
    """False once the API server has dropped a Placement's pins, as it does with an earlier release's CRD."""

    @property
    def pins(self) -> bool:
        """Whether pods can be pinned as they are created."""
        return self.webhook and self.stores_pins

    def deadline_for(self, pods: int) -> float:
        """How long a gang may take to be bound. It grows with the gang, as the stock controllers make and
        bind about 20 pods a second."""
        return self.gang_deadline * (1 + (pods - 1) / 400)
