"""Checks the promises on every pod event. It shares no code with the operator, and ignores its stamps."""

import time
from collections.abc import Mapping

from leafwise.sandbox import Json
from tests.support.cluster import Cluster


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
        on: dict[str, set[str]] = {"latency": set(), "bulk": set(), "": set()}
        for pod in self._pods.values():
            app = pod["metadata"].get("labels", {}).get("app")
            on[self._classes.get(app, "")].update(self._leaves.get(pod["spec"].get("nodeName"), ()))
        if shared := on["latency"] & on["bulk"]:
            self.violations.append(f"shared leaves: {sorted(shared)}")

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
