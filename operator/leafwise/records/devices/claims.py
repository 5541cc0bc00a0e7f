"""ResourceClaims, their templates, DeviceClasses and DeviceTaintRules, and a pod's references to claims."""

import re
from dataclasses import dataclass
from typing import NamedTuple, Self

from leafwise.api.base import Json
from leafwise.api.names import CLASS_LABEL
from leafwise.placement.fit.devices import DeviceId
from leafwise.placement.fit.requirements import AffinityTerm, Taint, Toleration
from leafwise.records.bounds import pruned
from leafwise.records.devices.slices import keeps_off, read_taint, stored_once
from leafwise.records.objects import Record, controller_of, identity, seconds
from leafwise.records.requirements import read_term, read_toleration

POD_CLAIM_ANNOTATION = "resource.kubernetes.io/pod-claim-name"
ALL = 0
"""The count of a request whose allocationMode is All."""

# The name of a claim that Leafwise makes once it has chosen the devices. It starts with its template's.
_DEFERRED = re.compile(r"(.+)\.aligned-[0-9a-f]{12}")
_REQUEST_FIELDS = {"name", "deviceClassName", "selectors", "allocationMode", "count", "tolerations"}


class Request(NamedTuple):
    """A request, or one alternative of it."""

    name: str
    """REQUEST, or REQUEST/ALTERNATIVE."""
    device_class: str
    selectors: tuple[str, ...]
    number: int
    tolerations: tuple[Toleration, ...] = ()
    has_selectors: bool = False
    """Whether it has any besides those of its class."""


class Match(NamedTuple):
    """A matchAttribute constraint. With no requests it is over all."""

    attribute: str
    requests: tuple[str, ...]

    def covers(self, request: Request) -> bool:
        return not self.requests or bool({request.name, request.name.partition("/")[0]} & {*self.requests})


class ClaimSpec(NamedTuple):
    requests: tuple[tuple[Request, ...], ...]
    """Each with its alternatives, in order."""
    matches: tuple[Match, ...] = ()
    unknown: str = ""
    """A field that it uses and Leafwise does not model."""


def read_claim_spec(spec: Json) -> ClaimSpec:
    devices = spec.get("devices") or {}
    requests, matches, unknown = [], [], set[str]()
    for each in devices.get("requests") or ():
        alternatives = {f"{each['name']}/{one['name']}": one for one in each.get("firstAvailable") or ()}
        alternatives = alternatives or {each["name"]: each["exactly"]}
        requests.append(tuple(_request(name, one) for name, one in alternatives.items()))
        unknown |= {key for one in alternatives.values() for key in one.keys() - _REQUEST_FIELDS if one[key]}
    for each in devices.get("constraints") or ():
        unknown |= each.keys() - {"matchAttribute", "requests"}
        matches.append(Match(each.get("matchAttribute", ""), tuple(each.get("requests") or ())))
    return stored_once(ClaimSpec(tuple(requests), tuple(matches), min(unknown, default="")))


def _request(name: str, raw: Json) -> Request:
    number = ALL if raw.get("allocationMode") == "All" else raw.get("count") or 1
    tolerations = tuple(map(read_toleration, raw.get("tolerations") or ()))
    return Request(
        name, raw["deviceClassName"], _expressions(raw), number, tolerations, bool(raw.get("selectors"))
    )


def _expressions(holder: Json) -> tuple[str, ...]:
    return tuple((each.get("cel") or {}).get("expression", "") for each in holder.get("selectors") or ())


