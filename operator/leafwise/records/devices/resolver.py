"""Adds to a pod's requirements what its ResourceClaims ask for, and finds the devices that they hold."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from leafwise.placement.fit.devices import Chooser, Claims, Held
from leafwise.placement.fit.gpus import exact
from leafwise.placement.fit.requirements import PodRequirements, within_terms
from leafwise.records.devices.claims import ALL, Claim, ClaimRef, ClaimSpec, PodClaims
from leafwise.records.devices.inventory import Inventory
from leafwise.records.devices.node_devices import in_all
from leafwise.records.devices.selectors import NotCounted
from leafwise.records.devices.survey import Gpus, Survey, by_resource
from leafwise.records.devices.wants import MOST_DEVICES, MOST_OPTIONS, Specs, Wanted
from leafwise.records.pods import Pod
from leafwise.records.requirements import interned_requirements
from leafwise.records.store import Index
from leafwise.records.stores import Stores

_MOST_SELECTORS = 32
_UNREADABLE = (
    "Leafwise cannot list resource.k8s.io/v1, which needs Kubernetes 1.34 and the rules in the chart's role"
)
_UNPAIRED = (
    "no node has a NIC that the Compute Fabric names on a rail, with the GPUs beside it by PCIe root or by "
    "the Fabric's railGpus. Its templates need one request for NICs and at most one for GPUs, in exact counts"
)


class Resolved(NamedTuple):
    """What a pod's claims come to."""

    claims: Claims
    gpus: tuple[Gpus, ...] = ()
    is_fixed: bool = True
    """Whether it gets these GPUs on whatever node."""


class _Missing(Exception):
    """An object that the claims need does not exist. The message is a sentence."""


