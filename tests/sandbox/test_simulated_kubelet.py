import pytest

from leafwise.sandbox import SandboxError
from tests.support.workloads import plain_job, plain_pod


def in_phase(cluster, name, phase):
    return cluster.wait_for(lambda: (pod := cluster.get("Pod", name))["status"]["phase"] == phase and pod)


def start(cluster, name, node="gpu-01"):
    cluster.create(plain_pod(name, nodeName=node))
    return in_phase(cluster, name, "Running")


def let_the_kubelet_catch_up(cluster, node):
    """Pods are handled in the order of their events, so a later pod's whole life is a barrier."""
    start(cluster, "barrier", node)
    cluster.delete("Pod", "barrier")
    cluster.wait_for(lambda: cluster.find("Pod", "barrier") is None)


def test_a_scheduled_pod_becomes_ready(cluster):
    cluster.add_nodes(1)
    cluster.create(plain_pod("web", gpus=8))
    pod = in_phase(cluster, "web", "Running")
    conditions = {each["type"]: each["status"] for each in pod["status"]["conditions"]}
    assert conditions["Ready"] == conditions["PodScheduled"] == "True"
    assert pod["spec"]["nodeName"] == "gpu-01"


def test_a_deleted_pod_reaches_a_terminal_phase_before_it_goes(cluster):
    cluster.add_nodes(1)
    start(cluster, "web")
    events = cluster.record("Pod")
    cluster.delete("Pod", "web")
    cluster.wait_for(lambda: events[-1][0] == "DELETED")
    assert ("MODIFIED", "Failed") in [(change, pod["status"]["phase"]) for change, pod in events]


def test_the_job_controller_sees_success(cluster):
    cluster.add_nodes(2)
    cluster.create(plain_job("work", pods=2, gpus=8))
    cluster.wait_for(lambda: len(cluster.list("Pod", fields="status.phase=Running")) == 2)
    cluster.kubelet.succeed(*cluster.list("Pod"))
    assert cluster.wait_for(lambda: cluster.get("Job", "work")["status"]["completionTime"])


def test_the_job_controller_sees_the_exit_code(cluster):
    cluster.add_nodes(1)
    policy = {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}]}
    cluster.create(plain_job("work", pods=1, podFailurePolicy=policy))
    cluster.kubelet.fail(
        *cluster.wait_for(lambda: cluster.list("Pod", fields="status.phase=Running")), exit_code=42
    )
    condition = cluster.wait_for(lambda: cluster.get("Job", "work")["status"]["conditions"][0])
    assert condition["reason"] == "PodFailurePolicy"


def test_an_unbound_pod_cannot_exit(cluster):
    with pytest.raises(SandboxError, match="on no node"):
        cluster.kubelet.succeed(cluster.create(plain_pod("web")))


def test_held_pods_terminate_only_when_resumed(cluster):
    cluster.add_nodes(1)
    first, second = start(cluster, "first"), start(cluster, "second")
    cluster.kubelet.hold_termination(first, second)
    cluster.delete_all("Pod")
    let_the_kubelet_catch_up(cluster, "gpu-01")
    assert [pod["status"]["phase"] for pod in cluster.list("Pod")] == ["Running", "Running"]

    cluster.kubelet.resume_termination(first)
    cluster.wait_for(lambda: cluster.find("Pod", "first") is None)
    assert cluster.get("Pod", "second")["status"]["phase"] == "Running"
    cluster.kubelet.resume_termination()
    cluster.wait_for(lambda: not cluster.list("Pod"))


def test_a_dead_node_is_tainted_and_its_pods_are_evicted_but_linger(cluster):
    cluster.add_nodes(2)
    impatient = [{"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}]
    cluster.create(
        plain_pod("web", nodeName="gpu-01", tolerations=[{**impatient[0], "tolerationSeconds": 0}])
    )
    in_phase(cluster, "web", "Running")

    cluster.kubelet.kill_node("gpu-01")
    cluster.wait_for(lambda: cluster.get("Pod", "web")["metadata"]["deletionTimestamp"])
    let_the_kubelet_catch_up(cluster, "gpu-02")
    assert cluster.get("Pod", "web")["status"]["phase"] == "Running"

    cluster.kubelet.revive_node("gpu-01")
    cluster.wait_for(lambda: cluster.find("Pod", "web") is None)
    cluster.wait_for(lambda: not cluster.get("Node", "gpu-01")["spec"].get("taints"))


def test_a_node_rejects_pods_until_it_accepts_them(cluster):
    cluster.add_nodes(1)
    cluster.kubelet.reject_pods("gpu-01")
    cluster.create(plain_pod("early"))
    assert in_phase(cluster, "early", "Failed")["status"]["reason"] == "UnexpectedAdmissionError"
    cluster.kubelet.accept_pods("gpu-01")
    assert start(cluster, "late")["status"]["podIP"]
