"""The experiment on rails and lanes: one replica calls another while a gang trains in the same leaf groups.

The network and the programs are the same in every case. Only the pods' variables differ.
"""

from dataclasses import dataclass, field
from functools import partial

from benchmarks.lab.experiments import Path, Samples, figures, serve_beside_training
from benchmarks.lab.marks import VARIABLE, traffic_class
from benchmarks.lab.network import Network
from benchmarks.lab.pods import Pod, Pods
from benchmarks.lab.training import INTERFACES, Gang
from leafwise.api.base import Json
from leafwise.fabric.graph import FabricGraph
from leafwise.traffic.collectives import Algorithm, TrainingStep

TRAINING = TrainingStep(bytes_per_step=6 * 2**20, compute_seconds=0.1, algorithm=Algorithm.RING)
# gloo puts each collective on one interface, in turn. Twelve spread evenly over three rails or four.
BUCKETS = 12


@dataclass
class Tally:
    """What one case has shown, over its rounds."""

    samples: Samples = field(default_factory=Samples)
    sent: dict[str, int] = field(default_factory=dict)
    """By interface, the bytes that the workers' nodes sent from before the gang started until it was gone."""
    sent_first: int = 0
    """The bytes that took the first queue of the server's uplink."""


def measure(network: Network, graph: FabricGraph, pods: Pods, seconds: float, tally: Tally) -> None:
    server, caller = pods.replicas
    rail = graph.rails.index(_interface(server))
    path = Path(
        caller=caller.node,
        server=server.node,
        address=network.address(server.node, rail),
        leaf=graph.attachments[server.node].leaves[rail],
        caller_mark=traffic_class(caller.environment),
        server_mark=traffic_class(server.environment),
    )
    network.forget_neighbours()
    before, first_before = _sent(network, graph, pods), network.sent_up_first(path.leaf)
    serve_beside_training(
        network, path, partial(Gang, network, pods.workers, TRAINING, BUCKETS), seconds, tally.samples
    )
    tally.sent_first += network.sent_up_first(path.leaf) - first_before
    for interface, count in _sent(network, graph, pods).items():
        tally.sent[interface] = tally.sent.get(interface, 0) + count - before[interface]


def summarise(pods: Pods, tally: Tally) -> Json:
    return {
        "replicas": _described(pods.replicas),
        "workers": _described(pods.workers),
        "idle": figures(tally.samples.idle),
        "loaded": figures(tally.samples.loaded),
        "workerBytes": tally.sent,
        "firstQueueBytes": tally.sent_first,
    }


def _interface(replica: Pod) -> str:
    """The last of its own. With every rail that is the latency rail too, so all cases take the same path."""
    return replica.environment[INTERFACES].split(",")[-1]


def _sent(network: Network, graph: FabricGraph, pods: Pods) -> dict[str, int]:
    return {name: sum(network.sent_by(pod.node, name) for pod in pods.workers) for name in graph.rails}


def _described(pods: list[Pod]) -> Json:
    def values(variable: str) -> str:
        return " or ".join(sorted({pod.environment.get(variable, "unset") for pod in pods}))

    return {"nodes": [pod.node for pod in pods], "interfaces": values(INTERFACES), "mark": values(VARIABLE)}
