"""What the labels and annotations of a workload's pods ask for."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from leafwise.api import names
from leafwise.api.fields import MAX_GANG_SIZE
from leafwise.api.network import MAX_RAILS, Network, Role
from leafwise.api.training import Level
from leafwise.placement.demands import PendingReason
from leafwise.records.stamps import parse_use

T = TypeVar("T")

Marks = tuple[Mapping[str, str], Mapping[str, str]]
"""Labels and annotations."""

_CLASSES = ("latency", "bulk", "auto")


class Unplaceable(Exception):
    """Something is wrong that only the workload's owner can mend."""

    def __init__(self, reason: str, message: str) -> None:
        self.wait = PendingReason(reason, message)


@dataclass(frozen=True, kw_only=True)
class Wishes:
    stated_class: str
    network: Network
    gang_size: int | None
    required: Level | None
    segment_size: int
    preemptible: bool


def read_wishes(members: Iterable[Marks]) -> Wishes:
    """A member may leave an annotation out, but those that have it must agree."""
    members = list(members)

    def agreed(key: str, parse: Callable[[str], T], expected: str) -> T | None:
        texts = sorted({annotations[key].strip() for _, annotations in members if key in annotations})
        if len(texts) > 1:
            raise Unplaceable("MembersDisagree", f"Its pods disagree on {key}: {_quoted(texts)}.")
        try:
            return parse(texts[0]) if texts else None
        except (ValueError, KeyError):
            raise Unplaceable(
                "InvalidAnnotation", f"{key} is {_quoted(texts)}, and must be {expected}."
            ) from None

    count = f"a number from 1 to {MAX_GANG_SIZE}"
    levels = {level.lower(): level for level in Level}
    roles = agreed(names.ROLES_ANNOTATION, _roles, f"some of {', '.join(Role)}, with commas")
    rails = agreed(names.RAILS_ANNOTATION, _rails, f"rail numbers below {MAX_RAILS}, such as 0,1")
    if rails and roles and Role.COMPUTE not in roles:
        raise Unplaceable("InvalidAnnotation", f"{names.RAILS_ANNOTATION} needs the role Compute.")
    return Wishes(
        stated_class=_class({labels.get(names.CLASS_LABEL, "auto") for labels, _ in members}),
        network=Network(roles=roles, rails=rails),
        gang_size=agreed(names.GANG_SIZE_ANNOTATION, _count, count),
        required=agreed(names.REQUIRED_ANNOTATION, lambda text: levels[text.lower()], " or ".join(Level)),
        segment_size=agreed(names.SEGMENT_ANNOTATION, _count, count) or 1,
        preemptible=bool(agreed(names.PREEMPTIBLE_ANNOTATION, _truth, "true or false")),
    )


def _class(stated: set[str]) -> str:
    if unknown := sorted(stated.difference(_CLASSES)):
        text = f"The label {names.CLASS_LABEL} is {_quoted(unknown)}, and must be latency, bulk or auto."
        raise Unplaceable("UnknownClass", text)
    if {"latency", "bulk"} <= stated:
        raise Unplaceable("MembersDisagree", f"Its pods disagree on {names.CLASS_LABEL}: 'bulk', 'latency'.")
    return next(each for each in _CLASSES if each in stated)


def _count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= MAX_GANG_SIZE):
        raise ValueError(text)
    return int(text)


def _truth(text: str) -> bool:
    return {"true": True, "false": False}[text.lower()]


def _roles(text: str) -> tuple[Role, ...]:
    use = parse_use(text)
    if use.rails or not use.roles:
        raise ValueError(text)
    return use.roles


def _rails(text: str) -> tuple[int, ...]:
    use = parse_use(text)
    if use.roles or not use.rails or use.rails[-1] >= MAX_RAILS:
        raise ValueError(text)
    return use.rails


def _quoted(texts: list[str]) -> str:
    return ", ".join(repr(text[:40]) for text in texts[:4])
