"""A control plane with many nodes, and a stopwatch from apply until every pod is bound."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from leafwise.fabric.graph import build_graph
from leafwise.fabric.labels import node_labels
from leafwise.fabric.synthetic import rail_optimised
from leafwise.sandbox import ControlPlane, Json, Watcher, gpu_node, wait_for
from leafwise.sandbox.operator_process import OperatorProcess

NODES_PER_GROUP = 8
GROUPS_PER_SPINE = 16
PATIENCE_SECONDS = 900


def template(app: str, gpus: int, restart: str = "Never") -> Json:
    container = {
        "name": "main",
        "image": "example.com/work",
        "resources": {"limits": {"nvidia.com/gpu": gpus}},
    }
    return {
        "metadata": {"labels": {"app": app}},
        "spec": {"containers": [container], "restartPolicy": restart},
    }


def manifest(api_version: str, kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def gang(name: str, app: str, workers: int, *, plain: bool) -> Json:
    if plain:
        spec = {"completionMode": "Indexed", "completions": workers, "parallelism": workers}
        return manifest("batch/v1", "Job", name, spec | {"template": template(app, 8)})
    return manifest(
        "leafwise.dev/v1alpha1", "TrainingJob", name, {"workers": workers, "template": template(app, 8)}
    )


def service(name: str, *, plain: bool) -> Json:
    spec: Json = {"replicas": 1, "template": template(name, 1, "Always")}
    if plain:
        return manifest("apps/v1", "Deployment", name, spec | {"selector": {"matchLabels": {"app": name}}})
    return manifest("leafwise.dev/v1alpha1", "InferenceJob", name, spec | {"slo": {"latency": "1s"}})


class Bench:
    def __init__(self, plane: ControlPlane) -> None:
        self.plane, self.client = plane, plane.client
        self.operator = OperatorProcess(plane)
        self.nodes: list[str] = []
        self._bound = Counter[str]()
        self._seen: set[str] = set()
        self._changed = threading.Condition()
        self._watcher = Watcher(self.client, "Pod", self._on_pod, fields="spec.nodeName!=")

    def stop(self) -> None:
        self._watcher.stop()

    def grow(self, count: int) -> None:
        """Nodes come with their fabric labels, so that both sides see the same objects."""
        spec = rail_optimised(count // NODES_PER_GROUP, NODES_PER_GROUP, 2, GROUPS_PER_SPINE)
        graph, before = build_graph("compute", spec), set(self.nodes)
        self.nodes = list(graph.attachments)
        self.create(
            [gpu_node(name, labels=node_labels(graph, name)) for name in self.nodes if name not in before]
        )
        self.client.apply(manifest("leafwise.dev/v1alpha1", "Fabric", "compute", spec.to_json()))

    def create(self, objects: Sequence[Json]) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.client.create, objects))

    def until_bound(self, app: str, pods: int) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._bound[app] >= pods, PATIENCE_SECONDS):
                raise TimeoutError(f"only {self._bound[app]} of {pods} pods of {app} were bound")

    def time_to_bind(self, objects: Sequence[Json], app: str, pods: int) -> float:
        started = time.monotonic()
        self.create(objects)
        self.until_bound(app, pods)
        return time.monotonic() - started

    @contextmanager
    def side(self, *, plain: bool) -> Iterator[None]:
        """The operator runs only for its own side. Afterwards the cluster is empty again."""
        if not plain:
            self.operator.start()
            wait_for(
                lambda: self.client.get("Fabric", "compute").get("status", {}).get("nodes") == len(self.nodes)
            )
        time.sleep(1)  # For the scheduler and the operator to finish what the last step left.
        yield
        self.operator.kill()
        for kind in (
            "TrainingJob",
            "InferenceJob",
            "Placement",
            "Service",
            "Deployment",
            "ReplicaSet",
            "Job",
        ):
            self.client.delete_all(kind, labels="component!=apiserver")
        self.client.delete_all("Pod", grace_seconds=0)
        wait_for(lambda: not self.client.list("Pod"), "the pods to go", timeout=PATIENCE_SECONDS)

    def _on_pod(self, change: str, pod: Json) -> None:
        if pod["metadata"]["uid"] not in self._seen:
            self._seen.add(pod["metadata"]["uid"])
            with self._changed:
                self._bound[pod["metadata"].get("labels", {}).get("app", "")] += 1
                self._changed.notify_all()