class ClaimResolver:
    def __init__(self, stores: Stores, inventory: Inventory, is_shared: Callable[[str, str], bool]) -> None:
        """`is_shared` says whether several pods of a namespace name a claim."""
        self._stores = stores
        self._inventory = inventory
        self._is_shared = is_shared
        self._made_for = Index(stores.claims, lambda claim: claim.pod or None)

    def of_template(self, namespace: str, stated: PodClaims, base: PodRequirements) -> PodRequirements:
        """The requirements of a pod that does not exist yet."""
        if not stated.refs:
            return base
        found = self._found(namespace, stated, None)
        return self._requirements(base, self.resolve(namespace, stated), stated, found, None)

    def prepared(self, pod: Pod) -> Pod:
        """The pod with its claims in its requirements, and with its devices once it has them all."""
        if not (pod.claims.refs or pod.held or self._made_for[pod.uid]):
            return pod
        found = self._found(pod.namespace, pod.claims, pod)
        held, requirements = self._held(pod, found), pod.stated
        if pod.claims.refs:
            resolved = self.resolve(pod.namespace, pod.claims, pod, has_devices=held is not None)
            requirements = self._requirements(pod.stated, resolved, pod.claims, found, pod if held else None)
        if (requirements, held) == (pod.requirements, pod.held):
            return pod
        return replace(pod, requirements=requirements, held=held)

    def claims_of(self, pod: Pod) -> list[Claim]:
        found = filter(None, self._found(pod.namespace, pod.claims, pod))
        return list({each.uid: each for each in (*found, *self._made_for[pod.uid])}.values())

    def resolve(
        self, namespace: str, stated: PodClaims, pod: Pod | None = None, *, has_devices: bool = False
    ) -> Resolved:
        try:
            if not self._inventory.is_readable:
                raise NotCounted(_UNREADABLE)
            found = self._found(namespace, stated, pod)
            wanted = (
                self._wanted(namespace, ref, claim, pod, has_devices=has_devices)
                for ref, claim in zip(stated.refs, found, strict=True)
            )
            return self._surveyed(tuple(filter(None, wanted)), stated, pod)
        except _Missing as error:
            return Resolved(Claims(problem=str(error)))
        except NotCounted as error:
            note = f"Its DRA claims are not counted, because {error}."
            return Resolved(Claims(note=note, is_exclusive=stated.trains))

    def with_classes(self, spec: ClaimSpec) -> ClaimSpec:
        """The spec with the selectors of each request's DeviceClass ahead of its own."""
        requests = []
        for alternatives in spec.requests:
            inlined = []
            for each in alternatives:
                found = self._stores.device_classes.get(("", each.device_class))
                if found is None:
                    raise _Missing(f"The cluster has no DeviceClass named {each.device_class}.")
                inlined.append(each._replace(selectors=(*found.selectors, *each.selectors)))
            requests.append(tuple(inlined))
        return spec._replace(requests=tuple(requests))

    def _found(self, namespace: str, stated: PodClaims, pod: Pod | None) -> list[Claim | None]:
        """The claim of each reference, where it exists."""
        made = {each.pod_claim: each for each in self._made_for[pod.uid]} if pod else {}
        return [
            self._stores.claims.get((namespace, ref.claim)) if ref.claim else made.get(ref.name)
            for ref in stated.refs
        ]

    def _wanted(
        self, namespace: str, ref: ClaimRef, claim: Claim | None, pod: Pod | None, *, has_devices: bool
    ) -> Wanted | None:
        """None for a claim that exists apart from the pod and has its devices."""
        template = self._stores.claim_templates.get((namespace, ref.template))
        if not ref.template:
            if claim is None:
                raise _Missing(f"Its namespace has no ResourceClaim named {ref.claim}.")
            is_shared = pod is None or pod.owner is not None or self._is_shared(namespace, ref.claim)
            shared_as = f"{namespace}/{ref.claim}" if is_shared and not claim.pod else ""
            is_free = claim.devices is None
            return Wanted(self.with_classes(claim.spec), ref.name, shared_as) if is_free else None
        # An aligned pod that runs stands for the next of its kind, whose devices are yet to be chosen.
        is_chosen = claim and pod and not pod.gated and not (has_devices and template)
        if claim and (is_chosen or not ref.claim):
            chooser = Chooser.NOBODY if ref.claim else Chooser.SCHEDULER
            return Wanted(self.with_classes(claim.spec), ref.name, chooser=chooser)
        if template is None:
            raise _Missing(f"Its namespace has no ResourceClaimTemplate named {ref.template}.")
        chooser = Chooser.LEAFWISE if ref.claim else Chooser.SCHEDULER
        return Wanted(self.with_classes(template.spec), ref.name, chooser=chooser)

    def _surveyed(self, wanted: tuple[Wanted, ...], stated: PodClaims, pod: Pod | None) -> Resolved:
        _check_limits(wanted)
        survey, note = self.survey(wanted, pod.destination if pod else ""), ""
        if any(each.chooser is Chooser.LEAFWISE for each in wanted) and not _can_align(survey):
            wanted = tuple(each._replace(chooser=Chooser.SCHEDULER) for each in wanted)
            survey, note = self.survey(wanted), f"Its devices are not aligned, because {_UNPAIRED}."
        if survey.not_counted:
            raise NotCounted(survey.not_counted)
        best = survey.best
        claims = Claims(
            specs=survey.specs,
            note=note,
            problem=survey.problem,
            classes=_classes(wanted),
            shared=tuple(each.shared_as for each in wanted if each.shared_as),
            nics=best.nics,
            confines=stated.confined and any(each.chooser is not Chooser.SCHEDULER for each in wanted),
        )
        return Resolved(claims, best.gpus, survey.is_fixed)

    def survey(self, wanted: tuple[Wanted, ...], node: str = "") -> Survey:
        """Claims in which Leafwise has named the devices matter only on their own node."""
        if any(each.chooser is Chooser.NOBODY for each in wanted):
            return Survey(Specs(wanted), filter(None, [self._inventory.nodes.get(node)]))
        return self._inventory.survey(Specs(wanted))

    def _held(self, pod: Pod, found: Sequence[Claim | None]) -> Held | None:
        extended = [each for each in self._made_for[pod.uid] if not each.pod_claim and each not in found]
        devices = self._inventory.nodes.get(pod.destination)
        if not extended and devices and any(n and name in devices.served for name, n in pod.stated.requests):
            return None
        claims = [*found, *extended]
        if not claims or any(each is None or each.devices is None for each in claims):
            return None
        return Held(tuple(device for each in claims if each for device in each.devices or ()))

    def _requirements(
        self,
        base: PodRequirements,
        resolved: Resolved,
        stated: PodClaims,
        found: Sequence[Claim | None],
        holder: Pod | None,
    ) -> PodRequirements:
        """`holder` is the pod if it has its devices, which are then counted as they are."""
        claimed = Counter(dict(by_resource(resolved.gpus)))
        actual = Counter[str]()
        for ref, claim in zip(stated.refs, found, strict=True):
            if claim is None or claim.devices is None:
                continue
            # A shared claim's GPUs count once, for the first of its pods.
            is_first = not claim.users or (holder is not None and claim.users[0] == holder.uid)
            gpus = self.accelerators_of(claim) if is_first else Counter[str]()
            actual += gpus
            if not ref.template:
                base, claimed = within_terms(base, claim.nodes), claimed + gpus
        counted = tuple(sorted((actual if holder and actual else claimed).items()))
        claims = replace(resolved.claims, made=sum(bool(ref.template) for ref in stated.refs))
        if claims.is_exclusive and base.accelerators:
            claims = replace(claims, is_exclusive=False)
        accelerators = exact(base.accelerators + in_all(counted))
        return interned_requirements(base._replace(accelerators=accelerators, claims=claims, claimed=counted))

    def accelerators_of(self, claim: Claim) -> Counter[str]:
        """Those among the devices that it has been allocated, by resource."""
        devices = self._inventory.nodes.get(self.node_of(claim))
        return devices.accelerators_in(devices.mask_of(claim.devices or ())) if devices else Counter()

    def node_of(self, claim: Claim) -> str:
        return next(filter(None, (self._inventory.node_of(*each) for each in claim.devices or ())), "")


