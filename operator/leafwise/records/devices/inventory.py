"""The devices of every node, from the ResourceSlices, the DeviceClasses and the DeviceTaintRules."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from leafwise.placement.fit.requirements import Node
from leafwise.records.devices.node_devices import Devices, Ports, in_all, select_in
from leafwise.records.devices.selectors import NotCounted
from leafwise.records.devices.slices import Slice
from leafwise.records.devices.survey import Survey
from leafwise.records.devices.wants import Specs
from leafwise.records.store import Index
from leafwise.records.stores import Stores

_MOST_SURVEYS = 512


class Inventory:
    """Changes are only noted as they come, and are worked in together by `refresh`."""

    def __init__(self, stores: Stores) -> None:
        self.nodes: dict[str, Devices] = {}
        self._stores = stores
        self._slices = Index(stores.slices, lambda each: each.node)
        self._pools = Index(stores.slices, lambda each: (each.driver, each.pool))
        self._surveys: dict[Specs, Survey] = {}
        self._changed: set[str] = set()
        self._is_all_changed = False
        self._has_forgotten = False
        stores.slices.on_change(self._slice_changed)
        stores.device_classes.on_change(lambda _: self.outdate_all())
        for store in stores.taint_rules:
            store.on_change(lambda _: self.outdate_all())

    @property
    def is_readable(self) -> bool:
        """False before Kubernetes 1.34, and under a role that does not grant these kinds."""
        stores = self._stores
        kinds = (stores.slices, stores.device_classes, stores.claims, stores.claim_templates)
        return all(each.is_served for each in kinds)

    def outdate(self, node: str) -> None:
        if self._slices[node]:
            self._changed.add(node)

    def outdate_all(self) -> None:
        self._is_all_changed = True

    def refresh(self, ports_of: Callable[[str], Ports]) -> tuple[frozenset[str], bool]:
        """Returns the nodes that have changed, and whether any claims may now come to something else."""
        changed, self._changed = self._changed, set()
        is_different, self._is_all_changed = self._is_all_changed, False
        if is_different:
            changed |= self.nodes.keys()
            self._surveys.clear()
        for name in changed:
            old, new = self.nodes.pop(name, None), self._read(name, ports_of)
            if new:
                self.nodes[name] = new
            for survey in self._surveys.values():
                is_different |= survey.replace(old, new)
        if changed and self._has_forgotten:
            is_different, self._has_forgotten = True, False
        return frozenset(changed), is_different

    def survey(self, specs: Specs) -> Survey:
        if specs not in self._surveys:
            if len(self._surveys) >= _MOST_SURVEYS:
                del self._surveys[next(iter(self._surveys))]
                self._has_forgotten = True
            self._surveys[specs] = Survey(specs, self.nodes.values(), self._slices[""])
        return self._surveys[specs]

    def node_of(self, driver: str, pool: str, device: str) -> str:
        return next((each.node for each in self._pools[driver, pool] if device in each.names), "")

    def with_devices(self, node: Node) -> Node:
        """A GPU that both a device plugin and a DRA driver offer is counted once."""
        devices = self.nodes.get(node.name)
        if devices is None:
            return node
        served = {name: mask.bit_count() for name, mask in devices.served.items()}
        return replace(
            node,
            devices=devices,
            allocatable={**node.allocatable, **served} if served else node.allocatable,
            accelerators=max(node.accelerators, in_all(devices.accelerators)),
            gpu_type=node.gpu_type or devices.product.replace(" ", "-"),
        )

    def _slice_changed(self, piece: Slice) -> None:
        pool = self._pools[piece.driver, piece.pool]
        self._changed.update(each.node for each in (piece, *pool) if each.node)
        if not piece.node:
            self.outdate_all()

    def _is_current(self, piece: Slice) -> bool:
        """Newer releases of kube-scheduler take nothing from a pool until all its slices are there."""
        generations = [each.generation for each in self._pools[piece.driver, piece.pool]]
        newest = max(generations)
        return piece.generation == newest and generations.count(newest) == piece.slices_in_pool

    def _read(self, name: str, ports_of: Callable[[str], Ports]) -> Devices | None:
        record = self._stores.nodes.get(("", name))
        if record is None or not self._slices[name]:
            return None
        current = [each for each in self._slices[name] if self._is_current(each)]
        here = Counter((each.driver, each.pool) for each in current)
        is_complete = all(here[each.driver, each.pool] == each.slices_in_pool for each in current) and all(
            here[each.driver, each.pool] for each in self._slices[name]
        )
        devices = Devices(current, ports_of(name), is_complete=is_complete)
        self._add_taints(devices)
        # kube-scheduler leaves a resource to the device plugin wherever the Node so much as names it.
        served = (each for each in self._served(devices) if each[0] not in record.node.allocatable)
        devices.served = {resource: mask for resource, mask in served if mask}
        devices.find_accelerators(self._stores.accelerators)
        return devices

    def _served(self, devices: Devices) -> Iterator[tuple[str, int]]:
        """Of several classes for one resource, the newest serves it, and of those the first by name."""
        classes = sorted(self._stores.device_classes, key=lambda each: (-each.created, each.name))
        for resource, serving in {each.resource: each for each in reversed(classes) if each.resource}.items():
            with suppress(NotCounted):
                found = devices.select(serving.selectors)
                yield resource, found.mask & devices.untainted() if found.is_sure else 0

    def _add_taints(self, devices: Devices) -> None:
        """A rule whose selectors cannot be evaluated is taken to select every device that it names."""
        for rule in (each for store in self._stores.taint_rules for each in store):
            found = self._stores.device_classes.get(("", rule.device_class))
            if rule.taint is None or (rule.device_class and found is None):
                continue
            driver, pool, device = rule.device
            for at, piece in devices.offsets():
                if driver in ("", piece.driver) and pool in ("", piece.pool):
                    mask = sum(1 << n for n, each in enumerate(piece.names) if device in ("", each))
                    with suppress(NotCounted):
                        mask &= select_in(piece, (*(found.selectors if found else ()), *rule.selectors))[0]
                    devices.add_taint(mask << at, rule.taint)
