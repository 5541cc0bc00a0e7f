"""Random slices and claims, put before the planner's fit and the real kube-scheduler.

`LEAFWISE_DEVICE_SEEDS` says how many clusters to try.
"""

import os
import random

import pytest

from leafwise.cluster.server import ApiServer
from leafwise.controllers.offline import read_cluster
from leafwise.placement.fit.requirements import refusal
from leafwise.placement.snapshot.allocations import AS_IT_IS, Allocation
from leafwise.records.devices.claims import read_pod_claims
from leafwise.records.requirements import full_requirements
from leafwise.sandbox import ControlPlane
from tests.devices.builders import (
    GPU,
    NIC,
    ROOT,
    ask,
    claim_spec,
    claim_template,
    claiming,
    device_classes,
    dra,
    gpu,
    nic,
    resource_slice,
)
from tests.support.cluster import Cluster
from tests.support.paths import crds

pytestmark = pytest.mark.cluster

SEEDS = int(os.environ.get("LEAFWISE_DEVICE_SEEDS", 24))
TAINT = {"key": "example.com/sick", "effect": "NoSchedule"}
TOLERANT = {"tolerations": [{"key": TAINT["key"], "operator": "Exists"}]}
OF_GPU, OF_NIC = f'device.attributes["{GPU}"]', f'device.attributes["{NIC}"]'
GPU_SELECTORS = (
    f'{OF_GPU}.productName.contains("A100")',
    f'device.capacity["{GPU}"].memory.compareTo(quantity("60Gi")) > 0',
    'device.attributes["resource.kubernetes.io"].pcieRoot in ["pci0000:10", "pci0000:20"]',
    f'{OF_GPU}.driverVersion.isLessThan(semver("600.0.0")) && !has({OF_NIC}.rdma)',
    f"{OF_GPU}.index == 0",
)
NIC_SELECTORS = (f"{OF_NIC}.numaNode == 0", f'{OF_NIC}.rdmaDevice == "mlx5_1"')


def random_devices(chance, node):
    per_root, mixed = chance.choice([1, 1, 2]), chance.random() < 0.5
    gpus = [
        gpu(node, n, *(("NVIDIA A100", "40Gi") if mixed and chance.random() < 0.5 else ()), per_root=per_root)
        | ({"taints": [TAINT]} if chance.random() < 0.1 else {})
        for n in range(chance.choice([4, 8]))
    ]
    chance.shuffle(gpus)
    nics = [nic(n) for n in chance.sample(range(8), chance.randint(3, 8))]
    yield resource_slice(node, NIC, [*nics, nic(15, rdma=False)])
    yield resource_slice(node, GPU, gpus[:2], f"{node}-0", slices=2)
    yield resource_slice(node, GPU, gpus[2:], f"{node}-1", slices=2)
    if chance.random() < 0.2:
        which = {"driver": GPU, "pool": node, "device": "gpu-1"}
        yield dra("DeviceTaintRule", node, taint=TAINT, deviceSelector=which) | {
            "apiVersion": "resource.k8s.io/v1alpha3"
        }


def random_claim(chance):
    def one(device_class, selectors):
        count = chance.choice([1, 1, 1, 2, 2, 4, "All"])
        chosen = chance.sample(selectors, chance.random() < 0.35)
        return ask(device_class, count, *chosen, **(TOLERANT if chance.random() < 0.3 else {}))

    gpus, nics = (lambda: one(GPU, GPU_SELECTORS)), (lambda: one(NIC, NIC_SELECTORS))
    asks = chance.choice([[gpus()], [gpus()], [gpus(), nics()], [gpus(), gpus()], [[gpus(), gpus()], nics()]])
    return asks, chance.choice([[], [], [ROOT]])


@pytest.fixture
def alpha():
    """A control plane of its own, with the features that are alpha in Kubernetes 1.34."""
    gates = ("DRADeviceTaints", "DRAExtendedResource")
    with ControlPlane(crds=crds(), feature_gates=gates, apis=("resource.k8s.io/v1alpha3",)) as plane:
        yield Cluster(plane)


def test_kube_scheduler_allocates_all_that_the_planner_admits(alpha, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(alpha.plane.kubeconfig))
    for each in device_classes(extendedResourceName="nvidia.com/gpu"):
        alpha.create(each)
    kinds = {}
    for seed in range(SEEDS):
        chance, node = random.Random(seed), f"n{seed}"
        alpha.add_nodes([node], gpus=0)
        for each in random_devices(chance, node):
            alpha.create(each)
        kinds[node] = [
            {"containers": [{"name": "main", "image": "x", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]}
        ]
        for name in (f"{node}-{n}" for n in range(4)):
            asks, match = random_claim(chance)
            alpha.create(claim_template(name, *asks, match=match))
            kinds[node].append(claiming(name))
        alpha.create(dra("ResourceClaim", f"{node}-shared", **claim_spec(ask(GPU, 2))))
        kinds[node].append(claiming(named=[f"{node}-shared"]))

    made, chance = 0, random.Random(0)
    # The second wave meets what kube-scheduler has really allocated to the first.
    for wave, tries in enumerate((2, 8)):
        cache = read_cluster(ApiServer.connect().read_only()).cache
        snapshot, admitted = cache.state.snapshot(), []
        for node, specs in kinds.items():
            for spec in chance.choices(specs, k=tries):
                pod = {"metadata": {}, "spec": spec}
                base = full_requirements(pod, cache.accelerators)
                asked = cache.claim_resolver.of_template(alpha.namespace, read_pod_claims(pod), base)
                state = snapshot.state(node)
                if not (asked.hides_accelerators or refusal(state.node, asked)) and state.slots(
                    asked, AS_IT_IS
                ):
                    snapshot = snapshot.changed([Allocation(node, asked, "Pod any/one")])
                    admitted.append(spec | {"nodeSelector": {"kubernetes.io/hostname": node}})
        chance.shuffle(admitted)
        for number, spec in enumerate(admitted):
            alpha.create(
                {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"p{wave}-{number}"}, "spec": spec}
            )
        made += len(admitted)
        assert len(admitted) >= SEEDS

        def all_are_bound():
            assert [pod["spec"] for pod in alpha.list("Pod") if not pod["spec"].get("nodeName")] == []
            return True

        alpha.wait_for(all_are_bound, timeout=90)
    print(f"{made} pods were admitted, and all were bound")
