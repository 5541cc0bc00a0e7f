"""The idle accelerators that each service keeps from training, so that a team can see what it costs."""

from collections import defaultdict
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.api.ref import WorkloadRef
from leafwise.placement.fit.gpus import Amount, node_gpus, pod_gpus
from leafwise.placement.snapshot.allocations import HELD, PRESENT, RESERVED, SERVING
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.snapshot.wiring import NetworkUse


class Fenced(NamedTuple):
    """Idle accelerators on nodes that are ready and schedulable."""

    reserved: Amount
    """Those that are reserved for the service."""
    closed: Amount
    """Those that nobody has reserved, on nodes that its leaves close to bulk gangs."""
    closed_alone: Amount
    """The part of `closed` that no other service closes, which would open if it moved or went."""


def fenced_by_service(planned: Snapshot, bulk: NetworkUse) -> dict[str, Fenced]:
    """`planned` has the reservations, and `bulk` is the smallest footprint that a bulk gang can have."""
    leaves: dict[str, int] = defaultdict(int)
    for reach, ref in planned.users(TrafficClass.LATENCY, PRESENT | SERVING):
        leaves[WorkloadRef.of(ref).with_variant(0)] |= reach.footprint
    reserved, closed, alone = (defaultdict[str, Amount](int) for _ in range(3))
    for cell, reach in planned.reaches(bulk) if leaves else ():
        closers = [ref for ref, footprint in leaves.items() if footprint & reach.footprint]
        for state in cell.nodes.values():
            if not state.node.ready or state.node.cordoned:
                continue
            taken = (each for each in state.allocations if not each.kind & (RESERVED | HELD))
            idle = max(
                node_gpus(state.node) - sum(pod_gpus(state.node, each.requirements) for each in taken), 0
            )
            for each in state.allocations:
                if each.kind == RESERVED:
                    # A reservation under a preemptible job leaves nothing idle.
                    amount = min(pod_gpus(state.node, each.requirements), idle)
                    reserved[each.ref] += amount
                    idle -= amount
            for ref in closers:
                closed[ref] += idle
                alone[ref] += idle * (len(closers) == 1)
    return {ref: Fenced(reserved[ref], closed[ref], alone[ref]) for ref in sorted(leaves)}
