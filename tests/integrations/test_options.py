"""What one kind can ask for, every kind can."""

from tests.integrations.builders import ADMITTED, by_name, event, job, replicated, template, told
from tests.support.jobs import (
    condition,
    custom,
    edit,
    groups_of,
    inference_job,
    live_pods,
    nodes_of,
    running,
    training_job,
    wire,
)


def test_a_runtime_limit_stops_another_kind_and_gives_the_next_a_start_time(cluster, operator):
    wire(cluster, 2, 2)
    limited = {"max-runtime-seconds": "6"}
    cluster.create(job("short", 2, template("short", notes=limited), backoffLimit=0))
    ring = template("ring", notes=limited)
    cluster.create(replicated("StatefulSet", "ring", 2, ring, podManagementPolicy="Parallel"))
    running(cluster, "short", 2), running(cluster, "ring", 2)
    cluster.create(job("next", 4))
    told(cluster, "next", "InsufficientCapacity", "number 1 in line", "It should start by 20")

    workers = running(cluster, "next", 4)
    assert "maxRuntimeSeconds of 6" in event(cluster, "short", "RuntimeExceeded")
    short = cluster.get("Job", "short")
    assert short["spec"]["suspend"] and not (
        short["status"].get("failed") or short["metadata"].get("annotations")
    )
    told(cluster, "ring", "RuntimeExceeded")

    cluster.kubelet.succeed(*workers)
    cluster.wait_for(
        lambda: [each["metadata"]["name"] for each in cluster.list("Placement")] == ["statefulset.ring"]
    )
    edit(cluster, "Job", "short", suspend=False)
    running(cluster, "short", 2)
    cluster.kubectl(
        "annotate", "pods", "-l", "app=ring", "--overwrite", "leafwise.dev/max-runtime-seconds=600"
    )
    running(cluster, "ring", 2)


def test_another_kind_states_its_segments_and_its_traffic(cluster, operator):
    wire(cluster, 6)
    edit(cluster, "Fabric", "compute", linkGbps=400)
    cliques = {"a1": "x", "a2": "y", "a3": "z", "a4": "y", "a5": "w", "a6": "z"}
    for node, clique in cliques.items():
        cluster.kubectl("label", "node", node, f"nvidia.com/gpu.clique={clique}")
    notes = {"segment-size": "2", "segment-level": "NVLinkDomain", "bytes-per-step": "28Gi"}
    cluster.create(job("train", 4, template("train", notes=notes)))
    first, second, third, fourth = (cliques[node] for node in nodes_of(running(cluster, "train", 4)))
    assert (first, third) == (second, fourth)
    predicted = cluster.wait_for(
        lambda: condition(by_name(live_pods(cluster, "train"))[0], "leafwise.dev/Predicted")
    )
    assert "for a collective" in predicted["message"]


def test_our_own_kinds_are_colocated_and_warned_of_misspelt_keys(cluster, operator):
    wire(cluster, 2, 4)
    decode = inference_job("decode", 1, pod={"nodeSelector": {"kubernetes.io/hostname": "b1"}}, slo=None)
    tune = training_job("tune", 1)
    for each in (decode, tune):
        each["spec"]["template"]["metadata"]["annotations"] = {"leafwise.dev/colocate": "model"}
    tune["spec"]["template"]["metadata"]["annotations"]["leafwise.dev/colocat"] = "model"
    cluster.create(decode)
    running(cluster, "decode", 1)
    cluster.create(tune)
    assert groups_of(running(cluster, "tune", 1)) == {"b": 1}
    assert "Did you mean the annotation leafwise.dev/colocate?" in event(cluster, "tune", "UnknownKey")


def test_a_staged_gang_waits_whole_for_its_quota(cluster, operator):
    wire(cluster, 3)
    quota = custom("ResourceQuota", "gpus", {"hard": {"requests.nvidia.com/gpu": 16}}) | {"apiVersion": "v1"}
    cluster.create(quota)
    cluster.wait_for(lambda: cluster.get("ResourceQuota", "gpus")["status"]["used"])
    cluster.create(replicated("StatefulSet", "ordered", 3, template("ordered")))
    (first,) = told(cluster, "ordered", "QuotaExceeded", "Needs 16", "has 8 left")
    assert condition(first, ADMITTED)["status"] == "False" and not cluster.list("Placement")
    edit(cluster, "ResourceQuota", "gpus", hard={"requests.nvidia.com/gpu": 24})
    running(cluster, "ordered", 3)
