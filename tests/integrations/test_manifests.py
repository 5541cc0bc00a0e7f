"""Manifests from other projects, with the label added and nothing else: the webhook gates their pods."""

import re

import pytest
import yaml

from tests.devices.builders import (
    CHANNEL,
    GPU,
    NIC,
    ask,
    bus_id,
    claim_template,
    device_classes,
    dra,
    selectors,
    slices_of,
)
from tests.integrations.builders import CLASS, assert_in_rank_order, by_name, stamped_classes
from tests.integrations.simulated import install_kinds
from tests.support.auditor import Auditor
from tests.support.jobs import custom, groups_of, nodes_of, running
from tests.support.paths import PUBLIC_DATA

MANIFESTS = PUBLIC_DATA / "manifests"
pytestmark = pytest.mark.skipif(not MANIFESTS.is_dir(), reason="the public manifests are not here")

PLACEHOLDERS = {
    "NUM_NODES": "4",
    "GPU_PER_NODE": "8",
    "EFA_PER_NODE": "32",
    "IMAGE_URI": "fsdp",
    "HF_TOKEN": "x",
}
VLLM = "vllm-llama3-8b-instruct"
FSDP = "llama3-1-70b-fsdp"
DECODE = "ms-wide-ep-llm-d-modelservice-decode"
# By file: the app label that the auditor goes by, the class that is stated, and the number of pods.
WORKLOADS = {
    "vllm-deployment-inference-extension": (VLLM, "latency", 3),
    "lws-upstream-vllm": ("lws", "latency", 4),
    "lws-llmd-wide-ep-decode": ("decode", "latency", 2),
    "pytorchjob-aws-efa-llama70b": (FSDP, "auto", 4),
    "trainjob-kubeflow-multinode": ("trainjob", "auto", 3),
    "jobset-gke-a4x-max": ("allgather", "auto", 4),
    "mpijob-dranet-azure-gb300": ("mpi", "bulk", 2),
}


def read(name, labels):
    text = (MANIFESTS / f"{name}.yaml").read_text()
    text = re.sub(rf"(?:__|\$\{{?)({'|'.join(PLACEHOLDERS)})(?:__|\}})?", lambda m: PLACEHOLDERS[m[1]], text)
    for document in yaml.safe_load_all(text):
        if document["kind"] == "TrainJob":
            pods = {"name": "node", "template": {"spec": {"template": {"metadata": {"labels": labels}}}}}
            runtime = {"template": {"spec": {"replicatedJobs": [pods]}}}
            document["spec"]["runtimePatches"] = [
                {"manager": "example.com/me", "trainingRuntimeSpec": runtime}
            ]
        label_templates(document, labels)
        if document["kind"] != "ComputeDomain":  # All that placement sees of it is its claim template.
            yield document


def label_templates(value, labels):
    if isinstance(value, dict) and "containers" in value.get("spec", ()):
        value.setdefault("metadata", {}).setdefault("labels", {}).update(labels)
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            label_templates(each, labels)


@pytest.fixture
def published_crds(cluster, simulated):
    for path in sorted((MANIFESTS / "crds").iterdir()):
        cluster.apply(next(filter(None, yaml.load_all(path.read_text(), yaml.CSafeLoader))))
    yield
    install_kinds(cluster, again=True)


@pytest.fixture
def leaves(cluster):
    """Groups a to f have three H200 nodes each, and x to z three tainted GB300 nodes with DRA devices."""
    h200, gb300 = ([f"{group}{n}" for group in groups for n in (1, 2, 3)] for groups in ("abcdef", "xyz"))
    nics = {"rdma/ib": "1", "vpc.amazonaws.com/efa": "32"}
    cluster.add_nodes(h200, labels={"gpu.nvidia.com/model": "H200"}, resources=nics)
    taint = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
    cluster.add_nodes(
        gb300, gpus=4, labels={"cloud.google.com/gke-accelerator": "nvidia-gb300"}, taints=[taint]
    )
    mrdma = dra(
        "DeviceClass",
        "mrdma.google.com",
        selectors=selectors(f'device.attributes["{NIC}"].?rdma.orValue(false)'),
    )
    one_gpu = ask(GPU, 1, f'device.attributes["resource.kubernetes.io"].pciBusID == "{bus_id(0)}"')
    far_nic = ask("any.dra.net", 1, f'device.attributes["{NIC}"]["rdmaDevice"] == "mlx5_2"')
    templates = [
        claim_template("nccl-test-compute-domain-channel", ask(CHANNEL)),
        claim_template("1nic-unaligned", one_gpu, far_nic),
    ]
    slices = (each for node in gb300 for each in slices_of(node, gpus=4, product="NVIDIA GB300"))
    for each in (mrdma, *device_classes(), *templates, *slices):
        cluster.create(each)
    leaves = {node: (f"leaf-{node[0]}",) for node in h200 + gb300}
    wiring = [{"nodes": node, "leaves": list(its)} for node, its in leaves.items()]
    cluster.apply(custom("Fabric", "compute", {"rails": ["mlx5_0"], "wiring": wiring}))
    return leaves


@pytest.mark.slow
def test_every_manifest_is_placed_whole_isolated_and_in_rank_order(
    cluster, stopped_operator, release, published_crds, leaves
):
    assert {path.stem for path in MANIFESTS.glob("*.yaml")} == WORKLOADS.keys()
    classes = {app: "latency" if stated == "latency" else "bulk" for app, stated, _ in WORKLOADS.values()}
    auditor = Auditor(cluster, leaves, classes)
    stopped_operator.start(*release.flags)
    release.wait_until_called()
    pods = {}
    for name, (app, stated, count) in WORKLOADS.items():
        for document in read(name, {"app": app, CLASS: stated}):
            if launcher := document.get("spec", {}).get("mpiReplicaSpecs", {}).get("Launcher"):
                launcher["template"]["metadata"]["labels"]["app"] = "launcher"
            cluster.create(document)
        pods[app] = by_name(running(cluster, app, count))

    assert stamped_classes(running(cluster, "launcher", 1)) == {"Light"}
    assert {app: stamped_classes(each) for app, each in pods.items()} == {
        app: {each.capitalize()} for app, each in classes.items()
    }
    gangs = {
        "leaderworkerset.vllm-0": (pods["lws"][:2], [2]),
        "leaderworkerset.vllm-1": (pods["lws"][2:], [2]),
        f"leaderworkerset.{DECODE}-0": (pods["decode"], [2]),
        f"pytorchjob.{FSDP}": (pods[FSDP], [1, 3]),
        "jobset.multi-node-example": (pods["trainjob"], [3]),
        "jobset.allgather": (pods["allgather"], [1, 3]),
        "mpijob.nccl-test-dra": (pods["mpi"], [2]),
    }
    for placement, (ranks, spread) in gangs.items():
        assert_in_rank_order(cluster, placement, ranks)
        assert sorted(groups_of(ranks).values()) == spread, placement
        assert len(set(nodes_of(ranks))) == len(ranks)
    for pod in (*pods["allgather"], *pods["mpi"]):
        assert (
            "preferredDuringSchedulingIgnoredDuringExecution" not in pod["spec"]["affinity"]["nodeAffinity"]
        )
    assert {each["spec"]["attempt"] for each in cluster.list("Placement")} == {1}
    auditor.verify()
