"""From install to uninstall, with real containers. The tests share a cluster and run in order."""

import json

import pytest
import yaml

from leafwise.sandbox import Json, wait_for
from tests.e2e.kind import NAMESPACE, Kind
from tests.support.paths import ROOT

pytestmark = pytest.mark.timeout(1500)  # The first test also builds the image and the cluster.

SERVING = "leafwise.dev/inference-job=chat"
TRAINING = "leafwise.dev/training-job=pretrain"
RANK = "batch.kubernetes.io/job-completion-index"
GROUPS = [{"leaf-a0", "leaf-a1"}, {"leaf-b0", "leaf-b1"}]


def name(obj: Json) -> str:
    return obj["metadata"]["name"]


def condition(obj: Json, kind: str) -> Json:
    return next((each for each in obj.get("status", {}).get("conditions", []) if each["type"] == kind), {})


def containers(kind: Kind) -> dict[str, str]:
    """The ID of each running container of the examples. A restart, a move or an eviction changes it."""
    return {
        name(pod): status["containerID"]
        for pod in kind.pods(SERVING) + kind.pods(TRAINING)
        for status in pod["status"].get("containerStatuses", [])
        if "running" in status["state"] and "deletionTimestamp" not in pod["metadata"]
    }


def operators(kind: Kind) -> list[Json]:
    return kind.pods(namespace=NAMESPACE)


def scale_serving(kind: Kind, replicas: int) -> None:
    kind.kubectl("scale", "inferencejob/chat", f"--replicas={replicas}")
    wait_for(
        lambda: [condition(pod, "Ready").get("status") for pod in kind.pods(SERVING)] == ["True"] * replicas,
        timeout=120,
    )


def test_the_operator_runs_unprivileged_on_a_read_only_file_system(kind: Kind) -> None:
    probe = "import os; print(os.getuid(), bool(os.statvfs('/').f_flag & os.ST_RDONLY))"
    seen = kind.kubectl("exec", "deployment/leafwise", "-n", NAMESPACE, "--", "python3", "-c", probe)
    assert seen.split() == ["65532", "True"]


def test_serving_and_training_each_have_a_leaf_group_to_themselves(kind: Kind) -> None:
    assert len(containers(kind)) == 5
    assert sorted([kind.leaves(kind.pods(SERVING)), kind.leaves(kind.pods(TRAINING))], key=min) == GROUPS
    for job in ("inferencejob/chat", "trainingjob/pretrain"):
        wait_for(lambda job=job: condition(kind.get(job), "Isolated").get("status") == "True")


def test_the_demo_shows_where_each_pod_runs(kind: Kind) -> None:
    rows = [line.split() for line in kind.demo_output.splitlines()]
    for pod in kind.pods(SERVING) + kind.pods(TRAINING):
        assert [name(pod), pod["spec"]["nodeName"], *sorted(kind.leaves([pod]))] in rows


def test_the_servers_run_where_they_were_placed(kind: Kind) -> None:
    pods = kind.pods(SERVING)
    logs = [kind.kubectl("logs", name(pod)).strip() for pod in pods]
    assert logs == [f"serving from {pod['spec']['nodeName']}" for pod in pods]
    assert len(logs) == 3


def test_every_rank_reaches_rank_zero_by_its_name_in_cluster_dns(kind: Kind) -> None:
    ranks = {pod["metadata"]["labels"][RANK]: pod for pod in kind.pods(TRAINING)}
    nodes = {rank: pod["spec"]["nodeName"] for rank, pod in ranks.items()}
    assert nodes["0"] != nodes["1"]
    for rank, pod in ranks.items():
        line = f"rank {rank} on {nodes[rank]} reached rank 0 on {nodes['0']}"
        wait_for(lambda pod=pod, line=line: line in kind.kubectl("logs", name(pod)), line, timeout=120)


