"""Which of a node's NICs is on which rail, and which GPUs are beside it."""

from collections import defaultdict
from typing import NamedTuple

from leafwise.records.devices.node_devices import Devices
from leafwise.records.devices.slices import ATTRIBUTES, Field, Slice

PCIE_ROOT = Field.of("resource.kubernetes.io/pcieRoot")
_BUS_ID = Field.of("resource.kubernetes.io/pciBusID")
# What DraNet and the SR-IOV driver call a NIC, or the port that a virtual function is of.
_PORT_NAMES = ("rdmaDevice", "ifName", "PFName")


class Pairing(NamedTuple):
    rails: tuple[int, ...]
    """The mask of the NICs on each rail."""
    groups: tuple[int, ...]
    """Masks of GPUs with the NICs that are beside them."""

    def on(self, rails: tuple[int, ...]) -> int:
        return sum(mask for rail, mask in enumerate(self.rails) if rail in rails or not rails)


def pairing(devices: Devices) -> Pairing:
    if Pairing not in devices.answers:
        devices.answers[Pairing] = _pairing(devices)
    known: Pairing = devices.answers[Pairing]
    return known


def _pairing(devices: Devices) -> Pairing:
    gpus, rails = sum(devices.gpus.values()), [0] * len(devices.ports.devices)
    for bit, piece, index in devices.each_of(~gpus):
        rail = port_of(devices, piece, index)[0]
        if rail is not None:
            rails[rail] |= bit
    groups: dict[object, int] = defaultdict(int)
    for bit, piece, index in devices.each_of(gpus):
        names = {piece.names[index], piece.text(_BUS_ID, index).lower()} - {""}
        names = names if gpu_field(piece, index) else set()
        for nics, stated in zip(rails, devices.ports.gpus, strict=False):
            if stated.lower() in names:
                groups[stated.lower()] |= bit | nics
    for bit, piece, index in () if groups else devices.each_of(gpus | sum(rails)):
        if piece.text(PCIE_ROOT, index):
            groups[piece.text(PCIE_ROOT, index)] |= bit
    return Pairing(tuple(rails), tuple(each for each in groups.values() if each & gpus and each & ~gpus))


def port_of(devices: Devices, piece: Slice, index: int) -> tuple[int | None, Field | None]:
    """A NIC's rail, and the attribute in which it has the name that the Fabric gives it."""
    ports = [name.partition(":")[0] for name in devices.ports.devices]
    for field in piece.columns:
        name = piece.text(field, index) if field.name in _PORT_NAMES and field.part == ATTRIBUTES else ""
        if name and name in ports:
            return ports.index(name), field
    return None, None


def gpu_field(piece: Slice, index: int) -> Field | None:
    """The attribute by which a selector can name a GPU. A selector cannot see a device's name."""
    fields = [_BUS_ID, Field.of("uuid", piece.driver), PCIE_ROOT]
    if piece.text(Field.of("type", piece.driver), index) == "mig":
        del fields[0]  # Its bus ID is that of the whole GPU.
    return next((each for each in fields if piece.text(each, index)), None)
