"""From a collective's hops and bytes to its time."""

import math
from typing import NamedTuple

from leafwise.api.traffic import Collective
from leafwise.traffic.collectives import Algorithm, ring_factor, tree_factor


class Latency(NamedTuple):
    hops: int = 0
    hop_seconds: float = 0

    def added_to(self, transfer_seconds: float) -> float:
        """The collective's time, given that of its bytes on its slowest link.

        The last term is the cost of cutting a message into chunks of the best size for a pipeline. Without
        it, messages of a few megabytes come out about twice as fast as nccl-tests measures them.
        """
        chunking = 2 * math.sqrt(2 * self.hop_seconds * transfer_seconds)
        return self.hops * self.hop_seconds + transfer_seconds + chunking


class Unhindered(NamedTuple):
    """Nodes that only their own ports hold back."""

    nodes: int
    ranks: int
    node_rate: float
    """Bytes a second, over all rails."""
    hop_seconds: float

    def latency(self, collective: Collective, algorithm: Algorithm) -> Latency:
        passes = 2 if collective is Collective.ALL_REDUCE else 1
        depth = {Algorithm.RING: self.nodes - 1, Algorithm.TREE: math.ceil(math.log2(self.nodes))}
        return Latency(passes * depth.get(algorithm, 1), self.hop_seconds)

    def copies(self, collective: Collective, algorithm: Algorithm) -> float:
        """How many times one rank's buffer the busiest node sends."""
        if algorithm is Algorithm.RING:
            return ring_factor(collective, self.ranks)
        if algorithm is Algorithm.TREE:
            return tree_factor(self.nodes)
        if algorithm is Algorithm.IN_NETWORK:
            return 1
        return self.ranks / self.nodes * (1 - 1 / self.nodes)

    def seconds(self, collective: Collective, algorithm: Algorithm, size: float) -> float:
        copies = self.copies(collective, algorithm)
        return self.latency(collective, algorithm).added_to(copies * size / self.node_rate)

    def ring_or_tree(self, size: float) -> Algorithm:
        """For an all-reduce. Like NCCL, it chooses by size and count, and does not see the switches."""
        # Between two nodes a tree sends less, but links inside the node may then hold it back.
        choices = (Algorithm.RING,) if self.nodes == 2 else (Algorithm.RING, Algorithm.TREE)
        return min(choices, key=lambda algorithm: self.seconds(Collective.ALL_REDUCE, algorithm, size))
