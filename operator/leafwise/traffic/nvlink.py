"""Collectives on nodes that share NVLink domains.

NCCL takes the GPUs of one domain for one large node. Only what passes between domains reaches a NIC, and
rings and trees may leave a domain through the NICs of any of its nodes. An all-to-all cannot: each GPU sends
to other domains through its own node.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from leafwise.api.traffic import Collective, Performance
from leafwise.traffic.collectives import Algorithm, TrainingStep, Transfers, ring_factor
from leafwise.traffic.timing import Latency, Unhindered
from leafwise.traffic.transports import BYTES_PER_GIGABIT

Domains = Mapping[str, str]
"""The NVLink domain of each node that is in one."""
NO_DOMAINS: Domains = MappingProxyType({})

Islands = Mapping[str, Sequence[str]]
"""A gang's nodes that NVLink joins, by the first of them. A node that is in no domain stands alone."""

# NCCL reckons with 40.1 GB/s on each of a Blackwell GPU's 18 links. docs/traffic.md compares that with logs.
_ASSUMED_GBPS = 18 * 40.1 * 8
_ASSUMED_HOP_MICROSECONDS = 18


class NVLink(NamedTuple):
    """How fast a collective runs inside one domain."""

    gpu_rate: float
    """Bytes a second, in one direction."""
    hop_seconds: float

    @classmethod
    def of(cls, performance: Performance) -> "NVLink":
        hop = performance.nvlink_hop_microseconds
        return cls(
            (performance.nvlink_gbps or _ASSUMED_GBPS) * BYTES_PER_GIGABIT,
            (_ASSUMED_HOP_MICROSECONDS if hop is None else hop) / 1e6,
        )

    def transfer_seconds(self, step: TrainingStep, ranks: int, ranks_in_domain: float) -> float:
        """The time that the bytes take on one GPU's links."""
        if step.collective is Collective.ALL_TO_ALL:
            return (ranks_in_domain - 1) / ranks * step.bytes_per_step / self.gpu_rate
        return ring_factor(step.collective, ranks) * step.bytes_per_step / self.gpu_rate

    def latency(self, collective: Collective) -> Latency:
        """Of a collective that stays in one domain, where every GPU is one hop from every other."""
        return Latency(2 if collective is Collective.ALL_REDUCE else 1, self.hop_seconds)


def islands_of(nodes: Iterable[str], domains: Domains) -> Islands:
    members: dict[tuple[str, str], list[str]] = defaultdict(list)
    for node in nodes:
        domain = domains.get(node, "")
        members[domain, "" if domain else node].append(node)
    return {island[0]: island for island in members.values()}


def over_all_nics(transfers: Transfers, islands: Islands) -> Transfers:
    """Transfers between islands as transfers between nodes, with an even share for each node at both ends."""
    return {
        pair: size * share
        for (source, target), size in transfers.items()
        for pair, share in _pairs(islands[source], islands[target])
    }


def _pairs(senders: Sequence[str], receivers: Sequence[str]) -> Iterator[tuple[tuple[str, str], float]]:
    """Lays both rows of nodes along one line, and pairs those that overlap."""
    length = len(senders) * len(receivers)
    cuts = sorted({*range(0, length, len(receivers)), *range(0, length, len(senders))})
    for start, end in zip(cuts, [*cuts[1:], length], strict=True):
        yield (senders[start // len(receivers)], receivers[start // len(senders)]), (end - start) / length


def best_seconds(
    nodes: Unhindered, islands: int, nvlink: NVLink, step: TrainingStep, algorithm: Algorithm
) -> float:
    """The collective's time on these nodes, if they were split evenly over two or more domains."""
    smallest, largest = nodes.nodes // islands, -(-nodes.nodes // islands)
    ranks_per_node = nodes.ranks / nodes.nodes
    inside = nvlink.transfer_seconds(step, nodes.ranks, largest * ranks_per_node)
    domains = nodes._replace(nodes=islands)
    if algorithm is Algorithm.DIRECT:
        copies_per_node = ranks_per_node * (1 - smallest / nodes.nodes)
    else:
        copies_per_node = domains.copies(step.collective, algorithm) / smallest
    between = copies_per_node * step.bytes_per_step / nodes.node_rate
    return domains.latency(step.collective, algorithm).added_to(max(inside, between))
