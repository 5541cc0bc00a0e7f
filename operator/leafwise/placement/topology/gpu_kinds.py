"""Keeps the workers of a gang on one kind of GPU, since every step waits for the slowest of them."""

from collections.abc import Iterable, Iterator
from itertools import islice, product

from leafwise.placement.demands import Gang
from leafwise.placement.fit.gpus import GpuKind
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.snapshot.snapshot import Snapshot

_MOST_COMBINATIONS_TRIED = 16


def worker_kinds(snapshot: Snapshot, gang: Gang, nodes: Iterable[str]) -> set[GpuKind]:
    """The kinds of GPU that the gang's ranks would have on these nodes."""
    if len(gang.pod_sets) == 1:
        return snapshot.gpu_kinds(islice(nodes, gang.size) if gang.main.requirements.accelerators else ())
    ranks = zip(gang.ranks(), nodes, strict=False)
    return snapshot.gpu_kinds({node for pods, node in ranks if pods.requirements.accelerators})


def adds_a_kind(snapshot: Snapshot, gang: Gang, nodes: Iterable[str]) -> bool:
    """Whether these nodes mix kinds of GPU or, for pods that join a running gang, bring in a new one."""
    if len(snapshot.variety.gpu_kinds) < 2:
        return False
    running = snapshot.gpu_kinds(gang.joins)
    return len(worker_kinds(snapshot, gang, nodes) | running) > max(len(running), 1)


def on_one_kind(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter, kind: GpuKind) -> NodeFilter:
    """The filter with all of the gang's workers confined to one kind."""
    nodes = snapshot.variety.gpu_kinds[kind]
    return node_filter._replace(confined=tuple((each, nodes) for each in _sorts_of_worker(gang)))


def on_each_kind(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> Iterator[NodeFilter]:
    """A filter for each kind that the whole gang could take, whole GPUs first and then the scarcest."""

    def order(kind: GpuKind) -> tuple[bool, int, GpuKind]:
        return bool(kind.sharing), len(snapshot.variety.gpu_kinds[kind]), kind

    for kind in sorted(snapshot.gpu_kinds(gang.joins) or snapshot.variety.gpu_kinds, key=order):
        yield on_one_kind(snapshot, gang, node_filter, kind)


def on_a_kind_for_each_sort(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> Iterator[NodeFilter]:
    """Filters that keep alike workers on one kind, for a gang whose pod sets cannot all have the same."""
    sorts = _sorts_of_worker(gang)

    def options(sort: PodRequirements) -> list[tuple[PodRequirements, frozenset[str]]]:
        own = node_filter._replace(requirements=sort)
        confinements = ((sort, nodes) for nodes in snapshot.variety.gpu_kinds.values())
        return [
            each for each in confinements if own._replace(confined=(each,)).capacity(snapshot) >= sorts[sort]
        ]

    combinations = product(*map(options, sorts)) if len(sorts) > 1 else ()
    return (node_filter._replace(confined=each) for each in islice(combinations, _MOST_COMBINATIONS_TRIED))


def _sorts_of_worker(gang: Gang) -> dict[PodRequirements, int]:
    return {sort: pods for sort, pods in gang.sorts.items() if sort.accelerators}
