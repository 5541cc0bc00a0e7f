"""What a pod spec asks of a node, worked out as kube-scheduler does it."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from functools import lru_cache

import orjson
from kubernetes.utils.quantity import parse_quantity

from leafwise.api.base import Json
from leafwise.placement.fit.gpus import count_accelerators
from leafwise.placement.fit.requirements import (
    ANY_ADDRESS,
    AffinityTerm,
    HostPort,
    PodRequirements,
    PreferredTerm,
    Requirement,
    Toleration,
)
from leafwise.records.bounds import MAX_QUANTITY
from leafwise.records.constraints import read_constraints

_SIZING = ("name", "resources", "ports", "restartPolicy")
_MOST_PREFERRED_TERMS = 32
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@lru_cache(maxsize=4096)
def amount(resource: str, quantity: str | int | float) -> int:
    """Parses a quantity, rounded up: millicores for CPU, whole units for the rest. Raises ValueError."""
    is_cpu = resource.rpartition(".")[2] == "cpu"
    try:
        value: Decimal = parse_quantity(str(quantity))
        # It is bounded before it is rounded, as 1e900000 would take minutes to spell out.
        bounded = min(max(value, Decimal(0)), Decimal(MAX_QUANTITY))
    except ArithmeticError:
        raise ValueError(f"{str(quantity)[:40]!r} is not a quantity") from None
    return min(math.ceil(bounded * (1000 if is_cpu else 1)), MAX_QUANTITY)


def amounts(quantities: Mapping[str, str] | None) -> dict[str, int]:
    return {resource: amount(resource, quantity) for resource, quantity in (quantities or {}).items()}


def pod_total(
    spec: Json, side: str = "requests", granted: Mapping[str, list[Json]] | None = None
) -> Counter[str]:
    """The pod's requests or limits. `granted` is what each container still has during a resize."""

    def of(holder: Json) -> Counter[str]:
        resources = holder.get("resources") or {}
        stated = Counter(amounts((resources.get("limits") or {}) | (resources.get(side) or {})))
        for each in (granted or {}).get(holder.get("name", ""), ()):
            stated |= Counter(amounts(each))
        return stated

    sidecars, start_up = Counter[str](), Counter[str]()
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            sidecars += of(container)
        else:
            start_up |= of(container) + sidecars
    total = sum(map(of, spec["containers"]), sidecars) | start_up
    pod_level = spec.get("resources") or {}
    for resource, value in of(spec).items():
        # A pod-level limit stands in for a request only where no container has one.
        if resource in (pod_level.get(side) or {}) or resource not in total:
            total[resource] = value
    return total + Counter(amounts(spec.get("overhead")))


def occupied_requirements(pod: Json, accelerators: Collection[str]) -> PodRequirements:
    """The pod's resources, host ports and anti-affinity. Only these matter once it is bound."""
    requirements, constraints = _resources(pod, accelerators), read_constraints(pod, is_bound=True)
    return (
        interned_requirements(requirements._replace(constraints=constraints)) if constraints else requirements
    )


