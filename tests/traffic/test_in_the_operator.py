"""spec.traffic, the prediction in a job's status, and the tie-break, on the real control plane."""

import pytest

from leafwise.cluster.server import ApiServer
from leafwise.controllers.offline import read_cluster
from leafwise.controllers.telemetry.inventory import take_inventory
from leafwise.sandbox import ApiError, Json
from leafwise.sandbox.operator_process import OperatorProcess
from leafwise.telemetry.inventory import ObservedWork
from tests.integrations.builders import job, template
from tests.support.cluster import Cluster
from tests.support.jobs import edit, groups_of, inference_job, nodes_of, reaches, running, training_job, wire
from tests.views.commands import Commands

ACCEPTED = [
    {"class": "Auto", "collective": "AllReduce", "bytesPerStep": "28Gi", "computePerStep": "1.2s"},
    {"collective": "AllToAll", "bytesPerStep": 30_000_000_000},
    {"collective": "AllGather", "bytesPerStep": "1.5G", "computePerStep": "1m30s"},
    {"collective": "ReduceScatter", "bytesPerStep": "3e10"},
    {"bytesPerStep": "1Pi"},
]
REFUSED = [
    ("collective", "Gossip"),
    *(("bytesPerStep", size) for size in ("28GB", "28m", "-1Gi", "0", "0.5", "2Pi", "1e99", "", 0, -5, 1.5)),
    *(("computePerStep", time) for time in ("1.2", "fast", "-1s", "0s", 5)),
]


def test_the_api_server_takes_sense_and_refuses_nonsense(cluster: Cluster) -> None:
    for index, traffic in enumerate(ACCEPTED):
        stored = cluster.create(training_job(f"good-{index}", 2, traffic=traffic))
        assert stored["spec"]["traffic"] == {"class": "Auto", **traffic}
    for field, value in REFUSED:
        with pytest.raises(ApiError, match=f"spec.traffic.{field}"):
            cluster.create(training_job("bad", 2, traffic={field: value}))


def on(nodes: str) -> Json:
    term = {
        "matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes.split()}]
    }
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"affinity": {"nodeAffinity": required}}


def test_a_prediction_follows_the_fabric_and_the_neighbours(
    cluster: Cluster, operator: OperatorProcess
) -> None:
    leaves = wire(cluster, 2, 2)
    traffic = {"bytesPerStep": "8G", "computePerStep": "1.2s"}
    cluster.create(training_job("first", 2, pod=on("a1 b1"), traffic=traffic))
    reaches(cluster, "first", "Running", prediction=None)  # The Fabric states no rate yet.

    def predicts(collective: str, best: str, slowdown: int, step: str) -> None:
        fields = ("collectiveTime", "bestCollectiveTime", "slowdownPercent", "stepTime")
        expected = dict(zip(fields, (collective, best, slowdown, step), strict=True))
        reaches(cluster, "first", "Running", prediction=expected)

    # 16 ranks pass on 2 x 15/16 x 8 GB, over two rails of 93% of 100 Gb/s.
    edit(
        cluster, "Fabric", "compute", linkGbps=100, transport="InfiniBand", performance={"hopMicroseconds": 0}
    )
    predicts("645ms", "645ms", 0, "1.85s")
    narrow = [{"name": leaf, "uplinkGbps": 50} for leaf in leaves["a1"]]
    edit(cluster, "Fabric", "compute", switches=narrow)
    predicts("1.29s", "645ms", 100, "2.49s")

    cluster.create(training_job("silent", 2))
    predicts("2.58s", "645ms", 300, "3.78s")
    reaches(cluster, "silent", "Running", prediction=None)
    cluster.delete("TrainingJob", "silent")
    predicts("1.29s", "645ms", 100, "2.49s")

    edit(cluster, "Fabric", "compute", switches=None, performance={"nodeGbps": 120})
    predicts("1s", "1s", 0, "2.2s")
    edit(cluster, "TrainingJob", "first", suspend=True)
    reaches(cluster, "first", "Suspended", prediction=None)


