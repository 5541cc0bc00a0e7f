"""The Options that the labels and annotations of a workload's pods ask for."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from leafwise.api import names
from leafwise.api.fields import DURATION_PATTERN, MAX_GANG_SIZE, MAX_INT32
from leafwise.api.inference import MAX_LEAF_GROUPS, MAX_REPLICAS, Slo
from leafwise.api.network import MAX_RAILS, Network, Role
from leafwise.api.partition import Separation
from leafwise.api.reasons import Reason
from leafwise.api.traffic import Collective, Communicators, Traffic, duration_seconds
from leafwise.api.training import Level
from leafwise.records.requirements import amount
from leafwise.records.stamps import parse_use
from leafwise.workload.model import Options, Unplaceable

T = TypeVar("T")

Marks = tuple[Mapping[str, str], Mapping[str, str]]
"""Labels and annotations."""

_LONGEST_TEXT = 32
_MOST_BYTES = 2**50


def read_options(members: Iterable[Marks]) -> Options:
    """Raises Unplaceable. A member may leave an annotation out, but those that have it must agree."""
    classes: set[str] = set()
    stated: dict[str, set[str]] = {}
    for labels, annotations in members:
        classes.add(labels.get(names.CLASS_LABEL, "auto"))
        for key, text in annotations.items():
            stated.setdefault(key, set()).add(text)

    def agreed(key: str, parse: Callable[[str], T], expected: str) -> T | None:
        texts = sorted({text.strip() for text in stated.get(key, ())})
        if len(texts) > 1:
            raise Unplaceable(Reason.MEMBERS_DISAGREE, f"Its pods disagree on {key}: {_quoted(texts)}.")
        try:
            return parse(texts[0]) if texts else None
        except (ValueError, KeyError):
            message = f"{key} is {_quoted(texts)}, and must be {expected}."
            raise Unplaceable(Reason.INVALID_ANNOTATION, message) from None

    def count(key: str, most: int, least: int = 1) -> int | None:
        return agreed(key, lambda text: _count(text, least, most), f"a number from {least} to {most}")

    def choice(key: str, choices: Iterable[T]) -> T | None:
        by_text = {str(each).lower(): each for each in choices}
        return agreed(key, lambda text: by_text[text.lower()], " or ".join(map(str, by_text.values())))

    def duration(key: str) -> str | None:
        return agreed(key, _duration, "a time above zero, such as 200ms")

    roles = agreed(names.ROLES_ANNOTATION, _roles, f"some of {', '.join(Role)}, with commas")
    rails = agreed(names.RAILS_ANNOTATION, _rails, f"rail numbers below {MAX_RAILS}, such as 0,1")
    if rails and roles and Role.COMPUTE not in roles:
        raise Unplaceable(Reason.INVALID_ANNOTATION, f"{names.RAILS_ANNOTATION} needs the role Compute.")
    segment_size = count(names.SEGMENT_ANNOTATION, MAX_GANG_SIZE)
    segment_level = choice(names.SEGMENT_LEVEL_ANNOTATION, (Level.LEAF, Level.NVLINK_DOMAIN))
    if segment_level and not segment_size:
        message = f"{names.SEGMENT_LEVEL_ANNOTATION} needs {names.SEGMENT_ANNOTATION}."
        raise Unplaceable(Reason.INVALID_ANNOTATION, message)
    choice(names.ALIGN_ANNOTATION, ("true", "false"))  # It is the webhook that acts on it.
    latency = duration(names.SLO_LATENCY_ANNOTATION)
    reserved, ahead = count(names.RESERVED_ANNOTATION, MAX_REPLICAS, 0), duration(names.AHEAD_ANNOTATION)
    if ahead and not reserved:
        message = f"{names.AHEAD_ANNOTATION} needs {names.RESERVED_ANNOTATION}."
        raise Unplaceable(Reason.INVALID_ANNOTATION, message)
    return Options(
        stated_class=_class(classes or {"auto"}),
        network=Network(roles=roles, rails=rails),
        separation=choice(names.SEPARATION_ANNOTATION, Separation),
        gang_size=count(names.GANG_SIZE_ANNOTATION, MAX_GANG_SIZE),
        independent=choice(names.INDEPENDENT_ANNOTATION, ("true", "false")) == "true",
        required=choice(names.REQUIRED_ANNOTATION, Level),
        segment_size=segment_size or 1,
        segment_level=segment_level or Level.LEAF,
        preemptible=choice(names.PREEMPTIBLE_ANNOTATION, ("true", "false")) == "true",
        colocate=min(filter(None, map(str.strip, stated.get(names.COLOCATE_ANNOTATION, ()))), default=""),
        traffic=Traffic(
            collective=choice(names.COLLECTIVE_ANNOTATION, Collective),
            communicators=choice(names.COMMUNICATORS_ANNOTATION, Communicators),
            bytes_per_step=agreed(names.BYTES_ANNOTATION, _bytes, "from 1 to 1Pi bytes, such as 28Gi"),
            compute_per_step=duration(names.COMPUTE_ANNOTATION),
        ),
        slo=Slo(latency=latency) if latency else None,
        reserved_replicas=reserved or 0,
        reserve_ahead=ahead,
        min_leaf_groups=count(names.MIN_GROUPS_ANNOTATION, MAX_LEAF_GROUPS) or 1,
        max_runtime_seconds=count(names.MAX_RUNTIME_ANNOTATION, MAX_INT32),
    )


def _class(stated: set[str]) -> str:
    unknown = sorted(stated.difference(names.CLASSES))
    if unknown:
        text = f"The label {names.CLASS_LABEL} is {_quoted(unknown)}, and must be latency, bulk or auto."
        if unknown == ["light"]:
            text += f' For a sweep, use auto with the annotation {names.INDEPENDENT_ANNOTATION}: "true".'
        raise Unplaceable(Reason.UNKNOWN_CLASS, text)
    if {"latency", "bulk"} <= stated:
        text = f"Its pods disagree on {names.CLASS_LABEL}: 'bulk', 'latency'."
        raise Unplaceable(Reason.MEMBERS_DISAGREE, text)
    return next(each for each in names.CLASSES if each in stated)


def _count(text: str, least: int, most: int) -> int:
    if not (text.isdecimal() and least <= int(text) <= most):
        raise ValueError(text)
    return int(text)


def _bytes(text: str) -> int:
    if len(text) > _LONGEST_TEXT or not 1 <= amount("bytes", text) <= _MOST_BYTES:
        raise ValueError(text)
    return amount("bytes", text)


def _duration(text: str) -> str:
    if len(text) > _LONGEST_TEXT or not re.fullmatch(DURATION_PATTERN, text) or not duration_seconds(text):
        raise ValueError(text)
    return text


def _roles(text: str) -> tuple[Role, ...]:
    use = parse_use(text)
    if use.rails or not use.roles:
        raise ValueError(text)
    return use.roles


def _rails(text: str) -> tuple[int, ...]:
    use = parse_use(text)
    if use.roles or not use.rails:
        raise ValueError(text)
    return use.rails


def _quoted(texts: list[str]) -> str:
    return ", ".join(repr(text[:40]) for text in texts[:4])
