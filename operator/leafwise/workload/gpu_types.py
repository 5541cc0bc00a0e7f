"""The SameGPUType condition, which says when the workers of a gang are on several kinds of GPU."""

from collections import Counter
from collections.abc import Iterable

from leafwise.placement.pending.reasons import counted, listed
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.workload.conditions import SAME_GPU_TYPE, Condition


def gpu_type_condition(snapshot: Snapshot, allocations: Iterable[Allocation]) -> Condition | None:
    """None for a gang that has no GPUs, and in a cluster with one kind that has no name."""
    if not any(map(any, snapshot.variety.gpu_kinds)):
        return None
    on_node = Counter(each.node for each in allocations if each.requirements.accelerators)
    pods = Counter[str]()
    for node, count in on_node.items():
        pods.update({str(kind): count for kind in snapshot.gpu_kinds([node])})
    if len(pods) < 2:
        return Condition(SAME_GPU_TYPE, True, "OneType", f"Its GPUs are {min(pods)}.") if pods else None
    parts = (f"{counted(count, 'pod')} on {kind}" for kind, count in sorted(pods.items()))
    text = f"Its GPUs are of {len(pods)} types: {listed(parts, 4)}. "
    text += "To wait for one type rather than mix them, name it in a node selector."
    return Condition(SAME_GPU_TYPE, False, "MixedTypes", text)