@dataclass(frozen=True, slots=True, kw_only=True)
class Claim(Record):
    spec: ClaimSpec
    pod: str
    """The uid of the pod that it was made for, if any."""
    pod_claim: str
    """What that pod calls it. Empty for the claim that serves a pod's extended resources."""
    devices: tuple[DeviceId, ...] | None
    """None until it is allocated."""
    nodes: tuple[AffinityTerm, ...] | None
    """The nodes that can reach those devices. None is all."""
    users: tuple[str, ...]
    """The uids in reservedFor."""
    is_for_pods: bool
    """Whether those are pods, so that it is deallocated once they are gone."""

    @classmethod
    def read(cls, raw: Json) -> Self:
        metadata, status = raw["metadata"], raw.get("status") or {}
        owner, allocation = controller_of(metadata), status.get("allocation")
        results = ((allocation or {}).get("devices") or {}).get("results") or ()
        terms = ((allocation or {}).get("nodeSelector") or {}).get("nodeSelectorTerms")
        devices = tuple(
            stored_once((each["driver"], each["pool"], each["device"]))
            for each in results
            if not each.get("adminAccess")
        )
        return cls(
            **identity(raw),
            spec=read_claim_spec(raw.get("spec") or {}),
            pod=owner.uid if owner and owner.kind == "Pod" else "",
            pod_claim=(metadata.get("annotations") or {}).get(POD_CLAIM_ANNOTATION, ""),
            devices=None if allocation is None else devices,
            nodes=stored_once(tuple(map(read_term, terms))) if terms else None,
            users=tuple(each["uid"] for each in status.get("reservedFor") or ()),
            is_for_pods={each["resource"] for each in status.get("reservedFor") or ()} == {"pods"},
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class ClaimTemplate(Record):
    spec: ClaimSpec
    whole: Json
    """Its metadata and spec for a claim."""

    @classmethod
    def read(cls, raw: Json) -> Self:
        whole = pruned(raw["spec"])
        return cls(**identity(raw), spec=read_claim_spec(whole.get("spec") or {}), whole=whole)


@dataclass(frozen=True, slots=True, kw_only=True)
class DeviceClass(Record):
    selectors: tuple[str, ...]
    resource: str
    """Its extendedResourceName."""
    created: float

    @classmethod
    def read(cls, raw: Json) -> Self:
        spec, created = raw.get("spec") or {}, seconds(raw["metadata"]["creationTimestamp"])
        resource = spec.get("extendedResourceName", "")
        return cls(**identity(raw), selectors=_expressions(spec), resource=resource, created=created)


@dataclass(frozen=True, slots=True, kw_only=True)
class TaintRule(Record):
    taint: Taint | None
    """None if it keeps no pod off any device."""
    device: DeviceId
    """An empty part matches any."""
    device_class: str
    selectors: tuple[str, ...]

    @classmethod
    def read(cls, raw: Json) -> Self:
        taint, which = raw["spec"]["taint"], raw["spec"].get("deviceSelector")
        named = which or {}
        return cls(
            **identity(raw),
            taint=read_taint(taint) if which is not None and keeps_off(taint) else None,
            device=(named.get("driver", ""), named.get("pool", ""), named.get("device", "")),
            device_class=named.get("deviceClassName", ""),
            selectors=_expressions(named),
        )


class ClaimRef(NamedTuple):
    """One entry of a pod's spec.resourceClaims."""

    name: str
    template: str
    claim: str
    """With a template as well, it is the claim that Leafwise is to make from that."""


class PodClaims(NamedTuple):
    """What a pod's own spec says of its claims."""

    refs: tuple[ClaimRef, ...] = ()
    confined: bool = False
    """Whether the pod has no way to a NIC but its claims."""
    trains: bool = False
    """Whether its class is auto or bulk."""

    @property
    def deferred(self) -> list[ClaimRef]:
        return [each for each in self.refs if each.template and each.claim]


NO_CLAIMS = PodClaims()


def deferred_name(template: str, token: str) -> str:
    return f"{template}.aligned-{token}"


def read_pod_claims(pod: Json) -> PodClaims:
    spec, metadata, refs = pod["spec"], pod.get("metadata") or {}, []
    for each in spec.get("resourceClaims") or ():
        claim = each.get("resourceClaimName") or ""
        deferred = _DEFERRED.fullmatch(claim)
        template = deferred[1] if deferred else each.get("resourceClaimTemplateName") or ""
        refs.append(ClaimRef(each["name"], template, claim))
    if not refs:
        return NO_CLAIMS
    trains = (metadata.get("labels") or {}).get(CLASS_LABEL) in ("auto", "bulk")
    return stored_once(PodClaims(tuple(refs), _is_confined(spec, metadata.get("annotations") or {}), trains))


def _is_confined(spec: Json, annotations: Json) -> bool:
    containers = (*spec["containers"], *(spec.get("initContainers") or ()))
    paths = ((each.get("hostPath") or {}).get("path", "") for each in spec.get("volumes") or ())
    resources = (name for each in containers for name in (each.get("resources") or {}).get("limits") or ())
    return not (
        spec.get("hostNetwork")
        or "k8s.v1.cni.cncf.io/networks" in annotations
        or any((each.get("securityContext") or {}).get("privileged") for each in containers)
        or any(re.fullmatch(r"/+(dev/*|dev/+infiniband.*)?", path) for path in paths)
        or any(re.search(r"rdma|efa|roce|sriov|hostdev|mlnx|infiniband|[/_-]ib", name) for name in resources)
    )
