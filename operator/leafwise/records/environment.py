"""Between a pod's network variables and its footprint, in both directions.

`variable_values` fills the variables in for the footprint that a pod was granted. `real_use` gives the
footprint that a pod would really have, since a variable that the user sets always wins.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.network import Role, TrafficClass
from leafwise.api.partition import Lane, LaneMarks, Lanes, Partition
from leafwise.fabric.devices import DeviceKind, Devices, device_kind, lane_problem
from leafwise.fabric.graph import FabricGraph
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.wiring import NetworkUse, Wiring
from leafwise.records.variables import VARIABLES, Environment, Environments, Selects, Variable

_RDMA_UNNAMED = (
    "its pods use RDMA, and the Compute Fabric names only network interfaces: give it the transport RoCE and "
    "the RDMA devices"
)


class RealUse(NamedTuple):
    use: NetworkUse
    obstacle: str = ""
    """Why it is wider than the one that was wanted, as a clause with its fix."""


def variable_values(allocation: Allocation, wiring: Wiring, partition: Partition) -> dict[Variable, str]:
    """The values for a pod with this allocation. A light pod gets the bulk marks."""
    values: dict[Variable, str] = {}
    use, found = allocation.use, _ports(allocation, wiring)
    if found and use.sends_on(Role.COMPUTE) and (partition.is_set or use.narrowed):
        graph, ports = found
        devices = [name for rail, name in enumerate(ports) if name and (rail in use.rails or not use.rails)]
        kind = device_kind(graph)
        if kind and devices:
            selecting = (each for each in VARIABLES if each.takes(kind))
            values |= {each: each.spell(devices, kind, graph.device_names) for each in selecting}
    if partition.lanes:
        is_latency = allocation.traffic_class is TrafficClass.LATENCY
        marks = partition.lanes.latency if is_latency else partition.lanes.bulk
        values |= {each: str(each.mark(marks)) for each in VARIABLES if each.mark(marks) is not None}
    return values


def _ports(allocation: Allocation, wiring: Wiring) -> tuple[FabricGraph, Sequence[str]] | None:
    """The pod's Compute fabric, and its node's device on each rail that is cabled.

    A gang's launcher may be on no such fabric. It gets the RDMA devices of the workers, where all nodes name
    theirs alike, so that `mpirun -x` can pass them on.
    """
    graph = wiring.compute_graph(allocation.node)
    attachment = graph.find(allocation.node) if graph else None
    if graph and attachment:
        return graph, [
            leaf and name for name, leaf in zip(attachment.devices, attachment.leaves, strict=True)
        ]
    devices = wiring.devices
    if (
        Role.COMPUTE in allocation.use.roles
        and len(devices.namings) == 1
        and DeviceKind.RDMA in devices.kinds
    ):
        return next(each for each in wiring.graphs if each.role is Role.COMPUTE), min(devices.namings)
    return None


@lru_cache(maxsize=1024)
def real_use(
    wanted: NetworkUse, environments: Environments, partition: Partition, devices: Devices
) -> RealUse:
    """What pods with these environments would use, if they were granted `wanted`.

    Without a partition, the rails that a workload states are taken on trust.
    """
    use, obstacles = wanted, []
    if wanted.rails and (wanted.narrowed or partition.is_set):
        rails = set(wanted.rails)
        for reached, obstacle in _rails_reached(environments, devices):
            if not reached <= rails:
                rails |= reached
                obstacles.append(obstacle)
        if obstacles:
            is_all = rails >= set(range(devices.rails))
            use = (
                use._replace(rails=(), narrowed=False) if is_all else use._replace(rails=tuple(sorted(rails)))
            )
    if wanted.lane in (Lane.BULK, Lane.LATENCY):
        causes = _why_unmarked(environments, _marks(partition.lanes, wanted.lane))
        unmarked = next(chain(_why_no_lanes(partition.lanes, devices), causes), None)
        if unmarked is not None:
            use = use._replace(lane=None)
            obstacles.append(unmarked)
    return RealUse(use, next(filter(None, obstacles), ""))


def keeps_lane(
    lane: Lane, environments: Environments, annotations: Mapping[str, str], lanes: Lanes | None
) -> bool:
    """Whether a running pod's marks are still those of its lane. The policy may have been edited since."""
    if lane is Lane.UNPROTECTED:
        return True
    marks = _marks(lanes, lane)
    given = {variable for each in environments for variable in each.given}
    return next(_why_unmarked(environments, marks), None) is None and all(
        annotations.get(variable.annotation) == str(variable.mark(marks))
        for variable in given
        if marks and variable.mark(marks) is not None
    )


def _marks(lanes: Lanes | None, lane: Lane) -> LaneMarks | None:
    if lanes is None:
        return None
    return lanes.latency if lane is Lane.LATENCY else lanes.bulk


def _rails_reached(environments: Environments, devices: Devices) -> Iterator[tuple[set[int], str]]:
    """The rails that the containers reach whatever they are granted, each set with its cause.

    NCCL's variable must be there. A user who has set that, and no other library's, is taken to use only NCCL.
    """
    every_rail = set(range(devices.rails))
    if devices.problem:
        yield every_rail, devices.problem
    selecting = [each for each in VARIABLES if any(map(each.takes, devices.kinds))]
    for environment in environments:
        if environment.asks_for_rdma and DeviceKind.RDMA not in devices.kinds:
            yield every_rail, _RDMA_UNNAMED
        own = dict(environment.own)
        for variable in selecting:
            value = own.get(variable)
            if value is not None:
                ports = (port for naming in devices.namings for port in enumerate(naming))
                rails = {rail for rail, name in ports if name and variable.matches(value, name)}
                # A list that matches nothing may name devices that were renamed.
                yield rails or every_rail, _set_by_user(variable)
            elif variable in own:
                yield every_rail, _set_by_user(variable)
            elif variable not in environment.given and (variable.is_nccl or environment.config_map):
                yield every_rail, _not_given(variable, environment)


def _why_no_lanes(lanes: Lanes | None, devices: Devices) -> Iterator[str]:
    for transport in sorted(devices.transports):
        problem = lane_problem(lanes, transport) if lanes else None
        if problem:
            yield f"the Compute fabric {problem[1]}"


def _why_unmarked(environments: Environments, marks: LaneMarks | None) -> Iterator[str]:
    if marks is None:
        yield ""
        return
    for environment in environments:
        own = dict(environment.own)
        for variable in VARIABLES:
            mark = variable.mark(marks)
            if mark is None or variable in environment.given:
                continue
            if variable in own and (own[variable] or "").strip() != str(mark):
                yield _set_by_user(variable)
            elif variable not in own and (variable.is_nccl or environment.config_map):
                yield _not_given(variable, environment)


def _set_by_user(variable: Variable) -> str:
    name = " or ".join(variable.all_names)
    return f"its pods set {name} themselves: remove it from the template, and Leafwise will set it"


def _not_given(variable: Variable, environment: Environment) -> str:
    if environment.config_map:
        return (
            f"its pods take variables from ConfigMap {environment.config_map}, which may set "
            f'{variable.name}: annotate the template {names.OVERRIDE_ANNOTATION}: "true", and Leafwise '
            "will overrule that"
        )
    if variable.selects is Selects.INTERFACES:
        return (
            f"its pods lack {variable.name}, which only new pods with their node's interfaces are given: "
            "have them made again with hostNetwork or a Multus network, and with Leafwise's webhook on"
        )
    return (
        f"its pods lack {variable.name}, as they were made before the partition or without Leafwise's "
        "webhook: have them made again, with the webhook on"
    )
