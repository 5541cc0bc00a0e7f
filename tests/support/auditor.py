"""Checks the promises on every pod event. It shares no code with the operator, and ignores its stamps."""

import time
from collections import Counter
from collections.abc import Mapping

from leafwise.sandbox import Json
from tests.support.cluster import Cluster

GPUS_PER_NODE = 8


def _node_of(pod: Json) -> str | None:
    """One that is deleted before it is bound will never run."""
    if "nodeName" in pod["spec"] or "deletionTimestamp" in pod["metadata"]:
        return pod["spec"].get("nodeName")
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", ())
    pins = (field["values"][0] for term in terms for field in term.get("matchFields", ())[-1:])
    return None if pod["spec"].get("schedulingGates") else next(pins, None)


class Auditor:
    """`classes` gives each app label its class. A gang is the pods of one Job."""

    def __init__(
        self,
        cluster: Cluster,
        leaves: Mapping[str, tuple[str, ...]],
        classes: Mapping[str, str],
        deadline: float = 60,
    ) -> None:
        self._cluster, self._leaves, self._classes, self._deadline = cluster, leaves, classes, deadline
        self._pods: dict[str, Json] = {}
        self._half_since: dict[str, float] = {}
        self.events = 0
        self.violations: list[str] = []
        cluster.watch("Pod", self._on_event)

    def verify(self) -> None:
        """Waits for the watch to catch up, by a marker that comes after everything so far."""
        marker = f"marker-{self.events}"
        spec = {
            "schedulingGates": [{"name": "example.com/never"}],
            "containers": [{"name": "c", "image": "c"}],
        }
        self._cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": marker}, "spec": spec})
        self._cluster.wait_for(
            lambda: any(p["metadata"]["name"] == marker for p in list(self._pods.values()))
        )
        assert self.events > 1
        assert not self.violations, self.violations[:3]

    def _on_event(self, change: str, pod: Json) -> None:
        self.events += 1
        self._check_gangs()
        if change == "DELETED" or pod["status"]["phase"] in ("Succeeded", "Failed"):
            self._pods.pop(pod["metadata"]["uid"], None)
        else:
            self._pods[pod["metadata"]["uid"]] = pod
        self._check_leaves()
        self._check_gangs()

    def _check_leaves(self) -> None:
        """A pod counts from the moment that it is pinned. Pods with no class are strangers."""
        on: dict[str, set[str]] = {"latency": set(), "bulk": set()}
        gpus = Counter[str]()
        for pod in self._pods.values():
            traffic_class = self._classes.get(pod["metadata"].get("labels", {}).get("app"))
            if traffic_class and (node := _node_of(pod)):
                on[traffic_class].update(self._leaves.get(node, ()))
                limits = (each.get("resources", {}).get("limits", {}) for each in pod["spec"]["containers"])
                gpus[node] += sum(int(each.get("nvidia.com/gpu", 0)) for each in limits)
        if shared := on["latency"] & on["bulk"]:
            self.violations.append(f"shared leaves: {sorted(shared)}")
        if overbooked := [node for node, count in gpus.items() if count > GPUS_PER_NODE]:
            self.violations.append(f"double booked: {overbooked}")

    def _check_gangs(self) -> None:
        bound: dict[str, set[bool]] = {}
        for pod in self._pods.values():
            job = pod["metadata"].get("labels", {}).get("batch.kubernetes.io/controller-uid")
            if job and "deletionTimestamp" not in pod["metadata"]:
                bound.setdefault(job, set()).add("nodeName" in pod["spec"])
        now = time.monotonic()
        self._half_since = {
            job: self._half_since.get(job, now) for job, each in bound.items() if len(each) == 2
        }
        if late := [job for job, since in self._half_since.items() if now - since > self._deadline]:
            self.violations.append(f"half a gang past its deadline: {late}")
