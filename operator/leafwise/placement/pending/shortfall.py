"""How many more nodes would start a pending workload, and where.

A gated pod does not trigger a cluster autoscaler, so the pending message tells a person instead.
"""

from collections.abc import Sequence
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.api.training import Level
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.fit.requirements import Node, PodRequirements
from leafwise.placement.result import MoreNodes
from leafwise.placement.snapshot.allocations import EMPTY_CLUSTER, OPPOSITE
from leafwise.placement.snapshot.cells import Cell, Offer
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.compact import Layout, split

INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"
LEVELS = {Level.LEAF: "leaf group", Level.SPINE: "spine", Level.NVLINK_DOMAIN: "NVLink domain"}

_CLASS_NAMES = {TrafficClass.LATENCY: "inference", TrafficClass.BULK: "bulk training"}
_MOST_PLACES_NAMED = 3


class _BestDomain(NamedTuple):
    """The domain that comes nearest to holding a layout."""

    pods: int = 0
    """How many pods it holds, in whole segments."""
    spare: tuple[tuple[int, str], ...] = ()
    """The capacity left over in each leaf group or NVLink domain, with its name, largest first."""
    name: str = ""


def nodes_for_replicas(snapshot: Snapshot, node_filter: NodeFilter, count: int) -> MoreNodes | None:
    return _more_nodes(snapshot, node_filter, [count])


def nodes_for_gang(snapshot: Snapshot, node_filter: NodeFilter, layout: Layout) -> MoreNodes | None:
    """The nodes to add so that the gang starts, or None if no node of the cluster would take such a pod."""
    any_size = layout._replace(size=0)
    best = snapshot.remember(
        (_best_domain, any_size, node_filter), lambda: _best_domain(snapshot, node_filter, any_size)
    )
    missing = layout.size - best.pods
    if layout.segment_size == 1:
        named = layout.required is Level.LEAF and bool(best.name)
        return _more_nodes(snapshot, node_filter, [missing], layout.required, [best.name], names_leaves=named)
    gaps: dict[str, int] = {}
    for spare, name in best.spare:
        if missing <= 0 or (gaps and not spare):
            break
        segment = min(missing, layout.segment_size)
        missing -= segment
        if segment > spare:
            gaps[name] = segment - spare
    if missing > 0:
        first = next(iter(gaps), "")
        gaps[first] = gaps.get(first, 0) + missing
    if layout.required is Level.NVLINK_DOMAIN:
        level, domains = Level.NVLINK_DOMAIN, [best.name]
    else:
        level, domains = layout.segment_level, list(gaps)
    named = Level.NVLINK_DOMAIN not in (layout.required, layout.segment_level) and any(gaps)
    return _more_nodes(snapshot, node_filter, list(gaps.values()), level, domains, names_leaves=named)


def oversize(snapshot: Snapshot, requirements: PodRequirements) -> str:
    """A sentence on the first request that no node could meet, or ""."""
    if requirements.claims and requirements.claims.problem:
        return requirements.claims.problem
    for resource, asked in requirements.requests if snapshot.cells else ():
        most = max(_most_allocatable(cell, resource) for cell in snapshot.cells.values())
        if asked > most:
            has = f"the largest node has {_quantity(resource, most)}" if most else "no node has any"
            return f"A pod asks for {_quantity(resource, asked)} {resource}; {has}."
    return ""


def _most_allocatable(cell: Cell, resource: str) -> int:
    return cell.remember(
        (_most_allocatable, resource),
        lambda: max((state.node.allocatable.get(resource, 0) for state in cell.nodes.values()), default=0),
    )


def _quantity(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    for suffix, unit in (("Gi", 2**30), ("Mi", 2**20)):
        if amount >= unit and "/" not in resource:
            return f"{amount / unit:.2f}".rstrip("0").rstrip(".") + suffix
    return str(amount)


def _best_domain(snapshot: Snapshot, node_filter: NodeFilter, layout: Layout) -> _BestDomain:
    def measure(domain: str, offers: list[Offer]) -> _BestDomain:
        pods, spare = 0, []
        groups = split(offers, lambda offer: offer.reach.group).values()
        for part in (part for group in groups for part in split(group, layout.bin).values()):
            capacity = sum(offer.total for offer in part)
            pods += capacity - capacity % layout.segment_size
            name = layout.bin(part[0]) or part[0].reach.group.partition("/")[2]
            spare.append((capacity % layout.segment_size, name))
        return _BestDomain(pods, tuple(sorted(spare, key=lambda each: -each[0])), domain.partition("/")[2])

    domains = split(node_filter.offers(snapshot), layout.domain)
    measured = (measure(domain, offers) for domain, offers in domains.items())
    return max(
        measured,
        key=lambda each: (each.pods, [capacity for capacity, _ in each.spare]),
        default=_BestDomain(),
    )


def in_words(more: MoreNodes) -> str:
    """The nodes to add as a phrase, such as "2 more nodes like gpu-01"."""
    words = [f"{more.number} more node{'s' * (more.number > 1)}"]
    words.append(f"of type {more.instance_type}" if more.instance_type else f"like {more.like}")
    if more.level:
        words.append(_where(more.level, more.domains))
    if more.away_from:
        words.append(f"on leaves without {_CLASS_NAMES[more.away_from]}")
    return " ".join(words)


def _where(level: Level, names: Sequence[str]) -> str:
    word, noun = "under" if level is Level.SPINE else "in", LEVELS[level]
    if not any(names):
        return f"{word} one {noun}"
    if len(names) > _MOST_PLACES_NAMED:
        return f"{word} the {len(names)} {noun}s that are nearest to another whole segment"
    return f"{word} {noun}{'s' * (len(names) > 1)} {', '.join(names)}"


def _more_nodes(
    snapshot: Snapshot,
    node_filter: NodeFilter,
    gaps: list[int],
    level: Level | None = None,
    domains: Sequence[str] = (),
    *,
    names_leaves: bool = False,
) -> MoreNodes | None:
    """The nodes that fill `gaps`, each of which is a number of pods that need capacity in one place."""
    each_takes, node = snapshot.remember(
        (_model_node, node_filter), lambda: _model_node(snapshot, node_filter)
    )
    count = sum(-(-pods // each_takes) for pods in gaps) if each_takes else 0
    if node is None or count <= 0:
        return None
    fenced = not names_leaves and node_filter.fence(snapshot)
    away_from = OPPOSITE[node_filter.traffic_class] if fenced else None
    instance_type = node.labels.get(INSTANCE_TYPE_LABEL, "")
    return MoreNodes(count, node.name, instance_type, level, tuple(domains), away_from)


def _model_node(snapshot: Snapshot, node_filter: NodeFilter) -> tuple[int, Node | None]:
    """How many pods a suitable empty node takes, and one such node to name as an example."""
    offers = node_filter._replace(mask=EMPTY_CLUSTER, closed=0, only_groups=None).offers(snapshot)
    if not offers:
        return 0, None
    largest = max(offers, key=lambda offer: offer.total)
    each_takes = largest.slots[-1][0]
    name = next(node for capacity, node in largest.slots if capacity == each_takes)
    return each_takes, snapshot.cells[largest.key].nodes[name].node
