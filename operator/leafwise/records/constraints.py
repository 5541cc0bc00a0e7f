"""Reads a pod's hard spread constraints and required inter-pod affinity, within bounds."""

from collections.abc import Iterable
from sys import intern

from leafwise.api.base import Json
from leafwise.placement.fit.constraints import (
    Labels,
    PodConstraints,
    PodIdentity,
    PodSelector,
    PodTerm,
    Spread,
)
from leafwise.placement.fit.requirements import Requirement

MAX_TERMS = 16
"""Of each kind: spread, affinity and anti-affinity."""
MAX_SELECTOR_SIZE = 256
"""The keys, values and namespaces of one term together."""

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_MAX_INT32 = 2**31 - 1
# A Job's pods get these labels, with values that no earlier pod has, but its template lacks them.
_JOB_LABELS = {
    prefix + name for prefix in ("", "batch.kubernetes.io/") for name in ("job-name", "controller-uid")
}
_KEY_LISTS = {"matchLabelKeys": "In", "mismatchLabelKeys": "NotIn"}


def read_constraints(pod: Json, *, is_bound: bool = False) -> PodConstraints | None:
    """The pod's constraints, or None if it has none. Once it is bound, only its anti-affinity matters."""
    spec = pod["spec"]
    repelling = _required(spec, "podAntiAffinity")
    attracting = [] if is_bound else _required(spec, "podAffinity")
    spreading = [] if is_bound else _hard_spreads(spec)
    if not (repelling or attracting or spreading):
        return None
    metadata = pod.get("metadata") or {}
    identity = identity_from(str(metadata.get("namespace", "")), metadata.get("labels"))
    kept = [
        [raw for raw in each[:MAX_TERMS] if _is_small(raw)] for each in (spreading, attracting, repelling)
    ]
    named = {key for each in kept for raw in each for part in _KEY_LISTS for key in _strings(raw.get(part))}
    if not metadata.get("ownerReferences"):
        identity = PodIdentity(
            identity.namespace, {**dict.fromkeys(named & _JOB_LABELS, "(new)"), **identity.labels}
        )
    spreads = tuple(_spread(raw, identity) for raw in kept[0])
    affinity, anti_affinity = (tuple(_term(raw, identity) for raw in each) for each in kept[1:])
    selectors = [each.selector for each in spreads] + [each.selector for each in affinity + anti_affinity]
    keys = {requirement.key for selector in selectors for requirement in selector.labels or ()}
    own = PodIdentity(
        identity.namespace, {key: identity.labels[key] for key in keys & identity.labels.keys()}
    )
    too_large = len(selectors) < len(spreading) + len(attracting) + len(repelling)
    return PodConstraints(own, spreads, affinity, anti_affinity, too_large=too_large and not is_bound)


def spread_keys(spec: Json) -> tuple[str, ...]:
    """The topology keys of the pod's hard spread constraints."""
    return tuple(intern(str(each["topologyKey"])) for each in _hard_spreads(spec)[:MAX_TERMS])


def _hard_spreads(spec: Json) -> list[Json]:
    spreads = spec.get("topologySpreadConstraints") or ()
    return [each for each in spreads if each.get("whenUnsatisfiable") == "DoNotSchedule"]


def identity_from(namespace: str, labels: object) -> PodIdentity:
    """The identity of a template's pods. Where a schema is open, its labels can be anything."""
    pairs = labels.items() if isinstance(labels, dict) else ()
    return PodIdentity(namespace, {key: value for key, value in pairs if isinstance(value, str)})


def _required(spec: Json, kind: str) -> list[Json]:
    return ((spec.get("affinity") or {}).get(kind) or {}).get(_REQUIRED) or []


def _is_small(raw: Json) -> bool:
    size = sum(len(raw.get(part) or ()) for part in ("namespaces", *_KEY_LISTS))
    for selector in filter(None, (raw.get("labelSelector"), raw.get("namespaceSelector"))):
        size += 2 * len(selector.get("matchLabels") or ())
        size += sum(1 + len(each.get("values") or ()) for each in selector.get("matchExpressions") or ())
    return size <= MAX_SELECTOR_SIZE


def _spread(raw: Json, pod: PodIdentity) -> Spread:
    # Unlike an affinity term, a spread with an empty selector counts no pod.
    selector = PodSelector(_pod_labels(raw, pod.labels) or None, frozenset([pod.namespace]))
    return Spread(
        str(raw["topologyKey"]),
        selector,
        max_skew=_count(raw.get("maxSkew")),
        min_domains=_count(raw.get("minDomains")),
        honours_affinity=raw.get("nodeAffinityPolicy") != "Ignore",
        honours_taints=raw.get("nodeTaintsPolicy") == "Honor",
    )


def _count(value: object) -> int:
    return min(max(value, 1), _MAX_INT32) if isinstance(value, int) else 1


def _term(raw: Json, pod: PodIdentity) -> PodTerm:
    namespaces = frozenset(_strings(raw.get("namespaces")))
    namespace_labels = _requirements(raw.get("namespaceSelector"))
    if not namespaces and namespace_labels is None:
        namespaces = frozenset([pod.namespace])
    selector = PodSelector(_pod_labels(raw, pod.labels), namespaces, namespace_labels)
    return PodTerm(str(raw["topologyKey"]), selector)


def _pod_labels(raw: Json, labels: Labels) -> tuple[Requirement, ...] | None:
    """The selector with the pod's own values for matchLabelKeys and mismatchLabelKeys.

    The API server may have merged them in already, which gives the same result.
    """
    stated = _requirements(raw.get("labelSelector"))
    if stated is None:
        return None
    merged = (
        Requirement(key, operator, (labels[key],))
        for part, operator in _KEY_LISTS.items()
        for key in _strings(raw.get(part))
        if key in labels
    )
    return tuple(sorted({*stated, *merged}))


def _requirements(selector: Json | None) -> tuple[Requirement, ...] | None:
    if selector is None:
        return None
    exact = (
        Requirement(key, "In", (str(value),)) for key, value in (selector.get("matchLabels") or {}).items()
    )
    expressions = (
        Requirement(str(each["key"]), str(each["operator"]), _strings(each.get("values")))
        for each in selector.get("matchExpressions") or ()
    )
    return tuple(sorted({*exact, *expressions}))


def _strings(values: Iterable[object] | None) -> tuple[str, ...]:
    return tuple(map(str, values or ()))
