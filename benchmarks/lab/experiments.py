"""What the lab measures, with the traffic model's prediction beside it."""

import math
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from benchmarks.lab.hosts import FORK, Program
from benchmarks.lab.network import BUFFER_BYTES, CLIENT, SCALE, LabError, Network, bytes_per_second
from benchmarks.lab.placements import Seats
from benchmarks.lab.serving import request, serve
from benchmarks.lab.training import Gang, Step
from leafwise.api.base import Json
from leafwise.api.traffic import Collective
from leafwise.fabric.graph import FabricGraph
from leafwise.traffic.collectives import Algorithm, Workload
from leafwise.traffic.contention import Contention
from leafwise.traffic.model import TrafficModel

TRAINING = Workload(bytes_per_step=3 * 2**19, compute_seconds=0.1, algorithm=Algorithm.RING)
_SENDING = replace(TRAINING, compute_seconds=0)

# Each tries one term of the model: the nodes of each gang, by rank, and what they run.
CHECKS = {
    "all-reduce under one leaf": (["b1 b2 b3"], _SENDING),
    "all-reduce, ranks in leaf order": (["b1 b2 c1 c2"], _SENDING),
    "all-reduce, ranks interleaved": (["b1 c1 b2 c2"], _SENDING),
    "all-gather": (["b1 b2 c1 c2"], replace(_SENDING, collective=Collective.ALL_GATHER)),
    "all-to-all": (["b1 b2 c1 c2"], replace(_SENDING, collective=Collective.ALL_TO_ALL)),
    "two all-reduces on the same uplinks": (["b1 c1", "b2 c2"], _SENDING),
}
_STEPS_PER_CHECK = 6
_WATCHED_LEAF = "leaf-b"


@dataclass
class Samples:
    """Seconds. Idle is without the other workload, loaded is with it."""

    idle_requests: list[float] = field(default_factory=list)
    loaded_requests: list[float] = field(default_factory=list)
    idle_steps: list[float] = field(default_factory=list)
    loaded_steps: list[float] = field(default_factory=list)
    uplink_rates: list[float] = field(default_factory=list)
    """Bytes a second from the server's leaf, while loaded."""


def measure(network: Network, graph: FabricGraph, seats: Seats, seconds: float, samples: Samples) -> None:
    """Requests alone, then the gang alone, then both."""
    address, listening = network.addresses[seats.server], FORK.Event()
    leaf = graph.attachments[seats.server].leaves[0]

    def requests() -> list[float]:
        with Program(network, CLIENT, partial(request, address, seconds)) as client:
            return client.result()

    with Program(network, seats.server, partial(serve, address, listening)):
        if not listening.wait(20):
            raise LabError("the server did not start")
        samples.idle_requests += requests()
        with Gang(network, seats.workers, TRAINING) as gang:
            gang.wait_for_steps(3)
            began, sent = time.monotonic(), network.sent_up(leaf)
            samples.loaded_requests += requests()
            ended = time.monotonic()
            samples.uplink_rates.append((network.sent_up(leaf) - sent) / (ended - began))
            steps = gang.stop()[1:]
    samples.idle_steps += _lengths([step for step in steps if step.end <= began])
    samples.loaded_steps += _lengths([step for step in steps if step.end > began and step.start < ended])


def summarise(graph: FabricGraph, seats: Seats, samples: Samples) -> Json:
    predicted = _predict(graph, [seats.workers], TRAINING)
    leaf = graph.attachments[seats.server].leaves[0]
    traffic = predicted.jobs["0"]
    busy_seconds = traffic.uplink_bytes.get(leaf, 0) / predicted.model.links.capacity[leaf]
    rate = bytes_per_second(graph.switches[leaf].uplink_gbps or math.inf)
    # A queue forms only at the link that holds the collective back. A request meets it in both directions.
    queues = busy_seconds > 0.999 * traffic.transfer_seconds
    return {
        "server": seats.server,
        "workers": seats.workers,
        "idle": _figures(samples.idle_requests, samples.idle_steps),
        "loaded": _figures(samples.loaded_requests, samples.loaded_steps),
        "serverUplinkLoad": round(statistics.mean(samples.uplink_rates) / rate, 3),
        "predicted": {
            "stepMs": _ms(traffic.step_seconds),
            "serverUplinkLoad": round(predicted.uplink_shares("0").get(leaf, 0), 3),
            "mostQueueingMs": _ms(2 * BUFFER_BYTES / rate) if queues else 0,
        },
    }


def check(network: Network, graph: FabricGraph, name: str) -> Json:
    placed, workload = CHECKS[name]
    gangs_nodes = [nodes.split() for nodes in placed]
    sent = network.sent_up(_WATCHED_LEAF)
    with ExitStack() as stack:
        gangs = [stack.enter_context(Gang(network, nodes, workload)) for nodes in gangs_nodes]
        for gang in gangs:
            gang.wait_for_steps(_STEPS_PER_CHECK)
        ended = time.monotonic()
        runs = [gang.stop() for gang in gangs]
    steps = [step for run in runs for step in run[1:] if step.end <= ended]
    predicted = _predict(graph, gangs_nodes, workload)
    return {
        "name": name,
        "gangs": placed,
        "stepMs": _ms(statistics.mean(_lengths(steps))),
        "predictedStepMs": _ms(predicted.step_seconds("0")),
        "uplinkBytesPerStep": round((network.sent_up(_WATCHED_LEAF) - sent) / sum(map(len, runs))),
        "predictedUplinkBytesPerStep": round(predicted.jobs["0"].uplink_bytes.get(_WATCHED_LEAF, 0) / SCALE),
    }


def _predict(graph: FabricGraph, gangs: Sequence[Sequence[str]], workload: Workload) -> Contention:
    """Nothing is fitted. Links that are SCALE times faster take as long over SCALE times the bytes."""
    contention = Contention(TrafficModel(graph))
    scaled = replace(workload, bytes_per_step=workload.bytes_per_step * SCALE)
    for index, nodes in enumerate(gangs):
        contention.add(str(index), contention.model.route(nodes, scaled))
    return contention


def _figures(requests: list[float], steps: list[float]) -> Json:
    percentiles = statistics.quantiles(requests, n=100, method="inclusive")
    return {
        "requests": len(requests),
        "p50Ms": _ms(percentiles[49]),
        "p99Ms": _ms(percentiles[98]),
        "steps": len(steps),
        "stepMs": _ms(statistics.median(steps)),
    }


def _lengths(steps: list[Step]) -> list[float]:
    return [step.end - step.start for step in steps]


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 2)
