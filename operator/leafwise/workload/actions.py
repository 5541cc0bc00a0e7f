"""Changes to the cluster, as data. The state machine returns them, and the executor carries them out."""

from dataclasses import dataclass

from leafwise.api.base import Json
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.records.objects import Key, Object, Record
from leafwise.records.patches import MERGE
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource


@dataclass(frozen=True)
class Create:
    """Creates an object."""

    resource: Resource
    body: Json


@dataclass(frozen=True)
class CreateOwned:
    """Creates an object for its owner. One that exists already will do, if it is that owner's."""

    resource: Resource
    body: Json


@dataclass(frozen=True)
class CreateStandIn:
    """Creates a timer, unless it exists, and then a pod that belongs to it and so goes when it does."""

    timer: Json
    body: Json


@dataclass(frozen=True)
class CreateClaim:
    """Creates a gated pod's ResourceClaim, in the place of one that was made for an earlier decision."""

    body: Json


@dataclass(frozen=True)
class ApplyOwned:
    """Applies an object for its owner, on the server's side."""

    resource: Resource
    body: Json
    is_new: bool
    """None is known, so an object of that name must first be checked for being someone else's."""


@dataclass(frozen=True)
class Patch:
    resource: Resource
    key: Key
    body: Json
    style: str = MERGE
    subresource: str = ""


@dataclass(frozen=True)
class Delete:
    """Deletes an object and its dependents, unless another has taken its name."""

    resource: Resource
    target: Record


@dataclass(frozen=True)
class DeleteLeftover:
    """Deletes what an earlier owner of the same name left behind, once it is certain which owner is current.

    The garbage collector never takes it if it has missed that owner's deletion, as it can while the API
    server restarts.
    """

    resource: Resource
    target: Record
    owner_resource: Resource
    owner: Object


@dataclass(frozen=True)
class Evict:
    """Evicts a pod through the Eviction API, which honours its disruption budget."""

    pod: Pod
    dry_run: bool = False


@dataclass(frozen=True)
class InOrder:
    """Carries out each action only if those before it succeeded."""

    actions: tuple["Request", ...]


@dataclass(frozen=True)
class Ungate:
    """Pins a pod to the node of its allocation, and lifts our gate. It cannot be undone."""

    pod: Pod
    allocation: Allocation


Request = (
    Create
    | CreateClaim
    | CreateOwned
    | CreateStandIn
    | ApplyOwned
    | Patch
    | Delete
    | DeleteLeftover
    | Evict
    | InOrder
)
"""An action that the API server can be sent as it is."""

Action = Request | Ungate
