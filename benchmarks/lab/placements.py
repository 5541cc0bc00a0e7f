"""Where the operator's planner puts one replica and then one gang, with and without knowing their classes."""

from typing import NamedTuple

from benchmarks.lab.network import LabError
from leafwise.api.network import TrafficClass
from leafwise.fabric.graph import FabricGraph
from leafwise.placement.demands import Agenda, Gang, PodSet, Policy, Service
from leafwise.placement.fit import Node, Shape
from leafwise.placement.planner import plan
from leafwise.placement.snapshot import Snapshot
from leafwise.placement.wiring import COMPUTE_ONLY, Wiring

_WHOLE_NODE = Shape((("nvidia.com/gpu", 8), ("pods", 1)), 8)


class Seats(NamedTuple):
    server: str
    workers: tuple[str, ...]


def place(graph: FabricGraph, workers: int, *, blind: bool) -> Seats:
    """Blind, the replica is light work. The gang is then still compact and in rank order."""
    offered = {"nvidia.com/gpu": 8, "pods": 110}
    nodes = (Node(name=host, allocatable=offered, accelerators=8) for host in graph.attachments)
    snapshot = Snapshot(Wiring([graph]), nodes)

    def start(work: str, agenda: Agenda) -> tuple[str, ...]:
        decided = plan(snapshot.occupancy(), agenda, Policy(), now=0)
        if work not in decided.starts:
            raise LabError(f"the {work} does not fit: {decided.waits[work].message}")
        return decided.starts[work]

    serves_as = TrafficClass.LIGHT if blind else TrafficClass.LATENCY
    service = Service(work="server", traffic_class=serves_as, shape=_WHOLE_NODE, waiting=1, replicas=1)
    server = start("server", Agenda(services=[service]))
    snapshot.set_claims("server", service.claims(server))
    serving = Service(work="server", traffic_class=serves_as, shape=_WHOLE_NODE, running=server, replicas=1)
    gang = Gang(
        work="gang",
        traffic_class=TrafficClass.BULK,
        use=COMPUTE_ONLY,
        pod_sets=(PodSet(workers, _WHOLE_NODE),),
    )
    return Seats(server[0], start("gang", Agenda(services=[serving], gangs=[gang])))
