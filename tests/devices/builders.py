"""DRA objects, with slices in the shape that NVIDIA's driver and DraNet publish."""

import zlib

from tests.support.jobs import custom, inference_job, training_job
from tests.workload.stage import NAMESPACE, Stage

API = "resource.k8s.io/v1"
GPU, MIG, NIC, CHANNEL = "gpu.nvidia.com", "mig.nvidia.com", "dra.net", "compute-domain.nvidia.com"
ROOT = "resource.kubernetes.io/pcieRoot"
ALIGN = {"leafwise.dev/align-devices": "true"}
H100 = "NVIDIA H100 80GB HBM3"


def dra(kind, name, **spec):
    return {"apiVersion": API, "kind": kind, "metadata": {"name": name}, "spec": spec}


def attributes(**values):
    types = {str: "string", int: "int", bool: "bool"}
    return {key: {types[type(value)]: value} for key, value in values.items() if value is not None}


def gpu(node, index, product=H100, memory="81559Mi", per_root=1, **more):
    named = {"type": "gpu", "productName": product, "uuid": f"GPU-{zlib.crc32(node.encode()):08x}-{index}"}
    named |= {ROOT: root(index // per_root), "resource.kubernetes.io/pciBusID": bus_id(index)}
    versions = {"cudaComputeCapability": {"version": "9.0.0"}, "driverVersion": {"version": "580.105.8"}}
    capacity = {"memory": {"value": memory}}
    return {
        "name": f"gpu-{index}",
        "attributes": attributes(**named) | versions,
        "capacity": capacity,
        **more,
    }


def mig(node, index, profile="1g.10gb"):
    named = attributes(type="mig", profile=profile, uuid=f"MIG-{node}-{index}", productName=H100)
    return {"name": f"gpu-0-mig-{index}", "attributes": named}


def nic(index, *, rooted=True, rdma=True):
    named = {
        "ifName": f"ib{index}",
        "rdma": rdma,
        "numaNode": index // 4,
        "pciAddress": f"0000:{index:02x}:01.0",
    }
    named = {f"{NIC}/{key}": value for key, value in named.items()}
    named |= {f"{NIC}/rdmaDevice": f"mlx5_{index}" if rdma else None, ROOT: root(index) if rooted else None}
    return {"name": f"pci-{index}", "attributes": attributes(**named)}


def root(index):
    return f"pci0000:{index + 1:x}0"


def bus_id(index):
    return f"0000:{index + 1:x}8:00.0"


def resource_slice(node, driver, devices, name="", generation=1, slices=1):
    pool = {"name": node, "generation": generation, "resourceSliceCount": slices}
    return dra(
        "ResourceSlice", name or f"{node}-{driver}", driver=driver, nodeName=node, pool=pool, devices=devices
    )


def slices_of(node, gpus=8, nics=8, rooted=True, **model):
    """Its front-end NIC, which has no RDMA device, comes last."""
    ports = [*(nic(index, rooted=rooted) for index in range(nics)), nic(15, rdma=False)]
    channel = {"name": "channel-0", "attributes": attributes(type="channel", id=0)}
    return [
        resource_slice(node, GPU, [gpu(node, index, **model) for index in range(gpus)]),
        resource_slice(node, NIC, ports),
        resource_slice(node, CHANNEL, [channel]),
    ]


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_classes(**of_gpus):
    def typed(driver, kind):
        return selectors(f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'")

    rdma = f'device.driver == "{NIC}" && device.attributes["{NIC}"].rdma'
    return [
        dra("DeviceClass", GPU, selectors=typed(GPU, "gpu"), **of_gpus),
        dra("DeviceClass", MIG, selectors=typed(GPU, "mig")),
        dra("DeviceClass", NIC, selectors=selectors(rdma)),
        dra("DeviceClass", "any.dra.net", selectors=selectors(f'device.driver == "{NIC}"')),
        dra("DeviceClass", CHANNEL, selectors=typed(CHANNEL, "channel")),
    ]


def ask(device_class, count=1, *expressions, **more):
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": device_class, **amount, "selectors": selectors(*expressions), **more}


def claim_spec(*asks, match=(), **devices):
    """A list among the asks is a firstAvailable. Requests are named r0, r1, ..."""
    requests = [
        {"name": f"r{n}", "firstAvailable": [{"name": f"a{i}", **one} for i, one in enumerate(each)]}
        if isinstance(each, list)
        else {"name": f"r{n}", "exactly": each}
        for n, each in enumerate(asks)
    ]
    constraints = [{"matchAttribute": each} if isinstance(each, str) else each for each in match]
    return {"devices": {"requests": requests, "constraints": constraints, **devices}}


def claim_template(name, *asks, **more):
    return dra("ResourceClaimTemplate", name, spec=claim_spec(*asks, **more))


def claiming(*templates, named=()):
    """The parts of a pod spec that use these templates and these claims."""
    refs = [{"name": each, "resourceClaimTemplateName": each} for each in templates]
    refs += [{"name": each, "resourceClaimName": each} for each in named]
    resources = {"claims": [{"name": each["name"]} for each in refs]}
    return {"resourceClaims": refs, "containers": [{"name": "main", "image": "x", "resources": resources}]}


def job(name, workers, *templates, named=(), notes=None, **spec):
    return _with_pods(training_job(name, workers, **spec), claiming(*templates, named=named), notes)


def service(name, replicas, *templates, notes=None, **spec):
    return _with_pods(inference_job(name, replicas, **spec), claiming(*templates), notes)


def _with_pods(workload, pod, notes):
    template = workload["spec"]["template"]
    template["spec"] |= pod
    template["metadata"]["annotations"] = notes or {}
    return workload


def fabric(nodes, rails=8, **spec):
    """A node's first letter is its leaf group."""
    wiring = [{"nodes": node, "leaves": [f"{node[0]}-r{rail}" for rail in range(rails)]} for node in nodes]
    return custom(
        "Fabric", "compute", {"rails": [f"mlx5_{rail}" for rail in range(rails)], "wiring": wiring, **spec}
    )


class DraStage(Stage):
    """Nodes with no device plugin."""

    def __init__(self, nodes=("a1", "a2"), classes=None, **model):
        super().__init__(nodes=nodes)
        for store in self.cache.stores:
            store.is_served = True
        self.add(fabric(nodes), *(classes or device_classes()))
        self.add(*(each for node in nodes for each in slices_of(node, **model)))

    def put_node(self, name, **allocatable):
        status = {"allocatable": {"pods": 110, "cpu": 64, "memory": "512Gi", **allocatable}}
        self.put({"kind": "Node", "metadata": {"name": name}, "status": status}, namespace="")

    def add(self, *objects):
        of_the_cluster = ("DeviceClass", "DeviceTaintRule", "Fabric", "PlacementPolicy", "ResourceSlice")
        for each in objects:
            self.put(each, namespace="" if each["kind"] in of_the_cluster else NAMESPACE)

    def demand(self, name, kind="TrainingJob"):
        self.settle()
        return self.scheduler.observer.tracked[f"{kind} {NAMESPACE}/{name}"].assessment.demand

    def start_of(self, name):
        self.settle()
        return self.scheduler.result.starts.get(f"TrainingJob {NAMESPACE}/{name}", ())

    def pending(self, name, kind="TrainingJob"):
        self.settle()
        return self.scheduler.result.pending[f"{kind} {NAMESPACE}/{name}"]

    def allocate(self, name, node, *devices, pod=None, driver=GPU, **metadata):
        """Stores a claim that has these devices, for a pod's reference `held`."""
        results = [{"request": "r0", "driver": driver, "pool": node, "device": each} for each in devices]
        on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        status = {
            "allocation": {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [on_node]}}
        }
        if pod:
            owner = {"kind": "Pod", "name": pod, "uid": f"Pod-{pod}", "controller": True}
            metadata |= {
                "ownerReferences": [owner],
                "annotations": {"resource.kubernetes.io/pod-claim-name": "held"},
            }
            status["reservedFor"] = [{"resource": "pods", "name": pod, "uid": f"Pod-{pod}"}]
        claim = dra("ResourceClaim", name, **claim_spec(ask(driver, len(devices))))
        self.put(claim | {"status": status}, **metadata)
