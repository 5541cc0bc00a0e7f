"""Simulated metrics for the demo, named as node_exporter, dcgm-exporter and vLLM name theirs.

Nothing is measured. A GPU with a pod on it is busy, and a node's label says which of its ports is sick.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from leafwise.api.names import INFERENCE_JOB_LABEL
from leafwise.fabric.synthetic import LINK_GBPS
from leafwise.sandbox.client import Client, Json

SICK_PORT_LABEL = "demo.leafwise.dev/sick-port"

_GPU = "nvidia.com/gpu"
_LINE_RATE = LINK_GBPS * 1e9 / 8
_PORT_ACTIVE = 4
_REQUESTS_WITHIN = {"0.04": 12, "0.08": 19, "0.1": 20, "+Inf": 20}
"""How many of a replica's requests each second have their first token within each time."""


class Series(NamedTuple):
    name: str
    labels: dict[str, str]
    level: float
    """A gauge's value, or a counter's growth each second."""


def simulated_series(nodes: Sequence[Json], pods: Sequence[Json], rails: Sequence[str]) -> Iterator[Series]:
    """The series of these nodes and running pods. One sick port slows its whole gang, as in an all-reduce."""
    sick = {node["metadata"]["name"]: _labels(node).get(SICK_PORT_LABEL) for node in nodes}
    slowed = {_owner(pod) for pod in pods if sick.get(pod["spec"]["nodeName"]) in rails}
    users: dict[str, list[Json]] = defaultdict(list)
    for pod in pods:
        limits = (each.get("resources", {}).get("limits", {}) for each in pod["spec"]["containers"])
        users[pod["spec"]["nodeName"]] += [pod] * sum(int(each.get(_GPU, 0)) for each in limits)
        if _serves(pod):
            for bound, count in _REQUESTS_WITHIN.items():
                yield Series("vllm:time_to_first_token_seconds_bucket", _named(pod) | {"le": bound}, count)
    for node, sick_port in sick.items():
        for number, (rail, user) in enumerate(zip_longest(rails, users[node][: len(rails)])):
            busy, sent = _levels(user, slowed)
            gpu = {"node": node, "gpu": str(number)} | (_named(user) if user else {})
            yield Series("DCGM_FI_PROF_SM_ACTIVE", gpu, busy)
            yield Series("DCGM_FI_DEV_GPU_UTIL", gpu, 99 if user else 0)
            for name, level in (
                ("port_data_transmitted_bytes_total", sent * _LINE_RATE),
                ("port_data_received_bytes_total", sent * _LINE_RATE),
                ("rate_bytes_per_second", _LINE_RATE),
                ("state_id", _PORT_ACTIVE),
                ("symbol_error_total", 50 if rail == sick_port else 0),
            ):
                yield Series(f"node_infiniband_{name}", {"node": node, "device": rail, "port": "1"}, level)


def _levels(pod: Json | None, slowed: set[str]) -> tuple[float, float]:
    """The share of the time that a GPU computes, and the share of its port's rate that it sends."""
    if pod is None:
        return 0, 0
    if _serves(pod):
        return 0.6, 0.02
    return (0.4, 0.1) if _owner(pod) in slowed else (0.88, 0.25)


def _labels(obj: Json) -> dict[str, str]:
    return dict(obj["metadata"].get("labels", {}))


def _serves(pod: Json) -> bool:
    return INFERENCE_JOB_LABEL in _labels(pod)


def _owner(pod: Json) -> str:
    return str((pod["metadata"].get("ownerReferences") or [pod["metadata"]])[0]["uid"])


def _named(pod: Json) -> dict[str, str]:
    return {"namespace": pod["metadata"]["namespace"], "pod": pod["metadata"]["name"]}


class SimulatedExporter(Collector):
    """Reads the cluster at each scrape, so that the figures follow whatever the user starts and stops."""

    def __init__(self, client: Client, rails: Sequence[str]) -> None:
        self._client, self._rails = client, rails
        self._totals: dict[str, float] = {}
        self._scraped_at = time.monotonic()

    def collect(self) -> Iterator[Metric]:
        nodes, pods = self._client.list("Node"), self._client.list("Pod", fields="status.phase=Running")
        before, self._scraped_at = self._scraped_at, time.monotonic()
        earlier, self._totals = self._totals, {}
        families: dict[str, Metric] = {}
        for name, labels, value in simulated_series(nodes, pods, self._rails):
            if name.endswith(("_total", "_bucket")):
                key = f"{name}{labels}"
                value = self._totals[key] = earlier.get(key, 0) + value * (self._scraped_at - before)
            if name not in families:
                families[name] = Metric(name, "Simulated by leafwise demo.", "unknown")
            families[name].add_sample(name, labels, value)
        yield from families.values()
