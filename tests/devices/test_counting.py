"""DRA devices through the operator's pure path: slices and claims go into the cache, and a plan comes out."""

from collections import Counter
from fractions import Fraction

import pytest

from leafwise.api.reasons import Reason
from leafwise.placement.snapshot.allocations import SERVICE, TERMINATING
from leafwise.workload.claim_notes import claims_condition
from tests.devices.builders import (
    CHANNEL,
    GPU,
    MIG,
    NIC,
    ROOT,
    DraStage,
    ask,
    claim_spec,
    claim_template,
    device_classes,
    dra,
    gpu,
    job,
    mig,
    nic,
    resource_slice,
    service,
)
from tests.support.jobs import inference_job, policy, team
from tests.support.workloads import plain_pod
from tests.workload.stage import NAMESPACE

OF_GPU, OF_NIC = f'device.attributes["{GPU}"]', f'device.attributes["{NIC}"]'
A100 = f'{OF_GPU}.productName.contains("A100")'
BROKEN = {"key": "gpu.nvidia.com/xid", "value": "79", "effect": "NoSchedule"}
PAIRS = [{"matchAttribute": ROOT, "requests": [f"r{2 * n}", f"r{2 * n + 1}"]} for n in range(4)]


def room(stage, *templates, **more):
    """How many such replicas there is room for."""
    stage.add(service("serve", 0, *templates, reservedReplicas=99, **more))
    stage.settle()
    return stage.scheduler.result.reserved_capacity.get(f"InferenceJob {NAMESPACE}/serve", 0)


def held_by_pod(stage, name, node, *devices, **pod):
    spec = {"nodeName": node, "resourceClaims": [{"name": "held", "resourceClaimTemplateName": "gone"}]}
    raw = plain_pod(name, 0, **spec, **pod)
    stage.put(raw | {"status": {"phase": "Running"}})
    stage.allocate(f"{name}-held", node, *devices, pod=name)
    return raw


@pytest.mark.parametrize(
    ("asks", "match", "fit", "gpus"),
    [
        pytest.param([ask(GPU)], (), 16, 1, id="one GPU"),
        pytest.param([ask(GPU, 3)], (), 4, 3, id="a count"),
        pytest.param([ask(GPU, "All")], (), 2, 8, id="All"),
        pytest.param([ask(GPU, 9)], (), 0, 0, id="more than a node has"),
        pytest.param([ask(GPU, 1, A100)], (), 0, 0, id="a selector that picks none"),
        pytest.param([[ask(GPU, 1, A100), ask(GPU, 2)]], (), 8, 2, id="firstAvailable"),
        pytest.param([ask(NIC, 4)], (), 4, 0, id="a NIC is no GPU"),
        pytest.param([ask(GPU, 2), ask(CHANNEL)], (), 2, 2, id="nor is a channel, and a node has one"),
        pytest.param([ask(GPU), ask(NIC)], [ROOT], 16, 1, id="matchAttribute"),
        pytest.param([ask(GPU, 2), ask(NIC)], [ROOT], 0, 2, id="no root has two GPUs"),
        pytest.param([ask(GPU), ask(NIC)] * 4, PAIRS, 4, 4, id="four pairs in one claim"),
        pytest.param([ask(NIC, 3)], [f"{NIC}/numaNode"], 4, 0, id="within one NUMA node"),
        pytest.param([ask(NIC)], ["example.com/absent"], 0, 0, id="an attribute that none has"),
        pytest.param(
            [ask("any.dra.net", 1, f'{OF_NIC}.rdmaDevice == "mlx5_2"')], (), 2, 0, id="found in time"
        ),
        pytest.param([ask(GPU, 1, f"{OF_GPU}.index == 0")], (), 0, 0, id="a selector that always fails"),
    ],
)
def test_a_service_is_told_how_many_replicas_fit(asks, match, fit, gpus):
    stage = DraStage()
    stage.add(claim_template("t", *asks, match=match))
    assert room(stage, "t") == fit
    (demand,) = stage.demand("serve", "InferenceJob").services
    assert demand.accelerators == gpus and not demand.requirements.hides_accelerators


