"""Short ways to write a cluster and its work, so that a test fits in a table row.

A topology is drawn as text: ``"aaa bb | cccc"`` is leaf groups a and b under one spine and c under another,
with nodes a1, a2, a3, b1... Each node has 8 GPUs and two rails, and group a's leaves are a-r0 and a-r1.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pytest

from leafwise.api.fabric import FabricSpec, SwitchSpec, WiringEntry
from leafwise.api.names import NVLINK_LABEL
from leafwise.api.network import Role, TrafficClass
from leafwise.api.partition import Lane
from leafwise.fabric.graph import FabricGraph, build_graph
from leafwise.placement.demands import Gang, PodSet, Running, Service
from leafwise.placement.fit.requirements import Node, PodRequirements
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.planner import plan
from leafwise.placement.result import SchedulingResult
from leafwise.placement.snapshot.allocations import NON_PREEMPTIBLE, TERMINATING, Allocation
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.snapshot.wiring import COMPUTE_ONLY, EVERY_FABRIC, Wiring

GPU = "nvidia.com/gpu"
BULK, LATENCY, LIGHT = TrafficClass.BULK, TrafficClass.LATENCY, TrafficClass.LIGHT
NOW = 1000.0
ON_RAIL = EVERY_FABRIC.narrowed_to((1,))
OFF_RAIL = COMPUTE_ONLY.narrowed_to((0,))
IN_LANE = EVERY_FABRIC._replace(lane=Lane.LATENCY)
BULK_LANE = COMPUTE_ONLY._replace(lane=Lane.BULK)
UNPROTECTED = EVERY_FABRIC._replace(lane=Lane.UNPROTECTED)


def requirements(gpus: int = 8, cpu: int = 1000, **fields: Any) -> PodRequirements:
    return PodRequirements((("cpu", cpu), ("pods", 1), *([(GPU, gpus)] if gpus else [])), gpus, **fields)


def node(name: str, gpus: int = 8, pods: int = 110, **fields: Any) -> Node:
    return Node(name=name, allocatable={"cpu": 64_000, "pods": pods, GPU: gpus}, accelerators=gpus, **fields)


def nvlink(*domains: str) -> list[Node]:
    """``nvlink("a1 a2", "a3 a4")`` is two NVLink domains."""
    return [
        node(name, labels={NVLINK_LABEL: f"clique-{index}"})
        for index, names in enumerate(domains)
        for name in names.split()
    ]


def cables(drawing: str) -> dict[str, str]:
    return {
        f"{group[0]}{number}": f"{group[0]}-r0 {group[0]}-r1"
        for group in drawing.replace("|", " ").split()
        for number in range(1, len(group) + 1)
    }


def fabric(
    drawing: str, recabled: Mapping[str, str] | None = None, role: Role = Role.COMPUTE, name: str = ""
) -> FabricGraph:
    """`recabled` gives nodes other leaves, such as ``{"a1": "a-r0 -"}``; ``-`` is a port with no cable."""
    wiring = tuple(
        WiringEntry(nodes=host, leaves=tuple(leaf.strip("-") for leaf in leaves.split()))
        for host, leaves in {**cables(drawing), **(recabled or {})}.items()
    )
    switches = tuple(
        SwitchSpec(name=f"{group[0]}-r{rail}", parent=f"spine-{index}")
        for index, groups in enumerate(drawing.split("|"))
        for group in groups.split()
        for rail in range(2)
    )
    return build_graph(name or role.lower(), FabricSpec(role=role, wiring=wiring, switches=switches))


def gang(ref: str, size: int, gpus: int = 8, pod: PodRequirements | None = None, **fields: Any) -> Gang:
    traffic_class = fields.setdefault("traffic_class", BULK)
    fields.setdefault("use", COMPUTE_ONLY if traffic_class is BULK else EVERY_FABRIC)
    fields.setdefault("pod_sets", (PodSet(size, pod or requirements(gpus)),))
    fields.setdefault("waiting_since", NOW)
    return Gang(ref=ref, **{**fields, "nominated": tuple(fields.get("nominated", "").split())})


def may_narrow(ref: str, size: int, lane: Lane | None = None, **fields: Any) -> Gang:
    """A bulk gang that can give up rail 1."""
    whole = COMPUTE_ONLY._replace(lane=lane)
    return gang(ref, size, use=whole.narrowed_to((0,)), every_rail=whole, **fields)


def light(ref: str, size: int = 1, gpus: int = 8, **fields: Any) -> Gang:
    return gang(ref, size, gpus, traffic_class=LIGHT, **fields)


def service(ref: str, waiting: int = 0, on: str = "", gpus: int = 8, **fields: Any) -> Service:
    running = tuple(on.split())
    defaults = {
        "traffic_class": LATENCY,
        "requirements": requirements(gpus),
        "replicas": len(running) + waiting,
    }
    return Service(ref=ref, waiting=waiting, running=running, **{**defaults, **fields})


def runs(
    ref: str,
    on: str,
    gpus: int = 8,
    *,
    started: float = 0,
    ends_at: float = math.inf,
    budget: str = "",
    **fields: Any,
) -> Running:
    nodes = on.split()
    bound = gang(ref, len(nodes), gpus, **fields)
    budgets = ((budget, len(nodes)),) if budget else ()
    allocations = tuple(bound.allocations(nodes, ends_at=ends_at))
    return Running(gang=bound, allocations=allocations, started=started, budgets=budgets)


def borrows(ref: str, on: str, gpus: int = 8, **fields: Any) -> Running:
    return runs(ref, on, gpus, preemptible=True, **fields)


def stranger(on: str, gpus: int = 8, pod: PodRequirements | None = None) -> list[Allocation]:
    return [Allocation(name, pod or requirements(gpus), "stranger", NON_PREEMPTIBLE) for name in on.split()]


def terminating(ref: str, on: str, traffic_class: TrafficClass = BULK, gpus: int = 8) -> list[Allocation]:
    return [
        Allocation(name, requirements(gpus), ref, TERMINATING, traffic_class, ends_at=NOW)
        for name in on.split()
    ]


Thing = Gang | Service | Running | Node | list[Allocation] | list[Node]


@dataclass
class Row:
    """A cluster, what is in it and asked of it, and the whole of the answer that is expected."""

    name: str
    topology: str | Sequence[FabricGraph]
    things: Sequence[Thing]
    """A Node replaces the ordinary one of that name, or is one that the fabrics do not know."""
    starts: Mapping[str, str] = field(default_factory=dict)
    pending: Mapping[str, str] = field(default_factory=dict)
    nominations: Mapping[str, str] = field(default_factory=dict)
    evicts: Mapping[str, str] = field(default_factory=dict)
    narrowed: str = ""
    """The gangs that give up a rail."""
    says: Mapping[str, str] = field(default_factory=dict)
    capacity: Mapping[str, int] | None = None
    policy: Policy = field(default_factory=Policy)
    inputs: SchedulingInput = field(default_factory=SchedulingInput)

    def _all(self, kind: type) -> list[Any]:
        flat = (each for thing in self.things for each in (thing if isinstance(thing, list) else [thing]))
        return [each for each in flat if isinstance(each, kind)]

    def snapshot(self, step: int = 1) -> Snapshot:
        graphs = [fabric(self.topology)] if isinstance(self.topology, str) else self.topology
        nodes = {host: node(host) for graph in graphs for host in graph.attachments}
        nodes |= {each.name: each for each in self._all(Node)}
        allocations = self._all(Allocation) + [
            allocation for each in self._all(Running) for allocation in each.allocations
        ]
        allocations += [
            allocation for each in self._all(Service) for allocation in each.allocations(each.running)
        ]
        cluster_state = ClusterState(Wiring(graphs), list(nodes.values())[::step])
        for holder, allocation in enumerate(allocations[::step]):
            cluster_state.set_allocations(holder, [allocation])
        return cluster_state.snapshot()

    def plan(self, step: int = 1, explain: bool = True) -> SchedulingResult:
        """With a `step` of -1, everything arrives in the opposite order."""
        gangs, services, running = (self._all(kind)[::step] for kind in (Gang, Service, Running))
        inputs = replace(self.inputs, gangs=gangs, services=services, running=running)
        return plan(self.snapshot(step), inputs, self.policy, NOW, explain=explain)

    def check(self) -> None:
        answer = self.plan()
        got = {
            "starts": {ref: " ".join(nodes) for ref, nodes in answer.starts.items()},
            "pending": {ref: pending.reason for ref, pending in answer.pending.items()},
            "nominations": {ref: " ".join(nodes) for ref, nodes in answer.nominations.items()},
            "evicts": {ref: eviction.reason for ref, eviction in answer.evictions.items()},
            "narrowed": " ".join(sorted(ref for ref, use in answer.footprints.items() if use.narrowed)),
        }
        expected = {part: getattr(self, part) for part in got}
        assert got == expected, f"{got} with {[pending.message for pending in answer.pending.values()]}"
        for ref, words in self.says.items():
            assert words in answer.pending[ref].message, answer.pending[ref].message
        assert self.capacity is None or answer.reserved_capacity == self.capacity, answer.reserved_capacity
        assert self.plan(step=-1) == answer, "the order of arrival changed the answer"
        assert replace(self.plan(explain=False), pending=answer.pending) == answer, "explaining changed it"


def table(*rows: Row) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("row", rows, ids=[row.name for row in rows])
