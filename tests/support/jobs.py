"""Leafwise's own kinds, kept short for tests, and a small cluster to run them on."""

from collections import Counter
from string import ascii_lowercase
from typing import Any

from leafwise.sandbox import Json
from tests.support.cluster import Cluster
from tests.support.workloads import pod_spec

RANK = "batch.kubernetes.io/job-completion-index"


def custom(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": "leafwise.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def training_job(name: str, workers: int, gpus: int = 8, pod: Json | None = None, **spec: Any) -> Json:
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(gpus, **(pod or {}))}
    return custom("TrainingJob", name, {"workers": workers, "template": template, **spec})


def inference_job(name: str, replicas: int, gpus: int = 1, pod: Json | None = None, **spec: Any) -> Json:
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(gpus, **(pod or {}))}
    spec = {"replicas": replicas, "template": template, "slo": {"latency": "200ms"}, **spec}
    return custom("InferenceJob", name, {key: value for key, value in spec.items() if value is not None})


def policy(**spec: Any) -> Json:
    return custom("PlacementPolicy", "default", spec)


def team(name: str, guaranteed: int | str = 0, **fields: Any) -> Json:
    """Of the namespaces that have the label `team: NAME`."""
    selector = {"matchLabels": {"team": name}}
    return {
        "name": name,
        "namespaceSelector": selector,
        "guaranteed": {"nvidia.com/gpu": guaranteed},
        **fields,
    }


def budget(app: str, least: int) -> Json:
    spec = {"minAvailable": least, "selector": {"matchLabels": {"app": app}}}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec}


def priority_class(name: str, value: int) -> Json:
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
    }


def wire(cluster: Cluster, *sizes: int) -> dict[str, tuple[str, ...]]:
    """Leaf groups a, b, ... of two rails: `wire(cluster, 2, 1)` makes a1, a2 and b1. Returns their leaves."""
    leaves = {
        f"{group}{number}": (f"leaf-{group}0", f"leaf-{group}1")
        for group, size in zip(ascii_lowercase, sizes, strict=False)
        for number in range(1, size + 1)
    }
    cluster.add_nodes(leaves)
    wiring = [{"nodes": node, "leaves": list(its)} for node, its in leaves.items()]
    cluster.apply(custom("Fabric", "compute", {"rails": ["mlx5_0", "mlx5_1"], "wiring": wiring}))
    return leaves


def condition(obj: Json, kind: str) -> Json:
    """Raises LookupError, which a wait takes for "not yet"."""
    return {each["type"]: each for each in obj["status"]["conditions"]}[kind]


def live_pods(cluster: Cluster, app: str, namespace: str | None = None) -> list[Json]:
    """In rank order, where they have ranks."""
    pods = cluster.list("Pod", labels=f"app={app}", namespace=namespace)
    live = [
        pod
        for pod in pods
        if "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] in ("Pending", "Running")
    ]
    return sorted(live, key=lambda pod: int(pod["metadata"]["labels"].get(RANK, 0)))


def running(cluster: Cluster, app: str, count: int, *, timeout: float = 60) -> list[Json]:
    """Waits until exactly this many pods run."""

    def check() -> list[Json]:
        pods = live_pods(cluster, app)
        assert [pod["status"]["phase"] for pod in pods] == ["Running"] * count
        return pods

    return cluster.wait_for(check, f"{count} running pods of {app}", timeout=timeout)


def nodes_of(pods: list[Json]) -> list[str]:
    return [pod["spec"]["nodeName"] for pod in pods]


def groups_of(pods: list[Json]) -> dict[str, int]:
    """For nodes made by `wire`."""
    return dict(Counter(node[0] for node in nodes_of(pods)))


def reaches(cluster: Cluster, name: str, phase: str, *, timeout: float = 60, **status: Any) -> Json:
    """Waits for a TrainingJob's phase, and other fields of its status."""

    def check() -> Json:
        job = cluster.get("TrainingJob", name)
        assert {key: job["status"].get(key) for key in ("phase", *status)} == {"phase": phase, **status}
        return job

    return cluster.wait_for(check, f"{name} to be {phase} {status or ''}", timeout=timeout)


def says(cluster: Cluster, kind: str, name: str, which: str, reason: str, *words: str) -> Json:
    """Waits for a condition's reason, and for words in its message."""

    def check() -> Json:
        found = condition(cluster.get(kind, name), which)
        assert found["reason"] == reason and all(word in found["message"] for word in words), found
        return found

    return cluster.wait_for(check, f"{name} to have {which} {reason} {words or ''}")


def waits(cluster: Cluster, name: str, reason: str, *words: str, kind: str = "TrainingJob") -> Json:
    found = says(cluster, kind, name, "Admitted", reason, *words)
    assert found["status"] == "False"
    return found


def event_reasons(cluster: Cluster, name: str) -> list[str]:
    events = cluster.list("Event", fields=f"involvedObject.name={name},source=leafwise")
    return [event["reason"] for event in sorted(events, key=lambda e: int(e["metadata"]["resourceVersion"]))]


def edit(cluster: Cluster, kind: str, name: str, **spec: Any) -> Json:
    return cluster.patch(kind, name, {"spec": spec})


def roll_out(cluster: Cluster, kind: str, name: str, replicas: int) -> list[Json]:
    """Changes a service's template, and waits until only new pods are left."""
    old = {pod["metadata"]["uid"] for pod in live_pods(cluster, name)}
    edit(cluster, kind, name, template={"metadata": {"annotations": {"example.com/after": min(old)}}})
    cluster.wait_for(lambda: not old & {pod["metadata"]["uid"] for pod in cluster.list("Pod")})
    return running(cluster, name, replicas)