@pytest.mark.parametrize(
    ("workers", "count", "expected"), [(16, 1, "Bulk"), (2, 8, "Bulk"), (2, 4, "Light"), (15, 1, "Light")]
)
def test_a_gang_is_packed_and_classed_by_its_gpus(workers, count, expected):
    stage = DraStage()
    stage.add(claim_template("t", ask(GPU, count), ask(NIC)), job("train", workers, "t"))
    assert max(Counter(stage.start_of("train")).values()) == 8 // count
    assert stage.demand("train").gang.traffic_class == expected


def test_devices_are_free_only_once_their_claim_is_deallocated():
    stage = DraStage(("a1",))
    stage.add(claim_template("t", ask(GPU, 8)), job("train", 1, "t"))
    pod = held_by_pod(stage, "notebook", "a1", "gpu-3")
    assert "1 short of DRA devices (Pod team/notebook)" in stage.pending("train").message
    assert stage.cache.pods.get((NAMESPACE, "notebook")).requirements.accelerators == 1

    stage.put(pod | {"status": {"phase": "Succeeded"}})
    assert stage.pending("train").reason is Reason.PODS_TERMINATING
    (holder,) = (each for each in stage.cache.state.snapshot().state("a1").allocations if each.held)
    assert (holder.ref, holder.kind) == ("ResourceClaim team/notebook-held", TERMINATING)

    stage.cache.claims.remove(stage.cache.claims.get((NAMESPACE, "notebook-held")))
    assert stage.start_of("train") == ("a1",)


def test_a_pod_on_its_way_may_get_any_device_that_suits_it():
    stage = DraStage(("a1",))
    first = 'device.attributes["resource.kubernetes.io"].pcieRoot == "pci0000:10"'
    stage.add(claim_template("any", ask(GPU)), claim_template("t", ask(GPU, 1, first)), job("train", 1, "t"))
    stage.put(
        plain_pod(
            "early", 0, nodeName="a1", resourceClaims=[{"name": "held", "resourceClaimTemplateName": "any"}]
        )
    )
    assert not stage.start_of("train")
    stage.allocate("early-held", "a1", "gpu-5", pod="early")
    assert stage.start_of("train") == ("a1",)


def test_pods_that_share_a_claim_go_to_one_node_and_then_to_its_devices():
    stage = DraStage(("a1", "a2", "a3"))
    stage.add(dra("ResourceClaim", "model", **claim_spec(ask(GPU, 8))), job("train", 3, named=["model"]))
    assert len(stage.start_of("train")) == 3 and len(set(stage.start_of("train"))) == 1
    stage.allocate("model", "a2", *(f"gpu-{n}" for n in range(8)))
    assert stage.start_of("train") == ("a2",) * 3
    assert [each.kind for each in stage.cache.state.snapshot().state("a2").allocations] == [SERVICE]


@pytest.mark.parametrize("source", ["slice", "rule"])
def test_a_tainted_device_is_only_for_a_request_that_tolerates_it(source):
    stage = DraStage(("a1",))
    if source == "slice":
        stage.add(
            resource_slice("a1", GPU, [gpu("a1", 0, taints=[BROKEN]), *(gpu("a1", n) for n in range(1, 8))])
        )
    else:
        stage.add(
            dra("DeviceTaintRule", "xid", taint=BROKEN, deviceSelector={"driver": GPU, "device": "gpu-0"})
        )
    tolerant = ask(GPU, tolerations=[{"key": BROKEN["key"], "operator": "Exists"}])
    stage.add(
        claim_template("one", ask(GPU)),
        claim_template("all", ask(GPU, "All")),
        claim_template("any", tolerant),
    )
    assert [room(stage, each) for each in ("one", "all", "any")] == [7, 0, 8]
    assert stage.cache.state.nodes["a1"].accelerators == 7


