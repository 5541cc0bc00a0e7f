"""A node's GPU type and how its GPUs are shared, from the labels of the vendors' and the clouds' tools."""

from collections.abc import Collection, Mapping
from fractions import Fraction
from sys import intern
from typing import NamedTuple

from leafwise.api.names import GKE_CLIENTS_LABEL, GKE_PARTITION_LABEL, GKE_SHARING_LABEL, GPU_TYPE_LABELS
from leafwise.placement.fit.gpus import (
    MIG_INFIX,
    MIG_PREFIX,
    NVIDIA_GPU,
    RENAMED_SUFFIX,
    SHARED_SUFFIX,
    SHARING_STRATEGIES,
    Amount,
    counts_as,
    mig_share,
)


class NodeGpus(NamedTuple):
    """The fields of a Node that describe its GPUs."""

    type: str = ""
    sharing: str = ""
    miscounted: tuple[tuple[str, Amount], ...] = ()


def read_gpus(
    labels: Mapping[str, str], allocatable: Mapping[str, int], accelerators: Collection[str]
) -> NodeGpus:
    product = next(filter(None, map(labels.get, GPU_TYPE_LABELS)), "").removesuffix(SHARED_SUFFIX)
    if labels.get(GKE_PARTITION_LABEL) and MIG_INFIX not in product:
        product += MIG_INFIX + labels[GKE_PARTITION_LABEL]
    if NVIDIA_GPU not in accelerators:
        return NodeGpus(intern(product))
    model, is_mig, profile = product.partition(MIG_INFIX)
    # Under the single strategy, each MIG instance is offered as one nvidia.com/gpu.
    instance = mig_share(profile, model) if is_mig else 1
    miscounted, sharing = [], ""
    for resource in sorted(name for name in allocatable if name.startswith("nvidia.com/")):
        name = resource.removesuffix(RENAMED_SUFFIX)
        if not allocatable[resource] or not (name == NVIDIA_GPU or name.startswith(MIG_PREFIX)):
            continue
        # If only some of a node's GPUs are shared and renamed, those under the plain name are whole.
        is_shareable = resource != name or not allocatable.get(name + RENAMED_SUFFIX)
        replicas = _replicas(labels, name) if is_shareable else 1
        share = instance if name == NVIDIA_GPU else mig_share(name.removeprefix(MIG_PREFIX))
        excess = counts_as(resource, accelerators) - Fraction(share, replicas)
        if excess:
            miscounted.append((resource, excess))
        if resource == NVIDIA_GPU:
            sharing = (_strategy(labels) if is_shareable else "") or ("MIG" if instance < 1 else "")
    return NodeGpus(intern(product), sharing, tuple(miscounted))


def _replicas(labels: Mapping[str, str], resource: str) -> int:
    """As how many devices each one is offered."""
    stated = (labels.get(f"{resource}.replicas", ""), labels.get(GKE_CLIENTS_LABEL, ""))
    return max([1, *(int(each) for each in stated if each.isdecimal())])


def _strategy(labels: Mapping[str, str]) -> str:
    """How the node's nvidia.com/gpu is shared, or "". Older releases give only the replicas or the suffix."""
    for key in (f"{NVIDIA_GPU}.sharing-strategy", GKE_SHARING_LABEL):
        if labels.get(key) in SHARING_STRATEGIES:
            return SHARING_STRATEGIES[labels[key]]
    is_shared = _replicas(labels, NVIDIA_GPU) > 1 or labels.get(f"{NVIDIA_GPU}.product", "").endswith(
        SHARED_SUFFIX
    )
    return "time-sliced" if is_shared else ""
