"""How fast each running job advances, by the traffic model.

A job's duration is what it takes on the fabric as given, under one leaf group and alone, and split evenly
over the fewest NVLink domains. Its collective is then a quarter of each step, and whatever stretches or
shortens the collective changes its pace. A lane changes nothing: inference is taken to send too little for
its priority to slow a collective.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache

from leafwise.api.fabric import Transport
from leafwise.api.traffic import Collective
from leafwise.simulation.cluster import Cluster, Rails
from leafwise.traffic.collectives import TrainingStep
from leafwise.traffic.contention import Contention
from leafwise.traffic.model import JobTraffic, TrafficModel
from leafwise.traffic.narrowing import COLLECTIVE_SHARE

_BYTES_PER_STEP = 8 * 2**30


class Pace:
    """Tracks the running jobs' traffic and their pace: seconds of duration completed per simulated second."""

    def __init__(self, cluster: Cluster, transport: Transport | None, oversubscription: float | None) -> None:
        self._cluster = cluster
        self._as_given = TrafficModel(cluster.graph)
        self._model = TrafficModel(cluster.graph, transport=transport, oversubscription=oversubscription)
        self._network = Contention(self._model, shared_nodes=False)
        self._slowed: Mapping[str, float] = {}
        self._load: Mapping[str, float] | None = None
        self._step = cache(self._compute_step)
        self._route = lru_cache(maxsize=4096)(self._compute_route)
        # Nodes that are cabled alike load the same links, so most routes have been worked out before.
        alike: dict[tuple[str, ...], list[str]] = {}
        self._alike = [
            alike.setdefault((cluster.nvlink.get(name, ""), *cluster.graph.attachments[name].leaves), [])
            for name in cluster.names
        ]
        for name, peers in zip(cluster.names, self._alike, strict=True):
            peers.append(name)

    def start(self, job: int, nodes: Sequence[int], all_to_all: bool, rails: Rails = ()) -> float:
        """Adds a job's traffic, and returns its pace if no other job slows it."""
        if len(nodes) == 1:
            return 1
        seen: dict[str, int] = {}
        stand_ins = []
        for node in nodes:
            peers = self._alike[node]
            seen[peers[0]] = index = seen.get(peers[0], -1) + 1
            stand_ins.append(peers[index])
        traffic = self._route(tuple(stand_ins), all_to_all, rails)
        if traffic.uplink_bytes:
            self._network.add(str(job), traffic)
            self._load = None
        return _pace(traffic, traffic.step_seconds)

    def stop(self, job: int) -> None:
        if str(job) in self._network.jobs:
            self._network.remove(str(job))
            self._load = None

    def changes(self) -> dict[int, float]:
        """The pace of each job that others slow, or no longer do, since the last call."""
        network, before = self._network, self._slowed
        self._slowed = network.slowed()
        if self._slowed is before:
            return {}
        return {
            int(job): _pace(network.jobs[job], network.step_seconds(job))
            for job in sorted({*before, *self._slowed})
            if job in network.jobs
        }

    def uplink_load(self) -> Mapping[str, float]:
        if self._load is None:
            self._load = self._network.uplink_load()
        return self._load

    def _compute_step(self, size: int, all_to_all: bool) -> TrainingStep:
        def step(compute_seconds: float) -> TrainingStep:
            return TrainingStep(
                bytes_per_step=_BYTES_PER_STEP,
                compute_seconds=compute_seconds,
                collective=Collective.ALL_TO_ALL if all_to_all else Collective.ALL_REDUCE,
                ranks_per_worker=self._cluster.gpus_per_node,
            )

        best = self._as_given.route(self._cluster.names[:size], step(0), self._cluster.nvlink).best_seconds
        return step(best / COLLECTIVE_SHARE - best)

    def _compute_route(self, nodes: tuple[str, ...], all_to_all: bool, rails: Rails) -> JobTraffic:
        step = replace(self._step(len(nodes), all_to_all), rails=rails)
        return self._model.route(nodes, step, self._cluster.nvlink)


def _pace(traffic: JobTraffic, step_seconds: float) -> float:
    return traffic.workload.compute_seconds / (1 - COLLECTIVE_SHARE) / step_seconds
