"""What the lab measures, with the traffic model's prediction beside it."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from benchmarks.lab.hosts import FORK, Program
from benchmarks.lab.network import BUFFER_BYTES, CLIENT, SCALE, LabError, Network, bytes_per_second
from benchmarks.lab.pings import ping
from benchmarks.lab.placements import Seats
from benchmarks.lab.serving import request, serve
from benchmarks.lab.training import Gang, Step, workers_on
from leafwise.api.base import Json
from leafwise.api.traffic import Collective
from leafwise.fabric.graph import FabricGraph
from leafwise.traffic.collectives import Algorithm, TrainingStep
from leafwise.traffic.contention import Contention
from leafwise.traffic.model import TrafficModel

TRAINING = TrainingStep(bytes_per_step=3 * 2**19, compute_seconds=0.1, algorithm=Algorithm.RING)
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
class Times:
    requests: list[float] = field(default_factory=list)
    pings: list[float] = field(default_factory=list)
    steps: list[float] = field(default_factory=list)


@dataclass
class Samples:
    """Idle is without the other workload, loaded is with it."""

    idle: Times = field(default_factory=Times)
    loaded: Times = field(default_factory=Times)
    uplink_rates: list[float] = field(default_factory=list)
    """Bytes a second from the server's leaf, while loaded."""


class Path(NamedTuple):
    """The way that requests go, and the traffic class that each end puts on its packets."""

    caller: str
    server: str
    address: str
    leaf: str
    """The server's."""
    caller_mark: int = 0
    server_mark: int = 0


def measure(network: Network, graph: FabricGraph, seats: Seats, seconds: float, samples: Samples) -> None:
    path = Path(
        CLIENT, seats.server, network.address(seats.server), graph.attachments[seats.server].leaves[0]
    )
    start_gang = partial(Gang, network, workers_on(seats.workers), TRAINING)
    serve_beside_training(network, path, start_gang, seconds, samples)


def serve_beside_training(
    network: Network, path: Path, start_gang: Callable[[], Gang], seconds: float, samples: Samples
) -> None:
    """Requests alone, then the gang alone, then both."""
    listening = FORK.Event()

    def probe(times: Times) -> None:
        with (
            Program(
                network, path.caller, partial(request, path.address, seconds, path.caller_mark)
            ) as requests,
            Program(network, path.caller, partial(ping, path.address, seconds, path.caller_mark)) as pings,
        ):
            times.requests += requests.result()
            times.pings += pings.result()

    with Program(network, path.server, partial(serve, path.address, path.server_mark, listening)):
        if not listening.wait(20):
            raise LabError("the server did not start")
        probe(samples.idle)
        with start_gang() as gang:
            gang.wait_for_steps(3)
            began, sent = time.monotonic(), network.sent_up(path.leaf)
            probe(samples.loaded)
            ended = time.monotonic()
            samples.uplink_rates.append((network.sent_up(path.leaf) - sent) / (ended - began))
            steps = gang.stop()[1:]
    samples.idle.steps += _lengths([step for step in steps if step.end <= began])
    samples.loaded.steps += _lengths([step for step in steps if step.end > began and step.start < ended])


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
        "idle": figures(samples.idle),
        "loaded": figures(samples.loaded),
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
        gangs = [stack.enter_context(Gang(network, workers_on(nodes), workload)) for nodes in gangs_nodes]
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


def _predict(graph: FabricGraph, gangs: Sequence[Sequence[str]], workload: TrainingStep) -> Contention:
    """Nothing is fitted. Links that are SCALE times faster take as long over SCALE times the bytes."""
    contention = Contention(TrafficModel(graph))
    scaled = replace(workload, bytes_per_step=workload.bytes_per_step * SCALE)
    for index, nodes in enumerate(gangs):
        contention.add(str(index), contention.model.route(nodes, scaled))
    return contention


def figures(times: Times) -> Json:
    requests, pings = (
        statistics.quantiles(each, n=100, method="inclusive") for each in (times.requests, times.pings)
    )
    return {
        "requests": len(times.requests),
        "p50Ms": _ms(requests[49]),
        "p99Ms": _ms(requests[98]),
        "pingP99Ms": _ms(pings[98]),
        "steps": len(times.steps),
        "stepMs": _ms(statistics.median(times.steps)),
    }


def _lengths(steps: list[Step]) -> list[float]:
    return [step.end - step.start for step in steps]


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 2)
