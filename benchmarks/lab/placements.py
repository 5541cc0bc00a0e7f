"""Where the operator's planner puts one replica and then one gang, with and without knowing their classes."""

from typing import NamedTuple

from benchmarks.lab.network import LabError
from leafwise.api.network import TrafficClass
from leafwise.fabric.graph import FabricGraph
from leafwise.placement.demands import Gang, PodSet, Service
from leafwise.placement.fit.requirements import Node, PodRequirements
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.planner import plan
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.placement.snapshot.wiring import COMPUTE_ONLY, Wiring

_WHOLE_NODE = PodRequirements((("nvidia.com/gpu", 8), ("pods", 1)), 8)


class Seats(NamedTuple):
    server: str
    workers: tuple[str, ...]


def place(graph: FabricGraph, workers: int, *, blind: bool) -> Seats:
    """Blind, the replica is light work. The gang is then still compact and in rank order."""
    offered = {"nvidia.com/gpu": 8, "pods": 110}
    nodes = (Node(name=host, allocatable=offered, accelerators=8) for host in graph.attachments)
    cluster_state = ClusterState(Wiring([graph]), nodes)

    def start(work: str, inputs: SchedulingInput) -> tuple[str, ...]:
        decided = plan(cluster_state.snapshot(), inputs, Policy(), now=0)
        if work not in decided.starts:
            raise LabError(f"the {work} does not fit: {decided.pending[work].message}")
        return decided.starts[work]

    serves_as = TrafficClass.LIGHT if blind else TrafficClass.LATENCY
    service = Service(ref="server", traffic_class=serves_as, requirements=_WHOLE_NODE, waiting=1, replicas=1)
    server = start("server", SchedulingInput(services=[service]))
    cluster_state.set_allocations("server", service.allocations(server))
    serving = Service(
        ref="server", traffic_class=serves_as, requirements=_WHOLE_NODE, running=server, replicas=1
    )
    gang = Gang(
        ref="gang",
        traffic_class=TrafficClass.BULK,
        use=COMPUTE_ONLY,
        pod_sets=(PodSet(workers, _WHOLE_NODE),),
    )
    return Seats(server[0], start("gang", SchedulingInput(services=[serving], gangs=[gang])))
