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
from leafwise.fabric.graph import FabricGraph, build_graph
from leafwise.placement.claims import FIRM, LEAVING, Claim
from leafwise.placement.demands import Agenda, Gang, Plan, PodSet, Policy, Running, Service
from leafwise.placement.fit import Node, Shape
from leafwise.placement.occupancy import Occupancy
from leafwise.placement.planner import plan
from leafwise.placement.snapshot import Snapshot
from leafwise.placement.wiring import COMPUTE_ONLY, EVERY_FABRIC, Wiring

GPU = "nvidia.com/gpu"
BULK, LATENCY, LIGHT = TrafficClass.BULK, TrafficClass.LATENCY, TrafficClass.LIGHT
NOW = 1000.0


def shape(gpus: int = 8, cpu: int = 1000, **fields: Any) -> Shape:
    return Shape((("cpu", cpu), ("pods", 1), *([(GPU, gpus)] if gpus else [])), gpus, **fields)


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


def gang(work: str, size: int, gpus: int = 8, pod: Shape | None = None, **fields: Any) -> Gang:
    traffic_class = fields.setdefault("traffic_class", BULK)
    fields.setdefault("use", COMPUTE_ONLY if traffic_class is BULK else EVERY_FABRIC)
    fields.setdefault("pod_sets", (PodSet(size, pod or shape(gpus)),))
    fields.setdefault("waiting_since", NOW)
    return Gang(work=work, **{**fields, "kept": tuple(fields.get("kept", "").split())})


def light(work: str, size: int = 1, gpus: int = 8, **fields: Any) -> Gang:
    return gang(work, size, gpus, traffic_class=LIGHT, **fields)


def service(work: str, waiting: int = 0, on: str = "", gpus: int = 8, **fields: Any) -> Service:
    running = tuple(on.split())
    defaults = {"traffic_class": LATENCY, "shape": shape(gpus), "replicas": len(running) + waiting}
    return Service(work=work, waiting=waiting, running=running, **{**defaults, **fields})


def runs(
    work: str,
    on: str,
    gpus: int = 8,
    *,
    started: float = 0,
    ends_at: float = math.inf,
    budget: str = "",
    **fields: Any,
) -> Running:
    nodes = on.split()
    bound = gang(work, len(nodes), gpus, **fields)
    budgets = ((budget, len(nodes)),) if budget else ()
    claims = tuple(bound.claims(nodes, ends_at=ends_at))
    return Running(gang=bound, claims=claims, started=started, budgets=budgets)


def borrows(work: str, on: str, gpus: int = 8, **fields: Any) -> Running:
    return runs(work, on, gpus, preemptible=True, **fields)


def stranger(on: str, gpus: int = 8, pod: Shape | None = None) -> list[Claim]:
    return [Claim(name, pod or shape(gpus), "stranger", FIRM) for name in on.split()]


def leaving(work: str, on: str, traffic_class: TrafficClass = BULK, gpus: int = 8) -> list[Claim]:
    return [Claim(name, shape(gpus), work, LEAVING, traffic_class, ends_at=NOW) for name in on.split()]


Thing = Gang | Service | Running | Node | list[Claim] | list[Node]


@dataclass
class Row:
    """A cluster, what is in it and asked of it, and the whole of the answer that is expected."""

    name: str
    topology: str | Sequence[FabricGraph]
    things: Sequence[Thing]
    """A Node replaces the ordinary one of that name, or is one that the fabrics do not know."""
    starts: Mapping[str, str] = field(default_factory=dict)
    waits: Mapping[str, str] = field(default_factory=dict)
    keeps: Mapping[str, str] = field(default_factory=dict)
    evicts: Mapping[str, str] = field(default_factory=dict)
    says: Mapping[str, str] = field(default_factory=dict)
    room: Mapping[str, int] | None = None
    policy: Policy = field(default_factory=Policy)
    agenda: Agenda = field(default_factory=Agenda)

    def _all(self, kind: type) -> list[Any]:
        flat = (each for thing in self.things for each in (thing if isinstance(thing, list) else [thing]))
        return [each for each in flat if isinstance(each, kind)]

    def occupancy(self, step: int = 1) -> Occupancy:
        graphs = [fabric(self.topology)] if isinstance(self.topology, str) else self.topology
        nodes = {host: node(host) for graph in graphs for host in graph.attachments}
        nodes |= {each.name: each for each in self._all(Node)}
        claims = self._all(Claim) + [claim for each in self._all(Running) for claim in each.claims]
        claims += [claim for each in self._all(Service) for claim in each.claims(each.running)]
        snapshot = Snapshot(Wiring(graphs), list(nodes.values())[::step])
        for holder, claim in enumerate(claims[::step]):
            snapshot.set_claims(holder, [claim])
        return snapshot.occupancy()

    def plan(self, step: int = 1, explain: bool = True) -> Plan:
        """With a `step` of -1, everything arrives in the opposite order."""
        gangs, services, running = (self._all(kind)[::step] for kind in (Gang, Service, Running))
        agenda = replace(self.agenda, gangs=gangs, services=services, running=running)
        return plan(self.occupancy(step), agenda, self.policy, NOW, explain=explain)

    def check(self) -> None:
        answer = self.plan()
        got = {
            "starts": {work: " ".join(nodes) for work, nodes in answer.starts.items()},
            "waits": {work: wait.reason for work, wait in answer.waits.items()},
            "keeps": {work: " ".join(nodes) for work, nodes in answer.keeps.items()},
            "evicts": {work: eviction.reason for work, eviction in answer.evictions.items()},
        }
        expected = {part: getattr(self, part) for part in got}
        assert got == expected, f"{got} with {[wait.message for wait in answer.waits.values()]}"
        for work, words in self.says.items():
            assert words in answer.waits[work].message, answer.waits[work].message
        assert self.room is None or answer.room == self.room, answer.room
        assert self.plan(step=-1) == answer, "the order of arrival changed the answer"
        assert replace(self.plan(explain=False), waits=answer.waits) == answer, "explaining changed it"


def table(*rows: Row) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("row", rows, ids=[row.name for row in rows])
