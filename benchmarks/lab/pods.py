"""The pods of one service and one gang, as the real operator places them on a real control plane.

The lab's programs get their variables from these pods and from nowhere else, so a fault in what Leafwise
gives a container shows in the lab's bytes.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from benchmarks.lab.network import LabError
from leafwise.api.base import Json
from leafwise.api.crds import all_crds
from leafwise.api.fabric import FabricSpec
from leafwise.fabric.graph import build_graph
from leafwise.sandbox import Client, ControlPlane, SandboxError, add_nodes, wait_for
from leafwise.sandbox.operator_process import OperatorProcess

REPLICAS = 2
WORKERS = 4

_FIELD_PATH = re.compile(r"metadata\.(annotations|labels)\['(.+)'\]")


class Case(NamedTuple):
    partition: Json
    """That of the PlacementPolicy."""
    separation: str
    """That of the service."""


class Pod(NamedTuple):
    node: str
    environment: Mapping[str, str]


class Pods(NamedTuple):
    replicas: list[Pod]
    workers: list[Pod]


def run_pods(fabric: FabricSpec, cases: Mapping[str, Case]) -> dict[str, Pods]:
    """The control plane is gone by the time that this returns, so it takes no CPU from a measurement."""
    try:
        with ControlPlane(crds=all_crds()) as plane:
            add_nodes(plane.client, build_graph("lab", fabric).attachments)
            plane.client.create(_custom("Fabric", "lab", fabric.to_json()))
            OperatorProcess(plane).start()
            return {name: _run_case(plane.client, case) for name, case in cases.items()}
    except SandboxError as error:
        raise LabError(str(error)) from None


def environment(pod: Json) -> dict[str, str]:
    """What a kubelet would give the pod's container. An annotation that is missing gives an empty value."""
    (container,) = pod["spec"]["containers"]
    values = {}
    for entry in container.get("env", ()):
        if "valueFrom" not in entry:
            values[entry["name"]] = entry.get("value", "")
            continue
        path = _FIELD_PATH.fullmatch(entry["valueFrom"].get("fieldRef", {}).get("fieldPath", ""))
        if path is None:
            raise LabError(f"the lab cannot resolve {entry['name']}, which is from no annotation or label")
        values[entry["name"]] = pod["metadata"].get(path[1], {}).get(path[2], "")
    return values


def _run_case(client: Client, case: Case) -> Pods:
    policy = client.apply(_custom("PlacementPolicy", "default", {"partition": case.partition}))

    def is_in_use() -> bool:
        conditions = client.get("PlacementPolicy", "default").get("status", {}).get("conditions", ())
        return any(each["observedGeneration"] == policy["metadata"]["generation"] for each in conditions)

    wait_for(is_in_use, "the operator to read the policy")
    service = {
        "replicas": REPLICAS,
        "minLeafGroups": REPLICAS,
        "separation": case.separation,
        "slo": {"latency": "200ms"},
        # A surge would keep a node that the gang needs.
        "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
    }
    replicas = _start(client, "InferenceJob", "server", service, REPLICAS)
    workers = _start(client, "TrainingJob", "gang", {"workers": WORKERS}, WORKERS)
    client.delete("TrainingJob", "gang")
    client.delete("InferenceJob", "server")
    wait_for(lambda: not any(map(client.list, ("Pod", "Placement", "Job", "Deployment"))), "the pods to go")
    return Pods(replicas, workers)


def _start(client: Client, kind: str, name: str, spec: Json, count: int) -> list[Pod]:
    container = {"name": "main", "image": "example.com/work", "resources": {"limits": {"nvidia.com/gpu": 8}}}
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"hostNetwork": True, "containers": [container]},
    }
    client.create(_custom(kind, name, spec | {"template": template}))

    def running() -> list[Json]:
        pods = client.list("Pod", labels=f"app={name}", fields="status.phase=Running")
        if len(pods) != count:
            raise LabError(f"its status is {client.get(kind, name).get('status')}")
        return pods

    pods = wait_for(running, f"{count} pods of the {name}", not_yet=(LabError,))
    return sorted((Pod(pod["spec"]["nodeName"], environment(pod)) for pod in pods), key=lambda pod: pod.node)


def _custom(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": "leafwise.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}
