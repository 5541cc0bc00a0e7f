"""Which node sends how much to which, for each way of running a collective.

Only traffic between nodes counts. Sizes mean what they do in nccl-tests: the whole buffer of one rank.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from itertools import groupby

from leafwise.api.traffic import Collective

Transfers = dict[tuple[str, str], float]
"""Bytes by sender and receiver."""

UNSTATED_BYTES = 2**40
"""A bulk gang that does not say what it sends counts as always sending. Any size that dwarfs the latency
does."""


class Algorithm(StrEnum):
    RING = "Ring"
    TREE = "Tree"
    IN_NETWORK = "InNetwork"
    DIRECT = "Direct"


@dataclass(frozen=True, kw_only=True, slots=True)
class TrainingStep:
    """One training step: some computing, then one collective."""

    bytes_per_step: float
    compute_seconds: float = 0
    collective: Collective = Collective.ALL_REDUCE
    per_gpu: bool = False
    """Whether each GPU of a node is in a communicator of its own."""
    ranks_per_worker: int = 1
    """Usually a worker's accelerators."""
    rails: tuple[int, ...] = ()
    """Empty means all."""
    narrowed: bool = False
    """Whether it would rather have had all rails, so that its best time is with those."""
    algorithm: Algorithm | None = None
    """Forces an all-reduce's algorithm. By default it is the quickest that the fabric offers."""

    def crowding(self, gpus: int, rails: int) -> float:
        """How much more than an even share the busiest NIC carries, on a node with `gpus` and only `rails`.

        A collective over all of a node's GPUs spreads over whatever rails there are. In an all-to-all, or
        with a communicator for each GPU, a GPU sends through one NIC, so one that has lost its own doubles
        up.
        """
        is_tied = self.per_gpu or self.collective is Collective.ALL_TO_ALL
        return -(-gpus // rails) * rails / gpus if is_tied and gpus > rails else 1


def ring_factor(collective: Collective, ranks: int) -> float:
    """How many times its buffer a rank passes on. It is also nccl-tests' busbw over algbw."""
    passes = 2 if collective is Collective.ALL_REDUCE else 1
    return passes * (ranks - 1) / ranks


@cache
def tree_factor(nodes: int) -> float:
    """How many times the buffer the busiest node of a double tree sends: two at most."""
    sent: dict[str, float] = defaultdict(float)
    for (source, _), size in double_tree([str(node) for node in range(nodes)], 1).items():
        sent[source] += size
    return max(sent.values())


def ring(workers: Sequence[str], workload: TrainingStep) -> Transfers:
    """The ring follows the ranks, so a node whose workers are not neighbours is entered more than once."""
    size = workload.bytes_per_step * ring_factor(
        workload.collective, len(workers) * workload.ranks_per_worker
    )
    stops = [node for node, _ in groupby(workers)]
    pairs = Counter(zip(stops, [*stops[1:], stops[0]], strict=True))
    return {pair: count * size for pair, count in pairs.items() if pair[0] != pair[1]}


def double_tree(nodes: Sequence[str], size: float) -> Transfers:
    """Two binary trees carry half the buffer each, up and then down. One's leaves are the other's forks."""
    second = nodes[::-1] if len(nodes) % 2 == 0 else [*nodes[1:], nodes[0]]
    transfers: Transfers = {}
    for order in (nodes, second):
        for child, parent in _tree_edges(len(nodes)):
            for pair in ((order[child], order[parent]), (order[parent], order[child])):
                transfers[pair] = transfers.get(pair, 0) + size / 2
    return transfers


def _tree_edges(count: int) -> Iterator[tuple[int, int]]:
    """An in-order tree under node 0, in which the odd nodes are the leaves."""
    for child in range(1, count):
        bit = child & -child
        parent = (child ^ bit) | (bit << 1)
        yield child, parent if parent < count else child ^ bit
