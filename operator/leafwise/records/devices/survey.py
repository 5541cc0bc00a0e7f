"""What a pod's claims come to across the cluster: whether they can be counted, and how many GPUs they are."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from leafwise.placement.fit.device_slots import device_slots, reach
from leafwise.placement.fit.devices import Chooser, Wants
from leafwise.records.devices.node_devices import Devices, in_all, select_in
from leafwise.records.devices.selectors import NotCounted
from leafwise.records.devices.slices import Slice
from leafwise.records.devices.wants import Picked, Specs, choices, to_align, unmet_requests

_TANGLED = "its requests compete for the same devices under different constraints"


class Gpus(NamedTuple):
    """The accelerators that one request gets."""

    claim: str
    request: str
    resource: str
    number: int


class Outcome(NamedTuple):
    """What the claims come to on one empty node."""

    fits: bool = False
    gpus: tuple[Gpus, ...] = ()
    fallbacks: int = 0
    """How far down the lists of `firstAvailable` it has to go."""
    nics: int = 0
    """How many Leafwise would choose."""
    is_tangled: bool = False
    not_counted: str = ""
    unmet: tuple[tuple[int, str], ...] = ()
    """Each request that the node has too few devices for, by its position, with any fault of a selector."""


class Survey:
    """The outcomes of all nodes, kept current one node at a time."""

    def __init__(self, specs: Specs, nodes: Iterable[Devices], elsewhere: Iterable[Slice] = ()) -> None:
        self.specs = specs
        self._known: dict[object, Outcome] = {}
        self._outcomes = Counter(map(self._outcome, nodes))
        self._of_no_node = self._reaches_past_nodes(elsewhere)

    def replace(self, old: Devices | None, new: Devices | None) -> bool:
        """Takes in a change of one node. True if that is the first or the last with its outcome."""
        before = set(self._outcomes)
        self._outcomes.update([self._outcome(new)] if new else [])
        self._outcomes -= Counter([self._outcome(old)] if old else [])
        return before != set(self._outcomes)

    @property
    def not_counted(self) -> str:
        """Why they cannot be counted, as a clause, or ""."""
        causes = [self._of_no_node, *sorted(each.not_counted for each in self._outcomes)]
        if not self.best.fits and any(each.is_tangled for each in self._outcomes):
            causes.append(_TANGLED)
        return next(filter(None, causes), "")

    @property
    def problem(self) -> str:
        """Why no node can serve them, as a sentence, or ""."""
        if self.best.fits or not self.specs.claims:
            return ""
        requests = [(claim, each[0]) for claim in self.specs.claims for each in claim.spec.requests]
        unmet = [dict(each.unmet) for each in self._outcomes]
        for position, (claim, request) in enumerate(requests):
            if all(position in each for each in unmet):
                name, fault = (
                    request.name.partition("/")[0],
                    max((each[position] for each in unmet), default=""),
                )
                asked = f"{request.number or 'all'} of class {request.device_class}"
                asked += " that match its selectors" * request.has_selectors
                cause = f" Its selector reads an attribute that {fault} lacks." if fault else ""
                return f"No node has devices for request {name} of claim {claim.name}: {asked}.{cause}"
        return "No node has devices that meet all of its claims' requests and constraints together."

    @property
    def best(self) -> Outcome:
        """That of the node which serves the first alternatives with the most GPUs."""
        return max(
            sorted(self._outcomes),
            key=lambda each: (each.fits, -each.fallbacks, in_all(by_resource(each.gpus))),
            default=Outcome(),
        )

    @property
    def is_fixed(self) -> bool:
        """Whether the pod gets as many GPUs on every node."""
        numbers = {tuple(g._replace(resource="") for g in each.gpus) for each in self._outcomes if each.fits}
        return len(numbers) <= 1 and all(len(one) == 1 for c in self.specs.claims for one in c.spec.requests)

    def _outcome(self, devices: Devices) -> Outcome:
        try:
            wants = self.specs.wants_or_raise(devices)
            if not (wants.options and all(options for _, options in wants.shared)):
                return Outcome(unmet=unmet_requests(self.specs.claims, devices))
            key = (wants, *devices.gpus.items())
            if key not in self._known:
                self._known[key] = self._of_wants(wants, devices)
            return self._known[key]
        except NotCounted as error:
            return Outcome(not_counted=str(error))

    def _of_wants(self, wants: Wants, devices: Devices) -> Outcome:
        claims = self.specs.claims
        choice = next(choices(claims, devices), None)
        if choice is None:
            return Outcome()
        fits = device_slots(wants, 0, ()) > 0
        options = (*wants.options, *(option for _, its in wants.shared for option in its))
        parts = {part for option in options[:1] + options[len(wants.options) :] for part in option}
        masks = [reach([(part,)]) for part in parts if part.chooser is not Chooser.LEAFWISE]
        firsts = (each[0].name for claim in claims for each in claim.spec.requests)
        nic = to_align(claims, choice, devices)[0]
        return Outcome(
            fits=fits,
            gpus=tuple(self._gpus(choice, devices)),
            fallbacks=sum(each.request.name != first for each, first in zip(choice, firsts, strict=True)),
            nics=nic.ask.number if nic else 0,
            is_tangled=not fits and sum(masks).bit_count() < sum(each.bit_count() for each in masks),
        )

    def _gpus(self, choice: Sequence[Picked], devices: Devices) -> Iterable[Gpus]:
        for each in choice:
            left, name = each.ask.number, each.request.name.partition("/")[0]
            found = devices.accelerators_in(each.ask.mask)
            for resource in sorted(found, key=lambda resource: -in_all([(resource, 1)])):
                if left:
                    yield Gpus(self.specs.claims[each.claim].name, name, resource, min(left, found[resource]))
                    left -= min(left, found[resource])

    def _reaches_past_nodes(self, elsewhere: Iterable[Slice]) -> str:
        requests = [one for claim in self.specs.claims for each in claim.spec.requests for one in each]
        try:
            for piece in elsewhere:
                if any(any(select_in(piece, each.selectors)) for each in requests):
                    return f"the devices of ResourceSlice {piece.name} are not those of one node"
        except NotCounted as error:
            return str(error)
        return ""


def by_resource(gpus: Iterable[Gpus]) -> tuple[tuple[str, int], ...]:
    total = Counter[str]()
    for each in gpus:
        total[each.resource] += each.number
    return tuple(sorted(total.items()))
