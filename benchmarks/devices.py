"""One decision with DRA devices, against the same without: `python -m benchmarks.devices`.

It is the cluster and the sequence of gangs of `benchmarks/decision.py`. With devices, each node publishes
8 GPUs and 8 NICs as NVIDIA's driver and DraNet do. A worker claims all 16, and a replica one GPU and the NIC
on its PCIe root. Every running pod holds its devices.
"""

import argparse
import gc
import time
from dataclasses import replace

from benchmarks.decision import ALLOCATABLE, REPLICA, WORKER, Cluster, percentile
from leafwise.controllers.cache import Cache
from leafwise.controllers.runner import GC_THRESHOLD
from leafwise.placement.demands import Gang, PodSet, Running
from leafwise.placement.fit.devices import Held
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.records.devices.claims import read_pod_claims
from leafwise.workload.settings import Settings
from tests.devices import builders as dra
from tests.devices.builders import GPU, NIC

GOAL = 2
_PLUGIN = "nvidia.com/gpu"


def devices_of(node: str) -> list[dict]:
    return [
        dra.resource_slice(node, GPU, [dra.gpu(node, index) for index in range(8)]),
        dra.resource_slice(node, NIC, [dra.nic(index) for index in range(8)]),
    ]


def held(node: str, indices: range) -> Held:
    return Held(tuple(each for n in indices for each in ((GPU, node, f"gpu-{n}"), (NIC, node, f"pci-{n}"))))


class ClusterWithDevices(Cluster):
    def __init__(self, nodes: int, segment_size: int, seed: int) -> None:
        self._worker = WORKER
        super().__init__(nodes, segment_size, seed)
        self._cache = cache = Cache(Settings(), time.time)
        allocatable = {name: amount for name, amount in ALLOCATABLE.items() if name != _PLUGIN}
        self._put(
            *dra.device_classes(),
            dra.claim_template("worker", dra.ask(GPU, 8), dra.ask(NIC, 8)),
            dra.claim_template("replica", dra.ask(GPU), dra.ask(NIC), match=[dra.ROOT]),
        )
        for name in self.cluster_state.nodes:
            self._put({"kind": "Node", "metadata": {"name": name}}, *devices_of(name))
        started = time.process_time()
        cache.catch_up()
        self._worker, replica = self._claiming(WORKER, "worker"), self._claiming(REPLICA, "replica")
        self.reading_seconds = time.process_time() - started
        for node in list(self.cluster_state.nodes.values()):
            bare = replace(node, allocatable=allocatable, accelerators=0)
            self.cluster_state.set_node(cache.devices.inventory.with_devices(bare))
        self.service = replace(self.service, requirements=replica)
        replicas = self.service.allocations(sorted(self.service.running))
        holding = (
            each._replace(held=held(each.node, range(n % 8, n % 8 + 1))) for n, each in enumerate(replicas)
        )
        self.cluster_state.set_allocations("chat", holding)
        for work, each in list(self.running.items()):
            self.start(self.gang(work, each.gang.size), tuple(one.node for one in each.allocations))

    def gang(self, work: str, size: int) -> Gang:
        return replace(super().gang(work, size), pod_sets=(PodSet(size, self._worker),))

    def start(self, gang: Gang, nodes: tuple[str, ...]) -> None:
        allocations = tuple(each._replace(held=held(each.node, range(8))) for each in gang.allocations(nodes))
        self.cluster_state.set_allocations(gang.ref, allocations)
        self.running[gang.ref] = Running(gang=gang, allocations=allocations, started=0)

    def _put(self, *objects: dict) -> None:
        for raw in objects:
            store = next(each for each in self._cache.stores if each.resource.kind == raw["kind"])
            stamps = {"uid": raw["metadata"]["name"], "resourceVersion": "1"}
            raw["metadata"] |= stamps | {"creationTimestamp": "2026-01-01T00:00:00Z"}
            store.put(store.read(raw))
            store.is_served = self._cache.claims.is_served = True

    def _claiming(self, plain: PodRequirements, template: str) -> PodRequirements:
        base = PodRequirements(tuple(each for each in plain.requests if each[0] != _PLUGIN))
        claims = read_pod_claims({"spec": dra.claiming(template)})
        asked = self._cache.claim_resolver.of_template("", claims, base)
        assert asked.accelerators == plain.accelerators, asked.claims
        return asked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--decisions", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    gc.set_threshold(GC_THRESHOLD)
    figures = []
    for kind, label in ((Cluster, "no devices"), (ClusterWithDevices, f"{arguments.nodes * 16} devices")):
        cluster = kind(arguments.nodes, 1, arguments.seed)
        gc.collect()
        first, *rest = (each.decision_ms for each in cluster.decisions(arguments.decisions + 1))
        figures.append((percentile(rest, 50), percentile(rest, 99)))
        print(f"{label}: first {first:.0f} ms, p50 {figures[-1][0]:.2f} ms, p99 {figures[-1][1]:.2f} ms")
    ratios = [after / before for before, after in zip(*figures, strict=True)]
    print(f"With devices, p50 is {ratios[0]:.2f}x and p99 {ratios[1]:.2f}x. The goal is at most {GOAL}x.")
    print(
        f"Indexing the slices and weighing both templates on every node took {cluster.reading_seconds:.2f} s."
    )


if __name__ == "__main__":
    main()
