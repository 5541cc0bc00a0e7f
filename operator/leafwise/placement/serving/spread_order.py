"""Keeps a hard spread through a scale-down, which kube-scheduler has no say in."""

from collections import Counter
from collections.abc import Collection, Sequence

from leafwise.placement.snapshot.snapshot import Snapshot


def keeping_spread(
    snapshot: Snapshot, nodes: Sequence[str], keys: Collection[str], order: list[int]
) -> list[int]:
    """`order`, which indexes `nodes`, rearranged so that the domains of each key take turns.

    However many replicas go from its end, those that stay are then even. Where keys disagree, the one with
    the fewest domains decides.
    """
    states = [snapshot.state(node) for node in nodes] if keys else []
    by_key = [[state.node.labels.get(key) if state else None for state in states] for key in sorted(keys)]
    for domains in sorted(by_key, key=lambda domains: -len(set(domains))):
        seen, turn = Counter[str | None](), {}
        for index in order:
            turn[index] = seen[domains[index]]
            seen[domains[index]] += 1
        order = sorted(order, key=turn.__getitem__)
    return order
