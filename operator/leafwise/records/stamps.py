"""Stamps: the annotations that record a pod's allocation on the pod itself.

They are the only record of a single replica's placement, and let a gang's pod keep its class after its
Placement has gone.
"""

import math
import re

from leafwise.api import names
from leafwise.api.network import MAX_RAILS, Role, TrafficClass
from leafwise.api.partition import Lane
from leafwise.api.ref import WorkloadRef
from leafwise.placement.snapshot.allocations import NON_PREEMPTIBLE, PREEMPTIBLE, SERVICE, Allocation
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.records.objects import seconds, timestamp
from leafwise.records.pods import Pod


def stamps(allocation: Allocation) -> dict[str, str]:
    """The annotations that record this allocation."""
    marks = {
        names.CLASS_STAMP: allocation.traffic_class.value,
        names.NETWORK_STAMP: ",".join([*allocation.use.roles, *map(str, allocation.use.rails)]),
        names.NODE_STAMP: allocation.node,
        names.WORK_STAMP: allocation.ref,
    }
    if allocation.use.narrowed:
        marks[names.NARROWED_STAMP] = "true"
    if allocation.use.lane:
        marks[names.LANE_STAMP] = allocation.use.lane.value
    if allocation.kind == PREEMPTIBLE:
        marks[names.PREEMPTIBLE_STAMP] = "true"
    if allocation.ends_at < math.inf:
        marks[names.ENDS_STAMP] = timestamp(allocation.ends_at)
    return marks


def stamped_allocation(pod: Pod) -> Allocation | None:
    """The allocation in a pod's stamps. None if Leafwise did not place it, or its stamps are invalid."""
    marks = pod.annotations
    try:
        traffic_class = TrafficClass(marks[names.CLASS_STAMP])
        lane = Lane(marks[names.LANE_STAMP]) if names.LANE_STAMP in marks else None
        use = parse_use(marks[names.NETWORK_STAMP])._replace(
            narrowed=names.NARROWED_STAMP in marks, lane=lane
        )
        ends_at = seconds(marks[names.ENDS_STAMP]) if names.ENDS_STAMP in marks else math.inf
        ref = WorkloadRef.of(marks[names.WORK_STAMP])
    except (KeyError, OverflowError, ValueError):
        return None
    if names.PREEMPTIBLE_STAMP in marks:
        kind = PREEMPTIBLE
    else:
        is_endless = pod.endless and ends_at == math.inf
        kind = SERVICE if is_endless or traffic_class is TrafficClass.LATENCY else NON_PREEMPTIBLE
    return Allocation(pod.destination, pod.requirements, ref, kind, traffic_class, use, ends_at)


def parse_use(text: str) -> NetworkUse:
    """Parses roles and rail numbers, separated by commas. Raises ValueError for anything else."""
    words = re.findall(r"[^,\s]+", text)
    roles = {Role(word.capitalize()) for word in words if not word.isdecimal()}
    rails = {int(word) for word in words if word.isdecimal()}
    if rails and max(rails) >= MAX_RAILS:
        raise ValueError(text)
    return NetworkUse(tuple(role for role in Role if role in roles), tuple(sorted(rails)))