def _can_align(survey: Survey) -> bool:
    ours = (each for each in survey.specs.claims if each.chooser is Chooser.LEAFWISE)
    requests = [each for claim in ours for each in claim.spec.requests]
    return survey.best.fits and all(len(each) == 1 and each[0].number != ALL for each in requests)


def _check_limits(wanted: Sequence[Wanted]) -> None:
    requests = [each for claim in wanted for each in claim.spec.requests]
    for claim in wanted:
        if claim.spec.unknown:
            raise NotCounted(f"claim {claim.name} uses {claim.spec.unknown}")
    # After the first device of such an alternative, the allocator of 1.34 goes on with the first alternative.
    if any(one.number == ALL for each in requests for one in each[1:]):
        raise NotCounted(
            "a firstAvailable falls back to allocationMode All, which kube-scheduler can get wrong"
        )
    if math.prod(map(len, requests)) > MOST_OPTIONS:
        raise NotCounted(f"its firstAvailable lists can be combined in more than {MOST_OPTIONS} ways")
    if len({text for each in requests for one in each for text in one.selectors}) > _MOST_SELECTORS:
        raise NotCounted(f"they have more than {_MOST_SELECTORS} different selectors")


def _classes(wanted: Sequence[Wanted]) -> tuple[tuple[str, int], ...]:
    """As a ResourceQuota counts them: All as the most that a claim can get, and the largest alternative."""
    total = Counter[str]()
    for claim in wanted:
        for alternatives in () if claim.shared_as else claim.spec.requests:
            most = Counter[str]()
            for each in alternatives:
                most |= Counter({each.device_class: each.number or MOST_DEVICES})
            total += most
    return tuple(sorted(total.items()))
