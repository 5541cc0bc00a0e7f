"""Rails and lanes in one leaf group: real containers print the variables that the kubelet gave them.

These tests follow those of the lifecycle, as they replace the examples and their Fabric.
"""

import json
from collections.abc import Iterator

import pytest

from leafwise.sandbox import Json, wait_for
from tests.e2e.kind import Kind
from tests.support.jobs import custom

pytestmark = pytest.mark.timeout(1500)  # Run alone, the first test also builds the image and the cluster.

# Two nodes name their devices differently, so a value that was fixed before the node was chosen would show.
DEVICES = {
    **dict.fromkeys(("leafwise-worker", "leafwise-worker2"), ("mlx5_0", "mlx5_1", "mlx5_2")),
    **dict.fromkeys(("leafwise-worker3", "leafwise-worker4"), ("mlx5_10", "mlx5_11", "mlx5_12")),
}
LANES = {
    "latency": {"serviceLevel": 2, "trafficClass": 138},
    "bulk": {"serviceLevel": 1, "trafficClass": 106},
}
CLASSES = {"chat": "latency", "pretrain": "bulk", "batch": "bulk", "web": "latency"}


def apply(kind: Kind, manifest: Json, *flags: str) -> Json:
    return json.loads(kind.kubectl("apply", "--filename=-", "-ojson", *flags, stdin=json.dumps(manifest)))


def template(app: str, gpus: int, *, labelled: bool = False) -> Json:
    container = {
        "name": "main",
        "image": "busybox:1.37",
        "command": ["sh", "-c", "env | grep -E '^(NCCL|UCX|NVSHMEM|GLOO)_'; echo done; exec sleep 3600"],
        "resources": {"limits": {"nvidia.com/gpu": gpus}},
    }
    labels = {"app": app} | ({"leafwise.dev/class": CLASSES[app]} if labelled else {})
    spec = {"terminationGracePeriodSeconds": 1, "containers": [container]}
    return {"metadata": {"labels": labels}, "spec": spec}


def workloads() -> Iterator[tuple[Json, int]]:
    """Each with its number of pods. The bulk ones fill the three nodes that do not serve."""
    yield custom("InferenceJob", "chat", {"slo": {"latency": "200ms"}, "template": template("chat", 1)}), 1
    yield custom("TrainingJob", "pretrain", {"workers": 2, "template": template("pretrain", 8)}), 2
    job = {"template": template("batch", 8, labelled=True)}
    job["template"]["spec"]["restartPolicy"] = "Never"
    yield {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "batch"}, "spec": job}, 1
    web = {"selector": {"matchLabels": {"app": "web"}}, "template": template("web", 1, labelled=True)}
    yield {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": web}, 1


def remove_workloads(kind: Kind) -> None:
    kind.kubectl("delete", "inferencejobs,trainingjobs,jobs,deployments", "--all")
    wait_for(lambda: not kind.get("pods,placements")["items"], "the pods to go", timeout=120)


@pytest.fixture(scope="module")
def one_group(kind: Kind) -> Kind:
    if not kind.helm("list", "--short").strip():
        kind.helm("install", "leafwise", "charts/leafwise", "--wait")
    leaves = ["leaf-0", "leaf-1", "leaf-2"]
    wiring = [{"nodes": node, "leaves": leaves, "rails": names} for node, names in DEVICES.items()]
    spec = {"transport": "InfiniBand", "linkGbps": 400, "rails": DEVICES["leafwise-worker"], "wiring": wiring}
    remove_workloads(kind)
    apply(kind, custom("Fabric", "compute", spec))
    wait_for(lambda: kind.get("fabric/compute")["status"].get("rails") == 3, "the new wiring", timeout=120)
    return kind


def run_under(kind: Kind, partition: Json, variable: str) -> list[Json]:
    """Starts the workloads in turn, once the webhook gives `variable` to new pods, and returns their pods."""
    remove_workloads(kind)
    apply(kind, custom("PlacementPolicy", "default", {"partition": partition}))
    probe = {"apiVersion": "v1", "kind": "Pod", **template("web", 1, labelled=True)}
    probe["metadata"]["name"] = "probe"

    def is_in_force() -> bool:
        (container,) = apply(kind, probe, "--dry-run=server")["spec"]["containers"]
        return variable in {each["name"] for each in container.get("env", [])}

    wait_for(is_in_force, f"the webhook to add {variable}")
    for manifest, count in workloads():
        app = apply(kind, manifest)["metadata"]["name"]
        wait_for(lambda app=app, count=count: phases(kind, app) == ["Running"] * count, app, timeout=120)
    return kind.pods("app")


def phases(kind: Kind, app: str) -> list[str]:
    return [pod["status"]["phase"] for pod in kind.pods(f"app={app}")]


def printed(kind: Kind, pod: Json) -> dict[str, str]:
    name = pod["metadata"]["name"]
    wait_for(lambda: kind.kubectl("logs", name).endswith("done\n"), f"the output of {name}")
    return dict(line.split("=", 1) for line in kind.kubectl("logs", name).splitlines()[:-1])


def selecting(pod: Json, rails: list[int]) -> dict[str, str]:
    devices = [DEVICES[pod["spec"]["nodeName"]][rail] for rail in rails]
    ports = ",".join(f"{device}:1" for device in devices)
    return {"NCCL_IB_HCA": "=" + ",".join(devices), "UCX_NET_DEVICES": ports, "NVSHMEM_HCA_LIST": ports}


def class_of(pod: Json) -> str:
    return CLASSES[pod["metadata"]["labels"]["app"]]


def wait_until_isolated(kind: Kind, reason: str) -> None:
    isolated = '{.status.conditions[?(@.type=="Isolated")].reason}'
    kind.kubectl("wait", "inferencejob/chat", f"--for=jsonpath={isolated}={reason}", "--timeout=60s")


def test_with_rails_each_container_sees_its_own_nodes_devices_on_its_rails(one_group: Kind) -> None:
    pods = run_under(one_group, {"latencyRails": [1]}, "NCCL_IB_HCA")
    assert {pod["spec"]["nodeName"] for pod in pods} == DEVICES.keys()
    for pod in pods:
        assert printed(one_group, pod) == selecting(pod, [1] if class_of(pod) == "latency" else [0, 2])
    wait_until_isolated(one_group, "ByRail")


def test_with_lanes_each_container_sees_every_rail_and_the_marks_of_its_class(one_group: Kind) -> None:
    pods = run_under(one_group, {"lanes": LANES}, "NCCL_IB_SL")
    assert {pod["spec"]["nodeName"] for pod in pods} == DEVICES.keys()
    for pod in pods:
        lane = LANES[class_of(pod)]
        levels = dict.fromkeys(("NCCL_IB_SL", "UCX_IB_SL", "NVSHMEM_IB_SL"), str(lane["serviceLevel"]))
        names = ("NCCL_IB_TC", "UCX_IB_TRAFFIC_CLASS", "NVSHMEM_IB_TRAFFIC_CLASS")
        classes = dict.fromkeys(names, str(lane["trafficClass"]))
        assert printed(one_group, pod) == selecting(pod, [0, 1, 2]) | levels | classes
    wait_until_isolated(one_group, "ByLane")
    assert "Traceback" not in one_group.operator_log()
