"""How much of a GPU a request is, and which nodes have GPUs of one kind.

A MIG instance or a time slice is a fraction of a GPU. Amounts are exact, so that seven sevenths are one GPU,
and are rounded only to be shown.
"""

import re
from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from leafwise.placement.fit.requirements import Node, PodRequirements

Amount = int | Fraction
"""A number of accelerators. It is an int wherever no GPU is divided."""

NVIDIA_GPU = "nvidia.com/gpu"
MIG_PREFIX = "nvidia.com/mig-"
RENAMED_SUFFIX = ".shared"
"""What NVIDIA's device plugin appends to a shared resource under `renameByDefault`."""
SHARED_SUFFIX = "-SHARED"
MIG_INFIX = "-MIG-"
"""These two mark the product label of a node whose nvidia.com/gpu is shared, or is a MIG instance."""
SHARING_STRATEGIES = {"time-slicing": "time-sliced", "time-sharing": "time-sliced", "mps": "MPS-shared"}

# 1g.10gb, 1g.10gb+me, or 1c.3g.40gb for one of the compute instances in a 3g.40gb.
_PROFILE = re.compile(r"(?:([1-8])c\.)?(([1-8])g\.\d+gb)")
# These GPUs have four compute slices, and the others seven. A profile's name tells which it is of.
_OF_FOUR_SLICES = re.compile(r"\bA30\b|RTX.PRO.6000", re.IGNORECASE)
_PROFILES_OF_FOUR = frozenset({"1g.6gb", "2g.12gb", "4g.24gb", "1g.24gb", "2g.48gb", "4g.96gb"})


class GpuKind(NamedTuple):
    """What makes the GPUs of two nodes interchangeable for the workers of one gang."""

    type: str = ""
    sharing: str = ""
    """As `Node.gpu_sharing`."""

    def __str__(self) -> str:
        return (self.type or "unlabelled") + (f" ({self.sharing})" if self.sharing else "")


def mig_share(profile: str, product: str = "") -> Amount:
    """The share of a GPU's compute slices that one MIG instance has. A profile that is unreadable is 1."""
    found = _PROFILE.match(profile)
    if found is None:
        return 1
    of_four = _OF_FOUR_SLICES.search(product) if product else found[2] in _PROFILES_OF_FOUR
    slices = 4 if of_four else 7
    return exact(Fraction(min(int(found[1] or found[3]), slices), slices))


def count_accelerators(amounts: Mapping[str, int], accelerators: Collection[str]) -> Amount:
    """The accelerators among these resources. MIG instances count wherever NVIDIA's whole GPUs do."""
    return exact(sum(amount * counts_as(name, accelerators) for name, amount in amounts.items()))


def counts_as(resource: str, accelerators: Collection[str]) -> Amount:
    """How many accelerators one unit of a resource is, as far as its name tells."""
    is_mig = resource.startswith(MIG_PREFIX)
    if resource in accelerators or (
        is_mig and NVIDIA_GPU in accelerators and not resource.endswith(RENAMED_SUFFIX)
    ):
        return mig_share(resource.removeprefix(MIG_PREFIX)) if is_mig else 1
    return 0


def node_gpus(node: "Node") -> Amount:
    """The node's physical GPUs. `Node.accelerators` is more where a slice is offered as a whole GPU."""
    return _corrected(node, node.accelerators, node.allocatable) if node.miscounted else node.accelerators


def pod_gpus(node: "Node | None", requirements: "PodRequirements") -> Amount:
    """The physical GPUs that a pod has on this node."""
    if node is None or not node.miscounted:
        return requirements.accelerators
    return _corrected(node, requirements.accelerators, dict(requirements.requests))


def _corrected(node: "Node", counted: Amount, amounts: Mapping[str, int]) -> Amount:
    return exact(counted - sum(amounts.get(resource, 0) * excess for resource, excess in node.miscounted))


def exact(amount: Amount) -> Amount:
    """The same amount, as an int if it is whole."""
    return amount.numerator if amount.denominator == 1 else amount


def shown(amount: Amount | float, decimals: int = 2) -> int | float:
    """An amount for JSON or text: an int if it is whole, and otherwise rounded, but never 0."""
    rounded = round(float(amount), decimals) or (10**-decimals if amount > 0 else 0)
    return int(rounded) if rounded == int(rounded) else rounded
