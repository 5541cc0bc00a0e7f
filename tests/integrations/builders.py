"""Workloads of other kinds, and what a user sees of them."""

from typing import Any

from leafwise.sandbox import Json
from tests.support.cluster import Cluster
from tests.support.jobs import condition, live_pods, nodes_of
from tests.support.workloads import pod_spec

CLASS = "leafwise.dev/class"
GATE = {"name": "leafwise.dev/placement"}
ADMITTED = "leafwise.dev/Admitted"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
API_VERSIONS = {
    "Job": "batch/v1",
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "PyTorchJob": "kubeflow.org/v1",
    "TFJob": "kubeflow.org/v1",
    "JAXJob": "kubeflow.org/v1",
    "RayCluster": "ray.io/v1",
    "RayJob": "ray.io/v1",
    "RayService": "ray.io/v1",
    "MPIJob": "kubeflow.org/v2beta1",
    "TrainJob": "trainer.kubeflow.org/v1alpha1",
    "TrainingRuntime": "trainer.kubeflow.org/v1alpha1",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "DisaggregatedSet": "disaggregatedset.x-k8s.io/v1",
}


def template(
    app: str, stated: str | None = "auto", gpus: int = 8, notes: dict[str, str] | None = None, **spec: Any
) -> Json:
    """With the gate, as where there is no webhook. `notes` are annotations, without their prefix."""
    labels = {"app": app} | ({CLASS: stated} if stated else {})
    annotations = {f"leafwise.dev/{key}": value for key, value in (notes or {}).items()}
    spec = {"schedulingGates": [GATE] if stated else [], **spec}
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod_spec(gpus, **spec)}


def workload(kind: str, name: str, **spec: Any) -> Json:
    return {"apiVersion": API_VERSIONS[kind], "kind": kind, "metadata": {"name": name}, "spec": spec}


def pod(name: str, made_from: Json, labels: dict[str, str] | None = None, **metadata: Any) -> Json:
    given = made_from.get("metadata", {})
    metadata = {**given, "name": name, "labels": given.get("labels", {}) | (labels or {}), **metadata}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": made_from["spec"]}


def owned_by(owner: Json) -> Json:
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True, **identity}
    return {"ownerReferences": [reference]}


def gang_member(gang: str, number: int, size: object, **metadata: Any) -> Json:
    made_from = template(gang, notes={"gang-size": str(size)})
    return pod(f"{gang}-{number}", made_from, {"leafwise.dev/gang": gang}, **metadata)


def job_spec(pods: int, made_from: Json, **spec: Any) -> Json:
    made_from = {**made_from, "spec": {"restartPolicy": "Never", **made_from["spec"]}}
    counts = {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
    return {**counts, "template": made_from, **spec}


def job(name: str, pods: int, made_from: Json | None = None, **spec: Any) -> Json:
    return workload("Job", name, **job_spec(pods, made_from or template(name), **spec))


def replicated(kind: str, name: str, replicas: int, made_from: Json, **spec: Any) -> Json:
    selector = {"matchLabels": {"app": name}}
    return workload(kind, name, replicas=replicas, selector=selector, template=made_from, **spec)


def deployment(name: str, replicas: int, made_from: Json | None = None) -> Json:
    return replicated("Deployment", name, replicas, made_from or template(name, "latency", 1))


def replicated_job(name: str, pods: int, made_from: Json, **fields: Any) -> Json:
    return {"name": name, "template": {"spec": job_spec(pods, made_from)}, **fields}


def replica_specs(**parts: tuple[int, Json]) -> Json:
    return {kind: {"replicas": count, "template": made_from} for kind, (count, made_from) in parts.items()}


def leader_worker_set(name: str, size: int, worker: Json, leader: Json | None = None, **spec: Any) -> Json:
    group = {"size": size, "workerTemplate": worker} | ({"leaderTemplate": leader} if leader else {})
    return workload("LeaderWorkerSet", name, leaderWorkerTemplate=group, **spec)


def disaggregated_set(name: str, policy: str, key: str, made_from: Json, slices: int = 1) -> Json:
    """Each slice has one prefill pod, and a decode group of two."""
    roles = [
        {"name": role, "spec": leader_worker_set("", size, made_from, replicas=1)["spec"]}
        for role, size in (("prefill", 1), ("decode", 2))
    ]
    placement = {"type": policy, "topology": key}
    return workload("DisaggregatedSet", name, roles=roles, slices=slices, placementPolicy=placement)


def on_node(node: str) -> Json:
    return {"kubernetes.io/hostname": node}


def by_name(pods: list[Json]) -> list[Json]:
    return sorted(pods, key=lambda each: each["metadata"]["name"])


def uids(pods: list[Json]) -> set[str]:
    return {each["metadata"]["uid"] for each in pods}


def stamped_classes(pods: list[Json]) -> set[str]:
    return {each["metadata"]["annotations"]["placed.leafwise.dev/class"] for each in pods}


def assert_in_rank_order(cluster: Cluster, placement: str, pods: list[Json]) -> None:
    """Each rank is where the Placement says, and the ranks enter each leaf group once."""
    nodes = nodes_of(pods)
    cluster.wait_for(lambda: cluster.get("Placement", placement)["spec"]["state"] == "Bound")
    assert cluster.get("Placement", placement)["spec"]["nodes"][-len(nodes) :] == nodes
    groups = [node[0] for node in nodes]
    assert groups == sorted(groups, key=groups.index), nodes


def told(cluster: Cluster, app: str, reason: str, *words: str, namespace: str | None = None) -> list[Json]:
    """Waits until every gated pod has this reason as its condition, and one of them has it as an Event."""

    def check() -> list[Json]:
        pods = [each for each in live_pods(cluster, app, namespace) if each["spec"].get("schedulingGates")]
        for found in (condition(each, ADMITTED) for each in pods):
            assert (found["status"], found["reason"]) == ("False", reason), found
            assert all(word in found["message"] for word in words), found
        events = cluster.list("Event", fields=f"reason={reason}", namespace=namespace)
        assert any(event["involvedObject"]["name"].startswith(app) for event in events)
        return pods

    return cluster.wait_for(check, f"the pods of {app} to be told {reason} {words or ''}")


def event(cluster: Cluster, name: str, reason: str) -> str:
    """Waits for it, and returns its message."""
    fields = f"involvedObject.name={name},reason={reason}"
    return cluster.wait_for(lambda: cluster.list("Event", fields=fields), f"{fields}")[0]["message"]
