"""One adopted gang at one moment, and the same in the planner's terms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from leafwise.api import names
from leafwise.api.fields import MAX_GANG_SIZE
from leafwise.api.network import Role, TrafficClass
from leafwise.api.placement import GangState
from leafwise.api.training import Level
from leafwise.cluster.membership import Membership, colocation
from leafwise.cluster.pods import Pod
from leafwise.cluster.shapes import full_shape
from leafwise.controllers.adopted.kinds import KINDS, Roster, of_size
from leafwise.controllers.adopted.lineup import Seat, line_up
from leafwise.controllers.adopted.owners import Owner
from leafwise.controllers.adopted.wishes import Unplaceable, Wishes, read_wishes
from leafwise.controllers.context import Context
from leafwise.controllers.placements import ADMITTED, Placement
from leafwise.fabric.labels import label_prefix
from leafwise.placement.demands import Gang, PodSet, classify
from leafwise.placement.fit import Requirement, Shape
from leafwise.placement.wiring import NetworkUse

_GRACE_SECONDS = 30
_PREFIX = label_prefix(Role.COMPUTE)
_LEVEL_LABELS = {
    Level.LEAF: _PREFIX + "leaf",
    Level.SPINE: _PREFIX + "spine",
    Level.NVLINK_DOMAIN: names.NVLINK_LABEL,
}


@dataclass(frozen=True, kw_only=True)
class GangView:
    """`wishes`, `seats` and what follows from them raise Unplaceable."""

    context: Context
    member: Membership
    owner: Owner | None
    pods: Sequence[Pod]
    placement: Placement | None
    now: float

    @property
    def state(self) -> GangState | None:
        return self.placement.spec.state if self.placement else None

    @property
    def recorded(self) -> tuple[str, ...]:
        return self.placement.spec.nodes if self.placement else ()

    @property
    def incarnation(self) -> str:
        """It tells a workload from an earlier one of the same name."""
        return self.owner.object.uid if self.owner else ""

    @cached_property
    def active(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.active]

    @cached_property
    def placed(self) -> list[Pod]:
        return [pod for pod in self.active if not pod.gated or self.context.ledger.is_assumed(pod)]

    @cached_property
    def gated(self) -> list[Pod]:
        return [pod for pod in self.active if pod.gated and not self.context.ledger.is_assumed(pod)]

    @cached_property
    def _roster(self) -> Roster:
        if self.owner:
            return KINDS[self.member.kind].roster(self.owner.raw, [p for p in self.pods if not p.terminating])
        if self.member.kind in KINDS:
            text = f"There is no {self.member.kind} named {self.member.name} to say how large the gang is."
            raise Unplaceable("OwnerMissing", text)
        size = 1 if self.member.kind == "Pod" else self._wishes_of([]).gang_size
        if size is None:
            text = f"Pods with the label {names.GANG_LABEL} need the annotation {names.GANG_SIZE_ANNOTATION}."
            raise Unplaceable("InvalidAnnotation", text)
        return of_size(size)

    @cached_property
    def seats(self) -> list[Seat]:
        if (size := sum(part.size for part in self._roster.parts)) > MAX_GANG_SIZE:
            raise Unplaceable("GangTooLarge", f"It has {size} pods, and the limit is {MAX_GANG_SIZE}.")
        return line_up(self._roster, self.pods, self.recorded)

    @cached_property
    def wishes(self) -> Wishes:
        later = {seat.part.name: seat.part for seat in self.seats if seat.missing and seat.part.later}
        return self._wishes_of([(part.template or {}).get("metadata") or {} for part in later.values()])

    def _wishes_of(self, templates: Sequence[dict[str, dict[str, str]]]) -> Wishes:
        marks = [(pod.labels, pod.annotations) for pod in self.active or self.pods]
        return read_wishes(
            [*marks, *((each.get("labels") or {}, each.get("annotations") or {}) for each in templates)]
        )

    @cached_property
    def needed(self) -> list[Seat]:
        return [seat for seat in self.seats if seat.needed]

    @cached_property
    def waiting(self) -> list[Seat]:
        """Those whose pod has only our gate left."""
        assumed = self.context.ledger.is_assumed
        return [seat for seat in self.seats if seat.pod and seat.pod.awaits_us and not assumed(seat.pod)]

    @property
    def complete(self) -> bool:
        """Every pod that can exist before any runs is there, and no other controller gates it."""
        return all(
            (not seat.pod.gated or seat.pod.awaits_us) if seat.pod else seat.part.later
            for seat in self.needed
        )

    @property
    def longest_run(self) -> float:
        limit = self.owner.object.spec.get("activeDeadlineSeconds") if self.owner else None
        return limit + _GRACE_SECONDS if limit else math.inf

    def gang(self, seats: Sequence[Seat], *, joining: bool = False) -> Gang:
        """These seats as one demand. When `joining`, they stay within what the running ranks have."""
        pods = [self._pod_set(seat, joining) for seat in seats]
        pod_sets = tuple(each._replace(size=len(list(run))) for each, run in groupby(pods))
        wishes, (traffic_class, use) = self.wishes, self.class_and_use
        first = min((pod.created for pod in self.active), default=self.now)
        recorded = tuple(self.recorded[seat.rank] if seat.rank < len(self.recorded) else "" for seat in seats)
        colocate = next(filter(None, map(colocation, self.active)), "")
        return Gang(
            work=self.member.work,
            traffic_class=traffic_class,
            use=use,
            priority=max((pod.priority for pod in self.active), default=0),
            created=self.owner.object.created if self.owner else first,
            pod_sets=pod_sets,
            required=None if joining else wishes.required,
            segment_size=1 if joining else wishes.segment_size,
            preemptible=wishes.preemptible and traffic_class is not TrafficClass.LATENCY,
            may_preempt=all(pod.gated.may_preempt for pod in self.active if pod.gated),
            waiting_since=max(first, self.placement.since if self.placement else 0),
            longest_run=self.longest_run,
            kept=recorded if any(recorded) else (),
            colocate=self.member.work if joining else colocate,
            near=tuple(pod.destination for pod in self.placed)
            if joining
            else self.context.colocated(colocate),
        )

    @cached_property
    def class_and_use(self) -> tuple[TrafficClass, NetworkUse]:
        """They are settled at admission."""
        if self.placement and self.state in ADMITTED:
            spec = self.placement.spec
            return spec.traffic_class, NetworkUse.of(spec.network, spec.traffic_class)
        rules, stated = self.context.ledger.rules, self.wishes.stated_class
        traffic_class = TrafficClass.LATENCY
        if stated != "latency":
            traffic_class = classify(
                [PodSet(1, self._needs(seat)[0]) for seat in self.needed],
                says_bulk=stated == "bulk",
                uses_claims=any(self._needs(seat)[1] for seat in self.needed),
                threshold=rules.spec.bulk_accelerators,
            )
        use = NetworkUse.of(self.wishes.network, traffic_class)
        return traffic_class, rules.use(self.member.namespace, traffic_class, use)

    def _pod_set(self, seat: Seat, joining: bool) -> PodSet:
        shape = (
            self.context.constraints.of_pod(self.member.work, seat.pod) if seat.pod else self._needs(seat)[0]
        )
        if not self._is_worker(seat):
            return PodSet(1, shape, bystander=True)
        return PodSet(1, shape._replace(selector=shape.selector + self._bounds(seat)) if joining else shape)

    def _needs(self, seat: Seat) -> tuple[Shape, bool]:
        """Its shape, and whether it claims devices. A missing pod is taken to be like its siblings."""
        if pod := seat.pod or self._examples.get(id(seat.part.template)):
            return pod.shape, pod.claims_devices
        template = {"metadata": {}, **(seat.part.template or {})}
        try:
            return full_shape(template, self.context.settings.accelerators), "resourceClaims" in template[
                "spec"
            ]
        except (ArithmeticError, KeyError, TypeError, ValueError) as error:
            raise Unplaceable(
                "PodRefused", f"The template of its {seat.part.name} is invalid: {error!r}"
            ) from None

    @cached_property
    def _examples(self) -> dict[int, Pod]:
        """A pod for each template, best one that has no node yet, as only that keeps its selectors."""
        templates = {part.name: part.template for part in self._roster.parts}
        pods = sorted(self.pods, key=lambda pod: not pod.node)
        return {id(templates.get(self._roster.position(pod)[0])): pod for pod in pods}

    def _is_worker(self, seat: Seat) -> bool:
        shape, claims_devices = self._needs(seat)
        return bool(shape.accelerators or claims_devices) or not self._has_devices

    @cached_property
    def _has_devices(self) -> bool:
        return any(shape.accelerators or claims for shape, claims in map(self._needs, self.needed))

    @cached_property
    def _workers(self) -> list[Seat]:
        return [seat for seat in self.seats if self._is_worker(seat)]

    def _bounds(self, seat: Seat) -> tuple[Requirement, ...]:
        size, required = self.wishes.segment_size, self.wishes.required
        bounds = [self._like(self._workers, _PREFIX + "fabric")]
        if required:
            bounds.append(self._like(self._workers, _LEVEL_LABELS[required]))
        if size > 1:
            first = self._workers.index(seat) // size * size
            bounds.append(self._like(self._workers[first : first + size], _LEVEL_LABELS[Level.LEAF]))
        return tuple(filter(None, bounds))

    def _like(self, peers: Sequence[Seat], label: str) -> Requirement | None:
        nodes = self.context.ledger.snapshot.nodes
        on = (nodes.get(seat.pod.destination) for seat in peers if seat.pod)
        value = next((node.labels[label] for node in on if node and label in node.labels), None)
        return Requirement(label, "In", (value,)) if value else None
