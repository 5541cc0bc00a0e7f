"""The simulated machines. A set of nodes is an integer with one bit for each, for speed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import or_

from leafwise.fabric.graph import FabricGraph
from leafwise.fabric.names import natural_key
from leafwise.fabric.racks import racks

GPU = "nvidia.com/gpu"

NodeSet = int
Rails = tuple[int, ...]
"""Empty means all."""


def members(nodes: NodeSet) -> Iterator[int]:
    """The node numbers in a set, lowest first."""
    while nodes:
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest


def node_set(nodes: Iterable[int]) -> NodeSet:
    return sum([1 << node for node in nodes])


class Cluster:
    """The GPU nodes of a fabric, numbered in the order spine, leaf group, name.

    A host with at most half the ports of the usual one is taken for a login or storage host, and left out.
    """

    def __init__(
        self, graph: FabricGraph, gpus_per_node: int = 8, nvlink_domain_size: int | None = None
    ) -> None:
        ports = {host: sum(map(bool, each.leaves)) for host, each in graph.attachments.items()}
        usual = max(Counter(ports.values()).items(), key=lambda pair: pair[0] * pair[1])[0]
        hosts = [each for host, each in graph.attachments.items() if 2 * ports[host] > usual]
        hosts.sort(key=lambda each: [natural_key(name) for name in (each.spine, each.group, each.host)])
        self.graph = graph
        self.gpus_per_node = gpus_per_node
        self.names = [each.host for each in hosts]
        self.nvlink = racks(graph, self.names, nvlink_domain_size) if nvlink_domain_size else {}
        """The NVLink domain of each node, by name."""
        self.index = {name: node for node, name in enumerate(self.names)}
        self.everything: NodeSet = (1 << len(hosts)) - 1
        self.groups, self.group_of = _partition([each.group for each in hosts])
        self.spines, self.spine_of = _partition([each.spine for each in hosts])
        self._cablings, cabling_of = _partition([each.leaves for each in hosts])
        self._leaves = list(dict(zip(cabling_of, (each.leaves for each in hosts), strict=True)).values())
        self._around: dict[tuple[Rails, Rails], list[NodeSet]] = {}
        self.neighbours = [self._neighbours((), ())[cabling] for cabling in cabling_of]
        """For each node, those with which it shares a leaf, itself included."""

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def gpus(self) -> int:
        return self.size * self.gpus_per_node

    def around(self, nodes: NodeSet, rails: Rails = (), their_rails: Rails = ()) -> NodeSet:
        """The nodes that share a leaf with any of these, when each side keeps to its rails."""
        found = 0
        for alike, neighbours in zip(self._cablings, self._neighbours(rails, their_rails), strict=True):
            if alike & nodes:
                found |= neighbours
        return found

    def _neighbours(self, rails: Rails, their_rails: Rails) -> list[NodeSet]:
        """For each way in which nodes are cabled."""
        if (rails, their_rails) not in self._around:
            on_leaf: dict[str, NodeSet] = defaultdict(int)
            for alike, leaves in zip(self._cablings, self._leaves, strict=True):
                for leaf in _on_rails(leaves, their_rails):
                    on_leaf[leaf] |= alike
            self._around[rails, their_rails] = [
                reduce(or_, (on_leaf[leaf] for leaf in _on_rails(leaves, rails)), 0)
                for leaves in self._leaves
            ]
        return self._around[rails, their_rails]


def _on_rails(leaves: Sequence[str], rails: Rails) -> list[str]:
    return [leaf for rail, leaf in enumerate(leaves) if leaf and (rail in rails or not rails)]


def _partition(keys: Sequence[object]) -> tuple[list[NodeSet], list[int]]:
    """The set of nodes for each distinct key, and each node's place in that list."""
    number = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    sets = [0] * len(number)
    for node, key in enumerate(keys):
        sets[number[key]] |= 1 << node
    return sets, [number[key] for key in keys]
