"""The devices of one node, numbered across its slices so that a set of them is a bit mask."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from leafwise.placement.fit.devices import DeviceId
from leafwise.placement.fit.gpus import MIG_PREFIX, Amount, counts_as
from leafwise.placement.fit.requirements import Taint, Toleration
from leafwise.records.devices.selectors import Verdict, selector
from leafwise.records.devices.slices import Field, Slice, stored_once

# Drivers of accelerators. Any other that is named gpu.VENDOR stands for VENDOR/gpu.
_RESOURCES = {"tpu.google.com": "google.com/tpu", "neuron.aws.com": "aws.amazon.com/neuron"}


class Selection(NamedTuple):
    """The devices that some selectors pick."""

    mask: int
    failed: int = 0
    is_sure: bool = True
    """Whether kube-scheduler, going through the devices in order, finds them before any that fails."""


class Ports(NamedTuple):
    """What the Compute Fabric says of a node."""

    devices: tuple[str, ...] = ()
    """The name on each rail, or "" where it is not cabled."""
    gpus: tuple[str, ...] = ()
    """Its railGpus."""


class Devices:
    """It is not changed once its node is in the cluster state, but for what it remembers."""

    __slots__ = (
        "accelerators",
        "answers",
        "gpus",
        "is_complete",
        "ports",
        "product",
        "served",
        "slices",
        "taints",
    )

    def __init__(self, slices: Iterable[Slice], ports: Ports, *, is_complete: bool) -> None:
        """`slices` are the node's current ones. It `is_complete` if they make up whole pools, and no other
        pool of the node is being written."""
        self.is_complete = is_complete
        pools: dict[tuple[str, str], list[Slice]] = defaultdict(list)
        for each in slices:
            pools[each.driver, each.pool].append(each)
        current = [sorted(pools[key], key=lambda each: each.name) for key in sorted(pools)]
        # kube-scheduler gives up on a node where one pool names a device twice.
        self.slices = [each for pool in current for each in pool] if all(map(_is_valid, current)) else []
        self.ports = ports
        self.taints = [(1 << at + n, taint) for at, each in self.offsets() for n, taint in each.taints]
        self.gpus: Mapping[str, int] = {}
        """The mask of the accelerators of each resource."""
        self.accelerators: tuple[tuple[str, int], ...] = ()
        self.product = ""
        self.served: Mapping[str, int] = {}
        self.answers: dict[object, Any] = {}

    def offsets(self) -> Iterator[tuple[int, Slice]]:
        at = 0
        for each in self.slices:
            yield at, each
            at += len(each.names)

    def each_of(self, mask: int) -> Iterator[tuple[int, Slice, int]]:
        """The bit, the slice and the index there of each device in a mask."""
        for at, piece in self.offsets():
            yield from ((1 << at + n, piece, n) for n in range(len(piece.names)) if mask >> at + n & 1)

    def mask_of(self, devices: Iterable[DeviceId]) -> int:
        mask = 0
        for at, piece in self.offsets():
            for driver, pool, name in devices:
                if (driver, pool) == (piece.driver, piece.pool) and name in piece.names:
                    mask |= 1 << at + piece.names.index(name)
        return mask

    def select(self, expressions: Sequence[str]) -> Selection:
        """Raises NotCounted."""
        mask = failed = 0
        found_in: list[Verdict] = []
        for at, piece in self.offsets():
            verdict = select_in(piece, expressions)
            mask, failed = mask | verdict.matched << at, failed | verdict.failed << at
            found_in += [verdict] if any(verdict) else []
        # The order of pools and slices is not fixed, but that of the devices in a slice is.
        is_sure = not (mask and failed) or (len(found_in) == 1 and mask < failed & -failed)
        return Selection(mask, failed, is_sure)

    def untainted(self, tolerations: Collection[Toleration] = ()) -> int:
        mask = -1
        for bits, taint in self.taints:
            if not any(each.covers(taint) for each in tolerations):
                mask &= ~bits
        return mask

    def add_taint(self, mask: int, taint: Taint) -> None:
        self.taints.append((mask, taint))

    def find_accelerators(self, known: Collection[str]) -> None:
        """A tainted one is left out of the count, as a device plugin leaves out one that is unhealthy."""
        masks = Counter[str]()
        for at, piece in self.offsets():
            for resource, mask in _accelerators(piece).items():
                masks[resource] |= mask << at
            if masks and not self.product and piece.names:
                self.product = piece.text(Field.of("productName", piece.driver), 0)
        # What a class serves as an accelerator is one, whatever its driver is called.
        for resource, mask in self.served.items():
            if resource in known and not mask & sum(masks.values()):
                masks[resource] = mask
        self.gpus = dict(masks)
        counts = ((name, (mask & self.untainted()).bit_count()) for name, mask in sorted(masks.items()))
        self.accelerators = stored_once(tuple(counts))

    def accelerators_in(self, mask: int) -> Counter[str]:
        return +Counter({resource: (its & mask).bit_count() for resource, its in self.gpus.items()})


def in_all(accelerators: Iterable[tuple[str, int]]) -> Amount:
    """How many GPUs these devices are together. A MIG instance is a fraction of one."""
    return sum(number * counts_as(resource, (resource,)) for resource, number in accelerators)


def select_in(piece: Slice, expressions: Sequence[str]) -> Verdict:
    """A selector is evaluated only on the devices that those before it have matched."""
    matched, failed = (1 << len(piece.names)) - 1, 0
    for expression in expressions:
        if matched:
            verdict = selector(expression).verdict(piece)
            matched, failed = matched & verdict.matched, failed | matched & verdict.failed
    return Verdict(matched, failed)


def accelerator_resource(driver: str) -> str:
    """The resource that a device plugin would offer this driver's devices as. Empty for a NIC or the like."""
    return f"{driver[4:]}/gpu" if driver.startswith("gpu.") else _RESOURCES.get(driver, "")


def _accelerators(piece: Slice) -> Counter[str]:
    whole, masks = accelerator_resource(piece.driver), Counter[str]()
    for index in range(len(piece.names)) if whole else ():
        kind = piece.text(Field.of("type", piece.driver), index)
        if kind == "mig":
            masks[MIG_PREFIX + piece.text(Field.of("profile", piece.driver), index)] |= 1 << index
        elif kind != "vfio":  # That is the same GPU once more, for a virtual machine.
            masks[whole] |= 1 << index
    return masks


def _is_valid(pool: Sequence[Slice]) -> bool:
    names = [name for each in pool for name in each.names]
    return len(set(names)) == len(names)
