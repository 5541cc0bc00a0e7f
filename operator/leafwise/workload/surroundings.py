"""What may be read while one workload is worked out: the cache, the look-ups, and a memo."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from leafwise.api.ref import WorkloadRef
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.records.devices.resolver import ClaimResolver
from leafwise.records.objects import Key, Object
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource
from leafwise.records.variables import Variable
from leafwise.workload.kueue import Kueue
from leafwise.workload.limits import Limits
from leafwise.workload.lookups import Lookups
from leafwise.workload.rules import Rules
from leafwise.workload.settings import Settings

T = TypeVar("T")


class ClusterView(Protocol):
    """The reading side of the cache."""

    settings: Settings
    rules: Rules
    limits: Limits
    kueue: Kueue
    state: ClusterState
    claim_resolver: ClaimResolver

    @property
    def may_share(self) -> bool:
        """Whether a gang that was planned onto a shared leaf may still be ungated there."""

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The network variables that new pods get."""

    def get(self, resource: Resource, key: Key) -> Object | None:
        """An object of a kind that is watched and kept whole."""

    def labelled_deployment(self, key: Key) -> Object | None:
        """A Deployment that has the class label on itself, and not only on its pods."""

    def made_for(self, resource: Resource, ref: WorkloadRef) -> Collection[Object]:
        """The objects whose owner has this kind and name, now or in an earlier life."""

    def pods_in_group(self, namespace: str, key: tuple[str, str]) -> Collection[Pod]:
        """Every pod that names this group, whether or not it asks for placement."""

    def allocation_of(self, pod: Pod) -> Allocation | None: ...

    def is_assumed(self, pod: Pod) -> bool:
        """Whether the pod is being ungated, which no watch has shown yet."""

    def colocated(self, namespace: str, value: str) -> tuple[str, ...]:
        """The nodes of the pods that have this value in their colocate annotation."""

    def avoided_by(self, ref: WorkloadRef) -> Collection[str]:
        """The nodes where kube-scheduler has lately refused this workload's pods."""

    def admission_version(self, namespace: str) -> Hashable:
        """It changes with anything known to change what admission makes of a pod."""

    def priority_of(self, class_name: str | None) -> int: ...


class Memo:
    """Keeps the results of pure, costly work on one workload from each observation to the next."""

    def __init__(self) -> None:
        self._current: dict[Hashable, Any] = {}
        self._previous: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._current:
            self._current[key] = self._previous[key] if key in self._previous else make()
        value: T = self._current[key]
        return value

    def turn_over(self) -> None:
        """Forgets what the last observation did not use."""
        self._previous, self._current = self._current, {}


@dataclass(frozen=True)
class Surroundings:
    cluster: ClusterView
    lookups: Lookups
    memo: Memo
    now: float