def _resources(pod: Json, accelerators: Collection[str]) -> PodRequirements:
    spec, status = pod["spec"], pod.get("status") or {}
    essentials = {key: spec[key] for key in ("resources", "overhead", "hostNetwork") if key in spec}
    for group in ("containers", "initContainers"):
        essentials[group] = [{key: each.get(key) for key in _SIZING} for each in spec.get(group) or ()]
    granted = {
        each["name"]: [each.get("allocatedResources"), (each.get("resources") or {}).get("requests")]
        for each in (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
        if "allocatedResources" in each or "resources" in each
    }
    return _occupying(orjson.dumps([essentials, granted]), tuple(accelerators))


@lru_cache(maxsize=4096)
def _occupying(essentials: bytes, accelerators: tuple[str, ...]) -> PodRequirements:
    """The cached part of `_resources`, as thousands of pods are alike and are read repeatedly."""
    spec, granted = orjson.loads(essentials)
    requests = pod_total(spec, granted=granted) + Counter(pods=1)
    count = count_accelerators(requests, accelerators)
    ports = sorted(_host_ports(spec))
    return interned_requirements(PodRequirements(tuple(sorted(requests.items())), count, tuple(ports)))


def full_requirements(pod: Json, accelerators: Collection[str]) -> PodRequirements:
    """Everything that the pod asks of a node, including its selector, affinity and tolerations."""
    spec = pod["spec"]
    terms = required_terms(spec)
    requirements = _resources(pod, accelerators)._replace(
        selector=tuple(
            Requirement(k, "In", (v,)) for k, v in sorted((spec.get("nodeSelector") or {}).items())
        ),
        affinity=None if terms is None else tuple(map(read_term, terms)),
        tolerations=tuple(read_toleration(each) for each in spec.get("tolerations") or ()),
        constraints=read_constraints(pod),
        preferred=_preferred(spec),
    )
    return interned_requirements(with_node_affinity(requirements, requirements.affinity))


def with_node_affinity(
    requirements: PodRequirements, terms: tuple[AffinityTerm, ...] | None
) -> PodRequirements:
    """The requirements of a pod that was submitted with this node affinity, which its spreads honour."""
    constraints = requirements.constraints
    if constraints and constraints.spreads:
        constraints = constraints._replace(node_selector=requirements.selector, node_affinity=terms)
    return requirements._replace(affinity=terms, constraints=constraints)


def required_terms(spec: Json) -> list[Json] | None:
    """The terms of the pod's required node affinity, or None if it has none."""
    required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(_REQUIRED)
    return None if required is None else required.get("nodeSelectorTerms") or []


def _preferred(spec: Json) -> tuple[PreferredTerm, ...]:
    """The heaviest terms of the pod's preferred node affinity."""
    stated = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(_PREFERRED) or ()
    terms = (PreferredTerm(min(int(each["weight"]), 100), read_term(each["preference"])) for each in stated)
    counted = (each for each in terms if each.weight > 0 and any(each.term))
    return tuple(sorted(counted, key=lambda each: -each.weight)[:_MOST_PREFERRED_TERMS])


def volume_claims(spec: Json) -> tuple[str, ...]:
    claims = (volume.get("persistentVolumeClaim") for volume in spec.get("volumes") or ())
    return tuple(claim["claimName"] for claim in claims if claim)


def has_volumes(spec: Json) -> bool:
    """Whether kube-scheduler could refuse a node over a volume, for a reason that Leafwise does not model."""
    return any("persistentVolumeClaim" in each or "ephemeral" in each for each in spec.get("volumes") or ())


@lru_cache(maxsize=8192)
def interned_requirements(requirements: PodRequirements) -> PodRequirements:
    """Interns equal requirements as one object, as thousands of pods have the same."""
    return requirements


def _host_ports(spec: Json) -> Iterator[HostPort]:
    sidecars = (each for each in spec.get("initContainers") or () if each.get("restartPolicy") == "Always")
    for container in (*spec["containers"], *sidecars):
        for port in container.get("ports") or ():
            if number := port.get("hostPort") or (spec.get("hostNetwork") and port.get("containerPort")):
                yield HostPort(number, port.get("protocol") or "TCP", port.get("hostIP") or ANY_ADDRESS)


def read_term(term: Json) -> AffinityTerm:
    def requirements(part: str) -> tuple[Requirement, ...]:
        rows = term.get(part) or ()
        return tuple(Requirement(row["key"], row["operator"], tuple(row.get("values") or ())) for row in rows)

    return AffinityTerm(requirements("matchExpressions"), requirements("matchFields"))


def read_toleration(raw: Json) -> Toleration:
    return Toleration(**{field: str(raw[field]) for field in Toleration._fields if raw.get(field)})
