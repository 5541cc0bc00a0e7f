"""Nodes are labelled as NVIDIA's gpu-feature-discovery and the clouds label them."""

from fractions import Fraction

import pytest

from leafwise.api.names import DEFAULT_ACCELERATORS
from leafwise.placement.fit.gpus import mig_share, node_gpus, pod_gpus, shown
from leafwise.records.nodes import NodeRecord
from leafwise.records.requirements import full_requirements
from leafwise.sandbox.nodes import gpu_node

GPU, H100 = "nvidia.com/gpu", "NVIDIA-H100-80GB-HBM3"
SMALL, LARGE = "nvidia.com/mig-1g.10gb", "nvidia.com/mig-3g.40gb"


def discovered(product, replicas=1, strategy="none", resource=GPU):
    values = {"product": product, "replicas": str(replicas), "sharing-strategy": strategy}
    return {f"{resource}.{key}": value for key, value in values.items()}


def on_gke(**labels):
    labels = {"accelerator": "nvidia-tesla-a100", **labels}
    return {f"cloud.google.com/gke-{key.replace('_', '-')}": value for key, value in labels.items()}


def read_node(labels, offered, accelerators=DEFAULT_ACCELERATORS):
    raw = gpu_node("n", gpus=0, labels=labels, resources=offered)
    raw["metadata"] |= {"uid": "u", "resourceVersion": "1"}
    return NodeRecord.read(raw, accelerators).node


def asking(resource, count=1):
    spec = {"containers": [{"name": "main", "resources": {"limits": {resource: count}}}]}
    return full_requirements({"metadata": {}, "spec": spec}, DEFAULT_ACCELERATORS)


# The labels and the resources; then the type, the sharing, the GPUs, and what one of the first resource is.
NODES = {
    "no labels": ({}, {GPU: 8}, "", "", 8, 1),
    "whole GPUs": (discovered(H100), {GPU: 8}, H100, "", 8, 1),
    "time slicing": (
        discovered(f"{H100}-SHARED", 4, "time-slicing"), {GPU: 32}, H100, "time-sliced", 8, "1/4"),
    "MPS": (discovered(f"{H100}-SHARED", 2, "mps"), {GPU: 16}, H100, "MPS-shared", 8, "1/2"),
    "only replicas": ({f"{GPU}.replicas": "4"}, {GPU: 32}, "", "time-sliced", 8, "1/4"),
    "only the suffix": ({f"{GPU}.product": "T4-SHARED"}, {GPU: 4}, "T4", "time-sliced", 4, 1),
    "renamed": (discovered(H100, 4, "time-slicing"), {f"{GPU}.shared": 32, GPU: 0}, H100, "", 8, "1/4"),
    "some renamed": (discovered(H100, 4, "time-slicing"), {GPU: 6, f"{GPU}.shared": 8}, H100, "", 8, 1),
    "single MIG": (discovered(f"{H100}-MIG-1g.10gb"), {GPU: 56}, f"{H100}-MIG-1g.10gb", "MIG", 8, "1/7"),
    "single MIG on an A30": (
        discovered("NVIDIA-A30-MIG-2g.12gb"), {GPU: 4}, "NVIDIA-A30-MIG-2g.12gb", "MIG", 2, "1/2"),
    "single MIG, sliced": (
        discovered(f"{H100}-MIG-1g.10gb-SHARED", 2, "time-slicing"), {GPU: 14},
        f"{H100}-MIG-1g.10gb", "time-sliced", 1, "1/14"),
    "the single strategy with MIG off": (
        discovered(H100) | {"nvidia.com/mig.strategy": "single"}, {GPU: 8}, H100, "", 8, 1),
    "invalid MIG": (discovered(f"{H100}-MIG-INVALID", 0, ""), {GPU: 0}, f"{H100}-MIG-INVALID", "", 0, 1),
    "mixed MIG": (discovered(H100), {LARGE: 1, SMALL: 4, GPU: 7}, H100, "", 8, "3/7"),
    "mixed MIG, sliced": (
        discovered(H100, 0) | discovered(f"{H100}-MIG-1g.10gb-SHARED", 2, "time-slicing", SMALL),
        {SMALL: 14}, H100, "", 1, "1/14"),
    "AMD": ({"amd.com/gpu.product-name": "MI300X"}, {"amd.com/gpu": 8}, "MI300X", "", 8, 1),
    "Karpenter": ({"karpenter.k8s.aws/instance-gpu-name": "l4"}, {GPU: 1}, "l4", "", 1, 1),
    "GKE time-sharing": (
        on_gke(gpu_sharing_strategy="time-sharing", max_shared_clients_per_gpu="3"), {GPU: 6},
        "nvidia-tesla-a100", "time-sliced", 2, "1/3"),
    "GKE MIG": (
        on_gke(gpu_partition_size="1g.5gb"), {GPU: 7}, "nvidia-tesla-a100-MIG-1g.5gb", "MIG", 1, "1/7"),
    "replicas that are no number": (discovered(H100, "many"), {GPU: 8}, H100, "", 8, 1),
}  # fmt: skip


@pytest.mark.parametrize("row", NODES.values(), ids=NODES)
def test_a_node_is_read(row):
    labels, offered, *expected, one = row
    node = read_node(labels, offered)
    assert [node.gpu_type, node.gpu_sharing, node_gpus(node)] == expected
    assert type(node_gpus(node)) is int
    assert pod_gpus(node, asking(next(iter(offered)))) == Fraction(one)
    assert sum(pod_gpus(node, asking(*each)) for each in offered.items()) == node_gpus(node)


def test_mig_counts_only_where_nvidia_gpus_do():
    assert node_gpus(read_node({}, {SMALL: 7}, ["amd.com/gpu"])) == 0


@pytest.mark.parametrize(
    ("profile", "product", "share"),
    [
        ("1g.10gb", "", "1/7"),
        ("1g.10gb+me", "", "1/7"),
        ("1g.10gb.me", "", "1/7"),
        ("1c.3g.40gb", "", "1/7"),
        ("7g.80gb", "", 1),
        ("2g.12gb", "", "1/2"),
        ("1g.24gb", "NVIDIA RTX PRO 6000 Blackwell Server Edition", "1/4"),
        ("1g.24gb", "NVIDIA H100 NVL", "1/7"),
        ("8g.80gb", "", 1),
        ("0g.5gb", "", 1),
        ("", "", 1),
    ],
)
def test_the_share_of_a_profile(profile, product, share):
    assert mig_share(profile, product) == Fraction(share)


@pytest.mark.parametrize(("amount", "text"), [("56/7", "8"), ("10/7", "1.43"), ("1/700", "0.01"), ("0", "0")])
def test_an_amount_is_shown(amount, text):
    assert repr(shown(Fraction(amount))) == text
