"""The filter that DRA adds to a node's fit: its devices, against a pod's claims and extended resources."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from leafwise.placement.fit.device_slots import UNLIMITED, device_slots, reach
from leafwise.placement.fit.devices import Ask, Part, Wants

if TYPE_CHECKING:
    from leafwise.placement.fit.requirements import Node, PodRequirements
    from leafwise.placement.snapshot.allocations import Allocation

_NOTHING = Wants()


def wants_of(node: "Node", requirements: "PodRequirements") -> Wants:
    """What the pod needs of the node's devices, leaving out claims that cannot be counted."""
    claims, devices = requirements.claims, node.devices
    wants = claims.specs.wants(devices, claims.rails) if claims and claims.specs else _NOTHING
    if devices and devices.served:
        asks = (
            Ask(devices.served[name], n) for name, n in requirements.requests if n and name in devices.served
        )
        parts = tuple(Part((ask,)) for ask in asks)
        if parts:
            return wants._replace(options=tuple(option + parts for option in wants.options))
    return wants


def slots_for_devices(node: "Node", requirements: "PodRequirements", others: Iterable["Allocation"]) -> int:
    """How many such pods get their devices beside these allocations."""
    claims = requirements.claims
    if claims and claims.problem:
        return 0
    if claims and not claims.specs:
        return 0 if device_rivals(node, requirements, others) else 1 if claims.is_exclusive else UNLIMITED
    wants = wants_of(node, requirements)
    if wants is _NOTHING:
        return UNLIMITED
    taken, waiting = 0, []
    for each in others:
        if each.held:
            taken |= node.devices.mask_of(each.held.devices) if node.devices else 0
        elif _is_unknown(each):
            return 0
        elif (theirs := wants_of(node, each.requirements)) is not _NOTHING:
            waiting.append(theirs)
    return device_slots(wants, taken, tuple(waiting))


def device_rivals(
    node: "Node", requirements: "PodRequirements", others: Iterable["Allocation"]
) -> list["Allocation"]:
    """Those of these allocations that have, or may get, devices that the pod could use."""
    claims = requirements.claims
    if claims and not claims.specs:
        return [
            each
            for each in others
            if (claims.is_exclusive and each.requirements.claims and each.requirements.claims.is_exclusive)
            or (not each.held and _usable(node, each.requirements))
        ]
    usable = _usable(node, requirements)

    def takes(each: "Allocation") -> int:
        if each.held:
            return node.devices.mask_of(each.held.devices) if node.devices else 0
        return -1 if _is_unknown(each) else _usable(node, each.requirements)

    return [each for each in others if takes(each) & usable]


def _usable(node: "Node", requirements: "PodRequirements") -> int:
    wants = wants_of(node, requirements)
    return reach(wants.options) | reach(option for _, options in wants.shared for option in options)


def _is_unknown(allocation: "Allocation") -> bool:
    """Whether it has claims that cannot be counted, and so may be given any device."""
    claims = allocation.requirements.claims
    return claims is not None and claims.specs is None and not claims.problem