def test_a_pool_counts_in_its_newest_generation_once_that_is_whole():
    stage = DraStage(("a1",))
    stage.add(claim_template("t", ask(GPU)), resource_slice("a1", GPU, [gpu("a1", 0)], "new-0", 2, 2))
    assert room(stage, "t") == 0
    stage.add(resource_slice("a1", GPU, [gpu("a1", 1)], "new-1", 2, 2))
    assert room(stage, "t") == 2
    stage.add(resource_slice("a1", GPU, [gpu("a1", 0)], "new-1", 2, 2))
    assert room(stage, "t") == 0


@pytest.mark.parametrize(("served", "fit"), [({}, 4), ({"extendedResourceName": "nvidia.com/gpu"}, 7)])
def test_a_plain_request_uses_dra_devices_only_where_a_class_serves_it(served, fit):
    stage = DraStage(classes=device_classes(**served))
    stage.put_node("a1", **{"nvidia.com/gpu": 8})
    held_by_pod(stage, "notebook", "a2", "gpu-0")
    stage.add(inference_job("serve", 0, 2, reservedReplicas=99))
    stage.settle()
    assert stage.scheduler.result.reserved_capacity[f"InferenceJob {NAMESPACE}/serve"] == fit
    assert [each.accelerators for each in stage.cache.state.nodes.values()] == [8, 8]


def test_mig_devices_are_fractions_and_a_node_has_its_gpus_type():
    stage = DraStage()
    stage.add(resource_slice("a1", GPU, [mig("a1", n) for n in range(7)]), claim_template("t", ask(MIG, 2)))
    assert room(stage, "t") == 3
    assert next(iter(stage.demand("serve", "InferenceJob").services)).accelerators == Fraction(2, 7)
    nodes = stage.cache.state.nodes
    assert (nodes["a1"].accelerators, nodes["a2"].gpu_type) == (1, "NVIDIA-H100-80GB-HBM3")


def test_claimed_gpus_count_for_a_teams_limit_and_devices_for_a_quota():
    stage = DraStage()
    stage.put({"kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": {"team": "a"}}}, namespace="")
    stage.add(claim_template("t", ask(GPU, 4), ask(NIC, 4)), job("train", 3, "t"))
    stage.add(policy(teams=[team("a", 8, limit={"nvidia.com/gpu": 8})]))
    assert stage.pending("train").reason is Reason.TEAM_LIMIT_REACHED
    hard = {f"{NIC}.deviceclass.resource.k8s.io/devices": "11"}
    stage.add(policy(), {"kind": "ResourceQuota", "metadata": {"name": "nics"}, "spec": {"hard": hard}})
    assert stage.pending("train").reason is Reason.QUOTA_EXCEEDED


@pytest.mark.parametrize(
    ("asks", "used", "expected"),
    [
        ([ask(GPU, 4), ask(NIC, 8), ask(CHANNEL)], {}, "4"),
        ([ask(GPU, 4), ask(GPU, 2)], {"request": "r1"}, "2"),
        ([ask(GPU, "All")], {}, "8"),
        ([[ask(GPU, 8), ask(GPU, 4)]], {}, "gpu"),
        ([ask(NIC, 8)], {}, "1"),
    ],
)
def test_torchrun_starts_a_process_for_each_claimed_gpu(asks, used, expected):
    stage, train = DraStage(), job("train", 2, "t")
    train["spec"]["template"]["spec"]["containers"][0]["resources"]["claims"][0] |= used
    stage.add(claim_template("t", *asks), train)
    ref = f"TrainingJob {NAMESPACE}/train"
    saved = stage.step(ref).save
    metadata = stage.scheduler.observer.tracked[ref].assessment.seen.workload.placement_metadata
    stage.put({"kind": "Placement", "metadata": metadata, "spec": saved.to_json()})
    (container,) = stage.step(ref).actions[0].actions[-1].body["spec"]["template"]["spec"]["containers"]
    assert {"name": "PET_NPROC_PER_NODE", "value": expected} in container["env"]


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([], "Its namespace has no ResourceClaimTemplate named t."),
        (
            [claim_template("t", ask("gpu.example.com"))],
            "The cluster has no DeviceClass named gpu.example.com.",
        ),
        (
            [claim_template("t", ask(GPU, 9))],
            "No node has devices for request r0 of claim t: 9 of class gpu.nvidia.com",
        ),
        (
            [claim_template("t", ask(GPU, 1, f"{OF_GPU}.productName == 'H100'"))],
            "1 of class gpu.nvidia.com that match its selectors.",
        ),
        (
            [claim_template("t", ask(GPU, 1, f"{OF_GPU}.index == 0"))],
            "reads an attribute that device gpu-0 lacks",
        ),
    ],
)
def test_a_claim_that_no_node_can_serve_is_named_and_starts_once_it_is_mended(objects, words):
    stage = DraStage()
    stage.add(*objects, job("train", 2, "t"))
    assert words in stage.pending("train").message
    stage.add(claim_template("t", ask(GPU)))
    stage.scheduler.observe()
    stage.scheduler.decide()
    assert stage.scheduler.result.starts


