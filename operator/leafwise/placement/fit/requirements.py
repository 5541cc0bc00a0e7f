"""Whether a pod may run on a node at all, by the rules that kube-scheduler will apply after us."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from leafwise.placement.fit.device_filter import slots_for_devices
from leafwise.placement.fit.devices import Claims, NodeDevices
from leafwise.placement.fit.gpus import Amount

if TYPE_CHECKING:
    from leafwise.placement.fit.constraints import PodConstraints

# CPU is in millicores, everything else in whole units.
Requests = tuple[tuple[str, int], ...]

ANY_ADDRESS = "0.0.0.0"


class Taint(NamedTuple):
    key: str
    value: str = ""
    effect: str = "NoSchedule"


class Toleration(NamedTuple):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def covers(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class Requirement(NamedTuple):
    """One expression of a node selector, like a Kubernetes NodeSelectorRequirement."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            number, bound = int(value or ""), int(self.values[0])
        except (ValueError, IndexError):
            return False
        return number > bound if self.operator == "Gt" else number < bound


class AffinityTerm(NamedTuple):
    """One alternative of a required node affinity. An empty term matches no node."""

    labels: tuple[Requirement, ...] = ()
    names: tuple[Requirement, ...] = ()


class PreferredTerm(NamedTuple):
    """One term of a preferred node affinity."""

    weight: int
    term: AffinityTerm


class HostPort(NamedTuple):
    port: int
    protocol: str = "TCP"
    address: str = ANY_ADDRESS

    def collides(self, other: "HostPort") -> bool:
        return (self.port, self.protocol) == (other.port, other.protocol) and (
            self.address == other.address or ANY_ADDRESS in (self.address, other.address)
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    """The parts of a Kubernetes Node that the planner reads."""

    name: str
    allocatable: Mapping[str, int]
    accelerators: Amount = 0
    gpu_type: str = ""
    """The model of its GPUs, or "" if nothing tells."""
    gpu_sharing: str = ""
    """If what it offers as a whole GPU is a part of one: time-sliced, MPS-shared or MIG."""
    miscounted: tuple[tuple[str, Amount], ...] = ()
    """By how much `accelerators` overstates one unit of each resource here. See `node_gpus`."""
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    """Those that keep pods off: NoSchedule and NoExecute."""
    soft_taints: tuple[Taint, ...] = ()
    """Those with the effect PreferNoSchedule."""
    cordoned: bool = False
    ready: bool = True
    avoided: str = ""
    """Why Leafwise itself keeps new pods off it, worded to follow a count of nodes."""
    devices: NodeDevices | None = None

    @property
    def offered(self) -> Mapping[str, int]:
        """Its allocatable resources, with its DRA accelerators under the names that teams share them by."""
        if self.devices is None:
            return self.allocatable
        counts = self.devices.accelerators
        return {**self.allocatable, **{name: max(n, self.allocatable.get(name, 0)) for name, n in counts}}


class PodRequirements(NamedTuple):
    """What one pod asks of its node."""

    requests: Requests
    accelerators: Amount = 0
    ports: tuple[HostPort, ...] = ()
    selector: tuple[Requirement, ...] = ()
    affinity: tuple[AffinityTerm, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()
    constraints: "PodConstraints | None" = None
    """What it asks of the pods around it."""
    preferred: tuple[PreferredTerm, ...] = ()
    claims: Claims | None = None
    claimed: Requests = ()
    """The accelerators that it gets through them, by resource. They are part of `accelerators`."""

    @property
    def taken(self) -> Requests:
        """Its requests and its claimed accelerators. A resource may come up twice."""
        return self.requests + self.claimed

    @property
    def hides_accelerators(self) -> bool:
        """Whether it has DRA claims that are not counted, and so may get any number."""
        return self.claims is not None and self.claims.specs is None


_MOST_TERMS = 256
_CORDON = Taint("node.kubernetes.io/unschedulable")


def refusal(node: Node, requirements: PodRequirements) -> str | None:
    """Why the node would not take the pod even if it were empty, worded to follow a count of nodes."""
    for requirement in requirements.selector:
        if not requirement.accepts(node.labels.get(requirement.key)):
            return f"outside the node selector {requirement.key}"
    if requirements.affinity is not None and not any(
        matches_term(term, node) for term in requirements.affinity
    ):
        return "outside the node affinity"
    for resource, amount in requirements.requests:
        if node.allocatable.get(resource, 0) < amount:
            return f"with too little {resource} even when empty"
    if requirements.claims and not slots_for_devices(node, requirements, ()):
        return "with too few of the devices that it claims even when empty"
    if node.cordoned and not tolerates(requirements, _CORDON):
        return "cordoned"
    if not node.ready:
        return "not ready"
    for taint in node.taints:
        if not tolerates(requirements, taint):
            return f"tainted {taint.key}"
    return node.avoided or None


def is_selected(node: Node, requirements: PodRequirements) -> bool:
    """Whether the pod's node selector and required node affinity allow the node."""
    return all(each.accepts(node.labels.get(each.key)) for each in requirements.selector) and (
        requirements.affinity is None or any(matches_term(term, node) for term in requirements.affinity)
    )


def within_terms(requirements: PodRequirements, terms: tuple[AffinityTerm, ...] | None) -> PodRequirements:
    """The requirements, narrowed to the nodes that match one of these terms.

    Alternatives multiply each time, so only the first few hundred are kept.
    """
    if terms is None:
        return requirements
    if requirements.affinity is None:
        return requirements._replace(affinity=terms)
    own = [term for term in requirements.affinity if any(term)]
    both = [AffinityTerm(a.labels + b.labels, a.names + b.names) for a in own for b in terms]
    return requirements._replace(affinity=tuple(both[: max(_MOST_TERMS, len(own))]))


def tolerates(requirements: PodRequirements, taint: Taint) -> bool:
    return any(toleration.covers(taint) for toleration in requirements.tolerations)


def matches_term(term: AffinityTerm, node: Node) -> bool:
    return (
        bool(term.labels or term.names)
        and all(each.accepts(node.labels.get(each.key)) for each in term.labels)
        and all(each.accepts(node.name) for each in term.names)
    )
