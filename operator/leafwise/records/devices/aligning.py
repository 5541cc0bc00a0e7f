"""`align-devices`: the claims that Leafwise makes for a pod, once it has chosen the pod's NICs and GPUs.

A pod's references to claims cannot be changed, so the webhook points them at claims that do not exist yet.
Each is made from its template, with one more selector, just before the pod is ungated. kube-scheduler still
does the allocating.
"""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import NamedTuple

import orjson

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.placement.fit.device_filter import wants_of
from leafwise.placement.fit.devices import Part
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.cells import NodeState
from leafwise.records.devices.claims import deferred_name
from leafwise.records.devices.node_devices import Devices
from leafwise.records.devices.pairs import gpu_field, pairing, port_of
from leafwise.records.devices.slices import Field
from leafwise.records.devices.wants import Specs, aligned_part, choices, to_align
from leafwise.records.objects import Record, digest
from leafwise.records.resources import CLAIMS

_LONGEST_NAME = 253


class Choice(NamedTuple):
    """The devices that Leafwise has chosen for one pod."""

    selectors: Mapping[tuple[str, str], str]
    """By the pod's name for a claim and the name of a request in it."""
    rails: tuple[int, ...]


def asks_to_align(annotations: Mapping[str, str]) -> bool:
    return annotations.get(names.ALIGN_ANNOTATION, "").strip().lower() == "true"


def deferred_claims(claims: Iterable[Json], token: Callable[[], str]) -> list[Json]:
    """A pod's spec.resourceClaims, with each template replaced by the name of a claim that is to come."""

    def deferred(entry: Json) -> Json:
        template = entry.get("resourceClaimTemplateName")
        name = deferred_name(template or "", token())
        if not template or entry.get("resourceClaimName") or len(name) > _LONGEST_NAME:
            return entry
        return {"name": entry.get("name"), "resourceClaimName": name}

    return list(map(deferred, claims))


def choose_devices(state: NodeState, allocation: Allocation) -> Choice | None:
    """The free NICs on the lowest of its rails that have their GPUs free too. None if there are too few."""
    claims, devices = allocation.requirements.claims, state.node.devices
    assert claims is not None and isinstance(claims.specs, Specs)
    if not isinstance(devices, Devices):
        return None
    wanted = claims.specs.claims
    choice = next(choices(wanted, devices), None)
    if choice is None:
        return None
    requests = [each for each in to_align(wanted, choice, devices) if each]
    chosen = _pick(aligned_part(wanted, choice, devices, claims.rails), _free(state, devices), devices)
    if chosen is None:
        return None
    selectors = {
        (wanted[each.claim].name, each.request.name): _selector(devices, mask)
        for each, mask in zip(requests, chosen, strict=True)
    }
    return Choice(selectors, tuple(n for n, nics in enumerate(pairing(devices).rails) if nics & chosen[0]))


def _free(state: NodeState, devices: Devices) -> int:
    """Without what pods hold, and what has been chosen for those that are on their way."""
    free = -1
    for each in state.allocations:
        if each.held:
            free &= ~devices.mask_of(each.held.devices)
    for each in state.allocations:
        if not each.held and each.requirements.claims:
            parts = (part for option in wants_of(state.node, each.requirements).options for part in option)
            for mask, number in (ask for part in parts if part.is_chosen for ask in part.asks):
                free &= ~_lowest(mask & free, number)
    return free


def _pick(part: Part, free: int, devices: Devices) -> list[int] | None:
    """A mask for each ask. The first is for NICs."""
    chosen, left = [0] * len(part.asks), part.copies
    for nics in pairing(devices).rails * part.copies:
        for group in part.groups:
            if not (left and group & nics & free & part.asks[0].mask):
                continue
            taken = [_lowest(ask.mask & group & free, ask.number) for ask in part.asks]
            if part.asks[0].number == 1:
                taken[0] = _lowest(part.asks[0].mask & group & free & nics, 1)
            if all(mask.bit_count() == ask.number for mask, ask in zip(taken, part.asks, strict=True)):
                chosen, left = [a | b for a, b in zip(chosen, taken, strict=True)], left - 1
                free &= ~sum(taken)
    return None if left else chosen


def _lowest(mask: int, number: int) -> int:
    taken = 0
    for _ in range(number):
        taken |= (mask ^ taken) & -(mask ^ taken)
    return taken


def _selector(devices: Devices, mask: int) -> str:
    """It cannot fail on a device that lacks the attribute."""
    values: dict[Field, list[str]] = {}
    for _, piece, index in devices.each_of(mask):
        field = port_of(devices, piece, index)[1] or gpu_field(piece, index)
        assert field is not None
        values.setdefault(field, []).append(piece.text(field, index))
    terms = []
    for field, its in values.items():
        domain, name = f"device.attributes[{_quoted(field.domain)}]", _quoted(field.name)
        terms.append(f"{name} in {domain} && {domain}[{name}] in {_quoted(sorted(set(its)))}")
    return " || ".join(terms)


def _quoted(value: object) -> str:
    return orjson.dumps(value).decode()


def claim_body(pod: Record, name: str, template: Json, selectors: Mapping[str, str]) -> Json:
    """The pod's claim from a template's spec. `selectors` go first in the requests that they are for."""
    spec, metadata = deepcopy(template.get("spec") or {}), template.get("metadata") or {}
    for request in (spec.get("devices") or {}).get("requests") or ():
        if request["name"] in selectors:
            ours = {"cel": {"expression": selectors[request["name"]]}}
            request["exactly"]["selectors"] = [ours, *(request["exactly"].get("selectors") or ())]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
    return {
        "apiVersion": CLAIMS.api_version,
        "kind": CLAIMS.kind,
        "metadata": {
            "namespace": pod.namespace,
            "name": name,
            "labels": metadata.get("labels") or {},
            "annotations": (metadata.get("annotations") or {}) | {names.DIGEST_ANNOTATION: digest(selectors)},
            "ownerReferences": [owner],
        },
        "spec": spec,
    }
