"""DRA devices and claims as the planner sees them: a set of a node's devices is a bit mask.

Which devices a selector picks is worked out in `leafwise.records.devices`, behind the two protocols here.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

DeviceId = tuple[str, str, str]
"""Driver, pool and name."""


class Ask(NamedTuple):
    """A number of devices, from among those in a mask."""

    mask: int
    number: int


class Chooser(Enum):
    """Who picks the devices of a Part."""

    SCHEDULER = 1
    LEAFWISE = 2
    """It will, when it ungates the pod: see `align-devices`."""
    NOBODY = 3
    """Leafwise has picked them, and written them into the claim."""


class Part(NamedTuple):
    """Requests that can only be weighed together, because they share devices or a matchAttribute."""

    asks: tuple[Ask, ...]
    groups: tuple[int, ...] = ()
    """Disjoint masks. If there are any, all the devices of one copy come from one of them."""
    copies: int = 1
    chooser: Chooser = Chooser.SCHEDULER

    @property
    def is_chosen(self) -> bool:
        return self.chooser is Chooser.NOBODY


Option = tuple[Part, ...]


class Wants(NamedTuple):
    """What one pod needs of one node's devices."""

    options: tuple[Option, ...] = ((),)
    """Any one will do. There are several under `firstAvailable`, and none if the node cannot serve it."""
    shared: tuple[tuple[str, tuple[Option, ...]], ...] = ()
    """The same for each claim that it shares with other pods and that has no devices yet, by name."""


class NodeDevices(Protocol):
    """The devices that a node's ResourceSlices publish."""

    accelerators: tuple[tuple[str, int], ...]
    """Those that are accelerators, by the resource that a device plugin would offer them as."""
    served: Mapping[str, int]
    """For each extended resource that a DeviceClass serves here, the mask of its devices."""

    def mask_of(self, devices: Iterable[DeviceId]) -> int: ...


class ClaimSpecs(Protocol):
    """The specs of a pod's claims."""

    def wants(self, devices: Any, rails: tuple[int, ...]) -> Wants:
        """`devices` are those of a node, or None if it has none."""


@dataclass(frozen=True, kw_only=True)
class Claims:
    """A pod's ResourceClaims."""

    specs: ClaimSpecs | None = None
    """None if they cannot be counted."""
    is_exclusive: bool = False
    """If they cannot, whether the pod is given its node's devices to itself."""
    note: str = ""
    """Why they are not counted or not aligned, as a sentence."""
    problem: str = ""
    """Why no node can serve them, as a sentence."""
    classes: tuple[tuple[str, int], ...] = ()
    """How many devices of each DeviceClass a ResourceQuota is charged for."""
    made: int = 0
    """How many claims are made for the pod from templates, which a ResourceQuota can count too."""
    shared: tuple[str, ...] = ()
    """The names of those in `Wants.shared`."""
    nics: int = 0
    """How many NICs Leafwise chooses for the pod, with the GPUs beside them."""
    confines: bool = False
    """Whether the pod can then reach no other NIC."""
    rails: tuple[int, ...] = ()
    """The rails that they are chosen from. Empty is all."""
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        # Requirements are hashed on the planner's hottest path.
        object.__setattr__(self, "_hash", hash((self.specs, self.note, self.problem, self.rails)))

    def __hash__(self) -> int:
        return self._hash


@lru_cache(maxsize=1024)
def on_rails(claims: Claims, rails: tuple[int, ...]) -> Claims:
    return replace(claims, rails=rails) if claims.nics else claims


class Held(NamedTuple):
    """The devices that kube-scheduler has allocated to all of a pod's claims."""

    devices: tuple[DeviceId, ...]