def test_nvlink_racks(cluster: Cluster, operator: OperatorProcess) -> None:
    """Each leaf group is a rack."""
    wire(cluster, 3, 3, 1)
    for rack in ("a1 a2 a3", "b1 b2 b3", "c1"):
        cluster.kubectl("label", "node", *rack.split(), f"nvidia.com/gpu.clique={rack[0]}")
    performance = {"nodeGbps": 64, "hopMicroseconds": 0, "nvlinkGbps": 640, "nvlinkHopMicroseconds": 0}
    edit(cluster, "Fabric", "compute", performance=performance)

    def predicts(name: str, collective: str, best: str, slowdown: int = 0) -> None:
        times = {"collectiveTime": collective, "bestCollectiveTime": best, "stepTime": collective}
        reaches(cluster, name, "Running", prediction=times | {"slowdownPercent": slowdown})

    def observed(name: str) -> ObservedWork:
        inventory = take_inventory(read_cluster(ApiServer.connect().read_only()).scheduler)
        return next(each for each in inventory.workloads if each.ref.endswith(f"/{name}"))

    # Each of a node's 8 GPUs sends half its buffer to the other rack, at 8 GB/s for the node.
    cluster.create(training_job("experts", 4, traffic={"collective": "AllToAll", "bytesPerStep": "8G"}))
    assert nodes_of(running(cluster, "experts", 4)) == ["a1", "a2", "b1", "b2"]
    predicts("experts", "4s", "4s")
    cluster.kubectl("label", "node", "b2", "--overwrite", "nvidia.com/gpu.clique=a")
    predicts("experts", "6s", "4s", 50)

    # The next two gangs are in domain a. 16 ranks pass on 2 x 15/16 x 8 GB.
    cluster.delete("TrainingJob", "experts")
    off = training_job("off", 2, pod=on("a1 a2"), traffic={"bytesPerStep": "8G"})
    off["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "NCCL_MNNVL_ENABLE", "value": "0"}]
    cluster.create(off)
    cluster.create(training_job("linked", 2, pod=on("a3 b2"), traffic={"bytesPerStep": "8G"}))
    predicts("off", "1.88s", "1.88s")
    predicts("linked", "188ms", "188ms")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(cluster.plane.kubeconfig))
        seen = [(each.nvlink_domains, each.predicted_gbps) for each in map(observed, ("linked", "off"))]
    assert seen == [(1, 0), (0, pytest.approx(64))]
    commands = Commands(cluster.plane.kubeconfig, "-n", cluster.namespace)
    assert "should reach no NIC" in commands.text("explain", "linked")
    # NVLink is only inferred, so a gang inside one domain still closes its leaves to inference.
    cluster.create(inference_job("chat", 1, pod=on("b1")))
    cluster.wait_for(lambda: "IsolationConflict" in str(cluster.get("InferenceJob", "chat")["status"]))


@pytest.mark.parametrize(("crossing", "inside", "quiet"), [("a1 b1", "c1", "c"), ("b1 c1", "a1", "a")])
def test_of_equal_groups_a_gang_gets_the_one_whose_uplinks_are_idle(
    cluster: Cluster, operator: OperatorProcess, crossing: str, inside: str, quiet: str
) -> None:
    """Each group has two nodes free, and only the gang that spans two groups loads any uplink."""
    wire(cluster, 3, 3, 3)
    cluster.create(training_job("crossing", 2, pod=on(crossing)))
    cluster.create(training_job("inside", 1, pod=on(inside), traffic={"class": "Bulk"}))
    reaches(cluster, "crossing", "Running")
    reaches(cluster, "inside", "Running")
    cluster.create(training_job("next", 2))
    assert groups_of(running(cluster, "next", 2)) == {quiet: 2}


def test_a_labelled_gang_loads_uplinks_too(cluster: Cluster, operator: OperatorProcess) -> None:
    wire(cluster, 3, 3, 3)
    cluster.create(job("crossing", 2, template("crossing", **on("a1 b1"))))
    cluster.create(training_job("inside", 1, pod=on("c1"), traffic={"class": "Bulk"}))
    cluster.wait_for(lambda: cluster.get("Placement", "job.crossing")["spec"]["state"] == "Bound")
    reaches(cluster, "inside", "Running")
    cluster.create(training_job("next", 2))
    assert groups_of(running(cluster, "next", 2)) == {"c": 2}
