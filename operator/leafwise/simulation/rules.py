"""How the peers choose whole nodes for a gang: Kueue 0.19, Slurm 26.05, Volcano 1.15 and kube-scheduler.

A rule is given enough free nodes for the gang, and returns those that it takes, in rank order.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from random import Random

from leafwise.simulation.cluster import Cluster, NodeSet, members

Rule = Callable[[Cluster, NodeSet, int, Random], list[int]]


def kueue(cluster: Cluster, free: NodeSet, size: int, _: Random) -> list[int]:
    """Topology-aware scheduling, BestFit, with the leaf as the preferred level."""
    if leaf := _smallest_that_holds(_within(cluster.groups, free), size):
        return _first(leaf, size)
    for level in (cluster.spines, cluster.groups):
        free = _fill(_within(level, free), size)
    return _first(free, size)


def slurm(cluster: Cluster, free: NodeSet, size: int, _: Random) -> list[int]:
    """topology/tree. Summed hop distance is least under the spine that has most of the leaves taken."""
    nodes: list[int] = []
    taken_under = [0] * len(cluster.spines)
    while missing := size - len(nodes):
        leaves = _within(cluster.groups, free)
        closeness = [taken_under[cluster.spine_of[leaf.bit_length() - 1]] for leaf in leaves]
        most = max(closeness)
        nearest = [leaf for leaf, each in zip(leaves, closeness, strict=True) if each == most]
        leaf = _smallest_that_holds(nearest, missing) or max(nearest, key=int.bit_count)
        nodes += _first(leaf, missing)
        taken_under[cluster.spine_of[nodes[-1]]] += 1
        free &= ~leaf
    return sorted(nodes)


def volcano(cluster: Cluster, free: NodeSet, size: int, chance: Random) -> list[int]:
    """network-topology-aware: the fullest domain of the lowest tier that holds it, filled leaf by leaf."""
    for tier in (cluster.groups, cluster.spines):
        if holding := [domain for domain in tier if (domain & free).bit_count() >= size]:
            free &= min(holding, key=lambda domain: (domain & free).bit_count() / domain.bit_count())
            break
    nodes: list[int] = []
    while missing := size - len(nodes):
        near = free & cluster.spines[cluster.spine_of[nodes[-1]]] if nodes else 0
        leaf = cluster.groups[cluster.group_of[chance.choice(list(members(near or free)))]]
        nodes += _first(leaf & free, missing)
        free &= ~leaf
    return nodes


def kube_scheduler(_: Cluster, free: NodeSet, size: int, chance: Random) -> list[int]:
    """Random nodes: empty nodes all score alike, and kube-scheduler breaks ties at random."""
    return chance.sample(list(members(free)), size)


def _within(domains: Sequence[NodeSet], free: NodeSet) -> list[NodeSet]:
    return [part for domain in domains if (part := domain & free)]


def _first(nodes: NodeSet, count: int) -> list[int]:
    return list(islice(members(nodes), count))


def _smallest_that_holds(domains: Sequence[NodeSet], size: int) -> NodeSet:
    return min([each for each in domains if each.bit_count() >= size], key=int.bit_count, default=0)


def _fill(domains: Sequence[NodeSet], size: int) -> NodeSet:
    """The pool of whole domains, largest first, and of the smallest that holds the remainder."""
    left = sorted(domains, key=int.bit_count, reverse=True)
    pool = 0
    while not (last := _smallest_that_holds(left, size - pool.bit_count())):
        pool |= left.pop(0)
    return pool | last