def test_free_gpus_beside_serving_go_to_a_light_job_and_not_to_a_bulk_one(kind: Kind) -> None:
    def submit(job_name: str, traffic_class: str) -> None:
        job = yaml.safe_load((ROOT / "examples/kind/training.yaml").read_text())
        job["metadata"]["name"] = job_name
        job["spec"]["traffic"] = {"class": traffic_class}
        (container,) = job["spec"]["template"]["spec"]["containers"]
        container.update(args=["true"], resources={"limits": {"nvidia.com/gpu": 2}})
        kind.kubectl("apply", "--filename=-", stdin=json.dumps(job))

    submit("light", "Auto")
    wait_for(lambda: kind.get("trainingjob/light").get("status", {}).get("phase") == "Succeeded", timeout=120)
    submit("bulk", "Bulk")
    admitted = wait_for(lambda: condition(kind.get("trainingjob/bulk"), "Admitted"))
    assert admitted["status"] == "False"
    assert "chat" in admitted["message"]
    assert kind.pods("leafwise.dev/training-job=bulk") == []

    kind.kubectl("delete", "trainingjob/light", "trainingjob/bulk")
    wait_for(lambda: not kind.pods("leafwise.dev/training-job=light"))


def test_the_webhook_gates_a_pod_that_only_has_the_label(kind: Kind) -> None:
    spec = yaml.safe_load((ROOT / "examples/kind/inference.yaml").read_text())["spec"]["template"]["spec"]
    metadata = {"name": "plain", "labels": {"app": "plain", "leafwise.dev/class": "latency"}}
    kind.kubectl(
        "apply",
        "--filename=-",
        stdin=json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
    )
    kind.kubectl("wait", "pod/plain", "--for=condition=Ready", "--timeout=120s")
    (pod,) = kind.pods("app=plain")
    assert pod["metadata"]["annotations"]["placed.leafwise.dev/class"] == "Latency"
    assert kind.leaves([pod]) == kind.leaves(kind.pods(SERVING))
    kind.kubectl("delete", "pod/plain")


def test_the_operator_has_not_crashed_or_been_refused_anything(kind: Kind) -> None:
    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in operators(kind)] == [0, 0]
    log = kind.operator_log()
    assert "Traceback" not in log
    assert "forbidden" not in log.lower()


def test_an_upgrade_replaces_the_operator_and_leaves_running_work_alone(kind: Kind) -> None:
    before = containers(kind)
    old = set(map(name, operators(kind)))

    kind.kubectl("apply", "--server-side", "--force-conflicts", "--filename=crds/")
    kind.helm(
        "upgrade",
        "leafwise",
        "charts/leafwise",
        "--reset-then-reuse-values",
        "--set=logFormat=json",
        "--wait",
    )
    wait_for(lambda: old.isdisjoint(map(name, operators(kind))), timeout=120)

    # Once the new operator has placed a pod, it has also had its chance to disturb the others.
    scale_serving(kind, 4)
    assert len(before) == 5
    assert before.items() <= containers(kind).items()
    assert kind.leaves(kind.pods(SERVING)).isdisjoint(kind.leaves(kind.pods(TRAINING)))
    assert [json.loads(line) for line in kind.operator_log().splitlines()]


def test_an_uninstall_leaves_running_work_alone(kind: Kind) -> None:
    before = containers(kind)
    kind.helm("uninstall", "leafwise", "--wait")
    wait_for(lambda: not operators(kind), timeout=120)

    assert "leafwise" not in kind.kubectl("get", "clusterroles,clusterrolebindings", "--output=name")
    assert len(before) >= 5
    assert containers(kind) == before
    worker, server = kind.pods(TRAINING)[0], kind.pods(SERVING)[0]
    reply = kind.kubectl(
        "exec", name(worker), "--", "wget", "-qO-", f"http://{server['status']['podIP']}:8000"
    )
    assert reply.strip() == f"serving from {server['spec']['nodeName']}"


def test_a_reinstall_takes_the_running_work_back(kind: Kind) -> None:
    before = containers(kind)
    kind.helm("install", "leafwise", "charts/leafwise", "--wait")
    scale_serving(kind, 5)
    assert before.items() < containers(kind).items()
    assert kind.get("trainingjob/pretrain")["status"]["attempt"] == 1


def test_jobs_can_be_deleted_with_no_operator(kind: Kind) -> None:
    kind.helm("uninstall", "leafwise", "--wait")
    wait_for(lambda: not operators(kind), timeout=120)
    kind.kubectl("delete", "inferencejob/chat", "trainingjob/pretrain", "--timeout=60s")
    wait_for(lambda: not kind.get("pods,jobs,deployments,placements")["items"], timeout=120)
