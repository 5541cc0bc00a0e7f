"""From the specs of a pod's claims to what the pod needs of one node's devices."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple, TypeVar

from leafwise.placement.fit.devices import Ask, Chooser, Option, Part, Wants
from leafwise.records.devices.claims import ALL, ClaimSpec, Match, Request
from leafwise.records.devices.node_devices import Devices
from leafwise.records.devices.pairs import pairing
from leafwise.records.devices.selectors import NotCounted
from leafwise.records.devices.slices import UNKNOWN_TYPE, Field, stored_once

T = TypeVar("T")

MOST_OPTIONS = 16
_MOST_OVERLAPPING = 6
MOST_DEVICES = 32
"""Kubernetes allocates no more to one claim."""
_MOST_REMEMBERED = 48
_NO_DEVICES = Wants(())


class Wanted(NamedTuple):
    """One claim of a pod. The selectors of each request begin with those of its DeviceClass."""

    spec: ClaimSpec
    name: str = ""
    """What the pod calls it."""
    shared_as: str = ""
    """NAMESPACE/NAME, if other pods share it."""
    chooser: Chooser = Chooser.SCHEDULER


class Picked(NamedTuple):
    """One request on one node."""

    claim: int
    request: Request
    ask: Ask
    matches: frozenset[Match]


@dataclass(frozen=True)
class Specs:
    """All the claims of a pod that have no devices yet."""

    claims: tuple[Wanted, ...]
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_hash", hash(self.claims))

    def __hash__(self) -> int:
        return self._hash

    def wants(self, devices: Devices | None, rails: tuple[int, ...] = ()) -> Wants:
        """A node on which they cannot be counted serves none. `Inventory` hears of it, and counts no more."""
        try:
            return self.wants_or_raise(devices, rails)
        except NotCounted:
            return _NO_DEVICES

    def wants_or_raise(self, devices: Devices | None, rails: tuple[int, ...] = ()) -> Wants:
        if devices is None:
            return _NO_DEVICES if any(each.spec.requests for each in self.claims) else Wants()
        known: Wants | None = devices.answers.get((self, rails) if rails else self)
        if known is None:
            own = [each for each in self.claims if not each.shared_as]
            shared = (each for each in self.claims if each.shared_as)
            known = Wants(
                _options(own, devices, rails),
                tuple((each.shared_as, _options([each], devices, ())) for each in shared),
            )
            if len(devices.answers) >= _MOST_REMEMBERED:
                devices.answers.clear()
            known = devices.answers[(self, rails) if rails else self] = stored_once(known)
        return known


class AllAccelerators(NamedTuple):
    """A claim for this many accelerators of one resource, whatever their class. It is for what-ifs."""

    resource: str
    number: int

    def wants(self, devices: Devices | None, rails: tuple[int, ...] = ()) -> Wants:
        mask = devices.gpus.get(self.resource, 0) & devices.untainted() if devices else 0
        return Wants(((Part((Ask(mask, self.number),)),),))


def choices(claims: Sequence[Wanted], devices: Devices) -> Iterator[list[Picked]]:
    """Each choice of alternatives for which the node has enough devices, request by request. Raises
    NotCounted."""
    requests = [(n, claim, each) for n, claim in enumerate(claims) for each in claim.spec.requests]
    backtracks = any(len(each) > 1 or claim.spec.matches for _, claim, each in requests)
    picked = [
        [
            Picked(n, one, ask, frozenset(match for match in claim.spec.matches if match.covers(one)))
            for one in alternatives
            if (ask := _ask(one, devices, backtracks=backtracks))
        ]
        for n, claim, alternatives in requests
    ]
    for choice in product(*picked):
        numbers = Counter[int]()
        for each in choice:
            numbers[each.claim] += each.ask.number
        if max(numbers.values(), default=0) <= MOST_DEVICES:
            yield list(choice)


def unmet_requests(claims: Sequence[Wanted], devices: Devices) -> tuple[tuple[int, str], ...]:
    """The position of each request that has too few devices, with one on which a selector fails, or ""."""
    unmet = []
    for position, alternatives in enumerate(each for claim in claims for each in claim.spec.requests):
        if not any(_ask(each, devices, backtracks=False) for each in alternatives):
            failing = devices.each_of(devices.select(alternatives[0].selectors).failed)
            unmet.append((position, next((f"device {piece.names[n]}" for _, piece, n in failing), "")))
    return tuple(unmet)


def _ask(request: Request, devices: Devices, *, backtracks: bool) -> Ask | None:
    found = devices.select(request.selectors)
    if found.failed and (backtracks or (found.mask and (request.number == ALL or not found.is_sure))):
        _, piece, index = next(devices.each_of(found.failed))
        raise NotCounted(
            f"a selector of request {request.name} reads an attribute that device {piece.names[index]} "
            "lacks, which kube-scheduler takes as an error: test for it with has()"
        )
    for at, piece in devices.offsets():
        for index, why in piece.not_counted:
            if found.mask >> at + index & 1:
                raise NotCounted(f"device {piece.names[index]} of driver {piece.driver} {why}")
    usable = found.mask & devices.untainted(request.tolerations)
    number = request.number or found.mask.bit_count()
    is_known = request.number != ALL or devices.is_complete
    return Ask(usable, number) if is_known and 0 < number <= usable.bit_count() else None


def _options(claims: Sequence[Wanted], devices: Devices, rails: tuple[int, ...]) -> tuple[Option, ...]:
    options = []
    for choice in choices(claims, devices):
        aligned = [each for each in to_align(claims, choice, devices) if each]
        parts = [aligned_part(claims, choice, devices, rails)] if aligned else []
        rest = [each for each in choice if each not in aligned]
        for linked in _linked([each for each in rest if each.matches], _share_a_match):
            parts.append(_part(claims, linked, _groups(linked, devices)))
        for linked in _linked([each for each in rest if not each.matches], _share_devices):
            parts.append(_part(claims, linked, ()))
        options.append(tuple(parts))
    return tuple(dict.fromkeys(options))


def to_align(
    claims: Sequence[Wanted], choice: Sequence[Picked], devices: Devices
) -> tuple[Picked | None, Picked | None]:
    """The requests for NICs and for GPUs whose devices Leafwise chooses."""
    ours = [each for each in choice if claims[each.claim].chooser is Chooser.LEAFWISE]
    if not ours:
        return None, None
    nics = [each for each in choice if each.ask.mask & pairing(devices).on(())]
    gpus = [each for each in ours if each.ask.mask & sum(devices.gpus.values())]
    if len(nics) != 1 or nics[0] not in ours or len(gpus) > 1:
        # No pod is put on this node unaligned.
        return choice[0]._replace(ask=Ask(0, 1)), None
    return nics[0], gpus[0] if gpus else None


def aligned_part(
    claims: Sequence[Wanted], choice: Sequence[Picked], devices: Devices, rails: tuple[int, ...]
) -> Part:
    """Four GPUs and two NICs are two copies of two GPUs and the NIC beside them."""
    nic, gpu = to_align(claims, choice, devices)
    assert nic is not None
    paired = pairing(devices)
    picked = [nic._replace(ask=Ask(nic.ask.mask & paired.on(rails), nic.ask.number)), *filter(None, [gpu])]
    groups = tuple(each for each in (paired.groups if gpu else paired.rails) if each & picked[0].ask.mask)
    copies = math.gcd(*(each.ask.number for each in picked))
    others = (each for each in choice if each not in (nic, gpu))
    if any(_share_a_match(one, other) for other in others for one in picked):
        groups = ()
    elif any(each.matches for each in picked):
        matched, copies = _groups([each for each in picked if each.matches], devices), 1
        unbound = sum(each.ask.mask for each in picked if not each.matches)
        groups = tuple(one & (other | unbound) for one in groups for other in matched if one & other)
    in_groups = sum(groups) if _are_disjoint(groups) else 0
    asks = tuple(Ask(each.ask.mask & in_groups, each.ask.number // copies) for each in picked)
    return Part(asks, groups or (0,), copies, Chooser.LEAFWISE)


def _are_disjoint(masks: Sequence[int]) -> bool:
    return sum(masks).bit_count() == sum(each.bit_count() for each in masks)


def _part(claims: Sequence[Wanted], linked: Sequence[Picked], groups: tuple[int, ...]) -> Part:
    numbers = Counter[int]()
    for each in linked:
        numbers[each.ask.mask] += each.ask.number
    if len(numbers) > _MOST_OVERLAPPING and not _are_disjoint(list(numbers)):
        raise NotCounted(f"more than {_MOST_OVERLAPPING} of its requests compete for the same devices")
    is_chosen = all(claims[each.claim].chooser is Chooser.NOBODY for each in linked)
    asks = tuple(Ask(*each) for each in sorted(numbers.items()))
    return Part(asks, groups, chooser=Chooser.NOBODY if is_chosen else Chooser.SCHEDULER)


def _groups(linked: Sequence[Picked], devices: Devices) -> tuple[int, ...]:
    """The devices that agree in every attribute that must match."""
    if len({each.matches for each in linked}) > 1:
        raise NotCounted("its matchAttribute constraints cover requests that overlap only in part")
    fields = sorted(Field.of(each.attribute) for each in linked[0].matches)
    wanted, groups = 0, defaultdict[tuple[str, ...], int](int)
    for each in linked:
        wanted |= each.ask.mask
    for bit, piece, index in devices.each_of(wanted):
        values = tuple(piece.columns[each][index] if each in piece.columns else "" for each in fields)
        if UNKNOWN_TYPE in values:
            raise NotCounted("an attribute that must match has a type that Leafwise does not know")
        if all(values):
            groups[values] |= bit
    return tuple(groups.values()) or (0,)


def _share_a_match(one: Picked, other: Picked) -> bool:
    return one.claim == other.claim and bool(one.matches & other.matches)


def _share_devices(one: Picked, other: Picked) -> bool:
    return bool(one.ask.mask & other.ask.mask)


def _linked(items: Sequence[T], are_linked: Callable[[T, T], bool]) -> list[list[T]]:
    """The connected components."""
    components: list[list[T]] = []
    for item in items:
        joined = [each for each in components if any(are_linked(item, other) for other in each)]
        components = [each for each in components if each not in joined]
        components.append([*(other for each in joined for other in each), item])
    return components