NETWORKED = dra("ResourceSlice", "far", driver=GPU, allNodes=True, devices=[gpu("far", 0)])
NETWORKED["spec"]["pool"] = {"name": "far", "generation": 1, "resourceSliceCount": 1}
PARTITIONABLE = resource_slice("a2", GPU, [gpu("a2", 0, consumesCounters=[{"counterSet": "gpu-0"}])])
FRONT_END_FIRST = resource_slice("a2", NIC, [nic(15, rdma=False), nic(0)])


@pytest.mark.parametrize(
    ("objects", "why"),
    [
        ([claim_template("t", ask(GPU, adminAccess=True))], "claim t uses adminAccess"),
        ([claim_template("t", ask(GPU, 2), match=[{"distinctAttribute": ROOT}])], "uses distinctAttribute"),
        ([claim_template("t", ask(GPU, 1, 'isURL("x")'))], "uses CEL that Leafwise does not evaluate"),
        ([claim_template("t", *[[ask(GPU), ask(NIC)]] * 5)], "combined in more than 16 ways"),
        ([claim_template("t", [ask(GPU, 4, A100), ask(GPU, "All")])], "falls back to allocationMode All"),
        ([claim_template("t", ask(GPU)), NETWORKED], "ResourceSlice far are not those of one node"),
        (
            [claim_template("t", ask(GPU)), PARTITIONABLE],
            "device gpu-0 of driver gpu.nvidia.com is partitionable",
        ),
        (
            [claim_template("t", ask("any.dra.net", 1, f'{OF_NIC}.rdmaDevice != ""')), FRONT_END_FIRST],
            "has()",
        ),
        ([claim_template("t", ask(GPU))], "cannot list resource.k8s.io/v1"),
    ],
)
def test_claims_that_are_not_understood_take_a_node_each_and_say_so(objects, why):
    stage = DraStage()
    stage.cache.slices.is_served = "cannot list" not in why
    stage.add(*objects, job("train", 2, "t"))
    assert stage.start_of("train") == ("a1", "a2")
    assert stage.demand("train").gang.traffic_class == "Bulk"
    condition = claims_condition(
        stage.scheduler.observer.tracked[f"TrainingJob {NAMESPACE}/train"].assessment
    )
    assert (condition.holds, condition.reason) == (False, "ClaimsNotCounted") and why in condition.message


@pytest.mark.parametrize("request_", [ask(GPU), ask(GPU, adminAccess=True)], ids=["counted", "not counted"])
def test_a_gang_waits_whole_for_a_quota_on_claims(request_):
    stage, hard = DraStage(), {"count/resourceclaims.resource.k8s.io": "3"}
    stage.add(claim_template("t", request_), claim_template("u", ask(NIC)), job("train", 2, "t", "u"))
    stage.add({"kind": "ResourceQuota", "metadata": {"name": "claims"}, "spec": {"hard": hard}})
    assert "Needs 4 of count/resourceclaims.resource.k8s.io" in stage.pending("train").message
