"""The Isolated condition of the workloads that stray from their rails, and of those that they expose."""

from collections import defaultdict
from collections.abc import Sequence

from leafwise.fabric.devices import DeviceKind, device_kind
from leafwise.placement.pending.reasons import counted, listed, rails_in_words
from leafwise.telemetry.inventory import Inventory
from leafwise.telemetry.strays import Stray, exposed_to
from leafwise.telemetry.survey import BYTES_PER_GBIT
from leafwise.workload.conditions import ISOLATED, Condition

STRAYS = "StrayTraffic"
EXPOSED = "ExposedToStrayTraffic"


def stray_conditions(strays: Sequence[Stray], inventory: Inventory) -> dict[str, Condition]:
    """By workload. One that both strays and is exposed is told of what it can fix itself."""
    own = defaultdict(list)
    for stray in strays:
        own[stray.suspect.ref].append(stray)
    exposed = {ref: _exposed(theirs) for ref, theirs in exposed_to(strays, inventory).items()}
    return exposed | {ref: _straying(its) for ref, its in own.items()}


def _straying(strays: Sequence[Stray]) -> Condition:
    first = strays[0]
    suspect, port = first.suspect, first.port
    text = (
        f"Pod {suspect.pod[1]} should keep to {rails_in_words(suspect.use.rails)}, but {port.name} of "
        f"{port.node} (rail {port.rail}, leaf {port.leaf}) carried {first.rate / BYTES_PER_GBIT:,.2f} Gb/s, "
        "and no pod on that node may use it."
    )
    if first.others:
        names = listed("/".join(other.pod) for other in first.others)
        text += f" The port's counter cannot tell it from {names}."
    if more := len({(each.port.node, each.port.name) for each in strays}) - 1:
        pods = listed(dict.fromkeys(each.suspect.pod[1] for each in strays))
        text += f" So did {counted(more, 'more port')}; the pods are {pods}."
    return Condition(ISOLATED, False, STRAYS, f"{text} {_likely_cause(first)}")


def _likely_cause(stray: Stray) -> str:
    is_rdma = device_kind(stray.port.graph) is not DeviceKind.INTERFACE
    variable = "NCCL_IB_HCA" if is_rdma else "NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME"
    if stray.is_one_way:
        return (
            "The bytes go one way, so the likely cause is storage or another transfer over that port, by the "
            "pod or by the node: route it over another."
        )
    if not stray.suspect.is_told:
        return (
            f"The likely cause is that Leafwise does not set this pod's {variable}: set it to the devices of "
            "its rails, or leave it to a partition in the PlacementPolicy."
        )
    return (
        f"The likely cause is a script that exports its own {variable}, a library that does not read it, or "
        "devices that have other names in the pod."
    )


def _exposed(strays: Sequence[Stray]) -> Condition:
    suspect, port = strays[0].suspect, strays[0].port
    refs = listed(sorted({each.suspect.ref for each in strays}))
    leaves = sorted({f"{each.port.graph.name}/{each.port.leaf}" for each in strays})
    text = (
        f"Traffic of {refs} strays onto {counted(len(leaves), 'leaf', 'leaves')} that it uses "
        f"({listed(leaves)}). Pod {'/'.join(suspect.pod)} gave up {port.name} of {port.node}, which is busy."
    )
    return Condition(ISOLATED, False, EXPOSED, text)
