"""One adopted gang at one moment, and the same in the planner's terms."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from leafwise.api import names
from leafwise.api.fields import MAX_GANG_SIZE
from leafwise.api.network import Role, TrafficClass
from leafwise.api.placement import GangState
from leafwise.api.traffic import Traffic
from leafwise.api.training import Level
from leafwise.cluster.membership import Membership, colocation
from leafwise.controllers.adopted.kinds import KINDS, Roster, of_size
from leafwise.controllers.adopted.lineup import Seat, line_up
from leafwise.controllers.adopted.owners import Owner
from leafwise.controllers.adopted.unborn import Needs, UnbornPods
from leafwise.controllers.adopted.wishes import Unplaceable, Wishes, read_wishes
from leafwise.controllers.context import Context
from leafwise.controllers.placements import ADMITTED, Placement
from leafwise.controllers.predictions import Sender
from leafwise.fabric.labels import label_prefix
from leafwise.placement.demands import Gang, PodSet, Running, classify
from leafwise.placement.fit.requirements import Requirement
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.records.pods import Pod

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
    unborn: UnbornPods
    pods: Sequence[Pod]
    placement: Placement | None
    now: float

    @property
    def state(self) -> GangState | None:
        return self.placement.spec.state if self.placement else None

    @property
    def incarnation(self) -> str:
        """It tells a workload from an earlier one of the same name."""
        return self.owner.object.uid if self.owner else ""

    @property
    def has_stale_placement(self) -> bool:
        return self.placement is not None and self.placement.spec.digest != self.incarnation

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
        kind, name = self.member.kind, self.member.name
        if self.owner:
            try:
                return KINDS[kind].roster(self.owner.raw, [pod for pod in self.pods if not pod.terminating])
            except KeyError as error:
                raise Unplaceable("OwnerInvalid", f"{kind} {name} lacks the field {error}.") from None
        if kind in KINDS:
            group = KINDS[kind].resources[0].api_version
            text = f"There is no {group} {kind} named {name} to say how large the gang is."
            raise Unplaceable(
                "OwnerMissing", f"{text} Pods of other kinds need the label {names.GANG_LABEL}."
            )
        size = 1 if self.member.kind == "Pod" else self._wishes_of([]).gang_size
        if size is None:
            text = f"Pods with the label {names.GANG_LABEL} need the annotation {names.GANG_SIZE_ANNOTATION}."
            raise Unplaceable("InvalidAnnotation", text)
        return of_size(size)

    @cached_property
    def seats(self) -> list[Seat]:
        if sum(max(part.size, 0) for part in self._roster.parts) > MAX_GANG_SIZE:
            raise Unplaceable("GangTooLarge", f"It has more than {MAX_GANG_SIZE} pods, which is the limit.")
        return line_up(self._roster, self.pods, self.placement.spec.nodes if self.placement else ())

    @cached_property
    def wishes(self) -> Wishes:
        later = {seat.part.name: seat.part for seat in self.needed if seat.later and not seat.pod}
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
        return all(seat.filled if seat.pod else seat.later for seat in self.needed)

    @property
    def longest_run(self) -> float:
        limit = self.owner.object.spec.get("activeDeadlineSeconds") if self.owner else None
        return limit + _GRACE_SECONDS if limit else math.inf

    @property
    def _priority(self) -> int:
        return max((pod.priority for pod in self.active), default=0)

    @property
    def _first_created(self) -> float:
        return min((pod.created for pod in self.active), default=self.now)

    def sender(self) -> Sender | None:
        """It states no traffic, so as bulk work it counts as always sending."""
        allocations = filter(None, map(self.context.ledger.allocation_of, self.placed))
        workers = [allocation for allocation in allocations if allocation.traffic_class is TrafficClass.BULK]
        if not (workers and self.placement):
            return None
        nodes = {allocation.node for allocation in workers}
        return Sender(
            workers[0], tuple(node for node in self.placement.spec.nodes if node in nodes), Traffic()
        )

    def running(self) -> Running | None:
        """As it was admitted, so that no later edit of its pods can make it hard to evict."""
        allocations = tuple(filter(None, map(self.context.ledger.allocation_of, self.placed)))
        if not (allocations and self.placement and self.state is GangState.BOUND):
            return None
        spec = self.placement.spec
        gang = Gang(
            ref=self.member.ref,
            traffic_class=spec.traffic_class,
            use=NetworkUse.of(spec.network, spec.traffic_class),
            priority=self._priority,
            created=self.owner.object.created if self.owner else self._first_created,
            pod_sets=tuple(
                PodSet(size, requirements)
                for requirements, size in Counter(c.requirements for c in allocations).items()
            ),
            preemptible=any(names.PREEMPTIBLE_STAMP in pod.annotations for pod in self.placed),
        )
        budgets = self.context.limits.budgets_over(self.member.namespace, self.placed)
        return Running(gang=gang, allocations=allocations, started=self.placement.since, budgets=budgets)

    def gang(self, seats: Sequence[Seat], *, joining: bool = False) -> Gang:
        """These seats as one demand. When `joining`, they stay within what the running workers have."""
        joining = joining and any(seat.node for seat in self._workers)
        pods = [self._pod_set(seat, joining) for seat in seats]
        pod_sets = tuple(each._replace(size=len(list(run))) for each, run in groupby(pods))
        wishes, (traffic_class, use) = self.wishes, self.class_and_use
        recorded = tuple(seat.recorded for seat in seats)
        colocate = next(filter(None, map(colocation, self.active)), "")
        return Gang(
            ref=self.member.ref,
            traffic_class=traffic_class,
            use=use,
            priority=self._priority,
            created=self.owner.object.created if self.owner else self._first_created,
            pod_sets=pod_sets,
            required=None if joining else wishes.required,
            segment_size=1 if joining else wishes.segment_size,
            preemptible=wishes.preemptible and traffic_class is not TrafficClass.LATENCY,
            may_preempt=all(pod.gated.may_preempt for pod in self.active if pod.gated),
            waiting_since=max(self._first_created, self.placement.since if self.placement else 0),
            longest_run=self.longest_run,
            nominated=recorded if any(recorded) else (),
            colocate=self.member.ref if joining else colocate,
            near=tuple(seat.node for seat in self._workers if seat.node)
            if joining
            else self.context.colocated(colocate),
        )

    @cached_property
    def class_and_use(self) -> tuple[TrafficClass, NetworkUse]:
        """They are settled at admission, but light work that grows can become bulk."""
        if self.placement and self.state in ADMITTED:
            spec = self.placement.spec
            if spec.traffic_class is not TrafficClass.LIGHT or all(seat.recorded for seat in self.needed):
                return spec.traffic_class, NetworkUse.of(spec.network, spec.traffic_class)
        rules, stated = self.context.ledger.rules, self.wishes.stated_class
        traffic_class = TrafficClass.LATENCY
        if stated != "latency":
            # Ranks that have finished count too, or the last ones would come back as light work.
            needs = [self._needs(seat) for seat in self.seats if seat.needed or seat.recorded]
            traffic_class = classify(
                [PodSet(1, requirements) for requirements, _ in needs],
                says_bulk=stated == "bulk",
                uses_claims=any(allocations for _, allocations in needs),
                threshold=rules.spec.bulk_accelerators,
            )
        use = NetworkUse.of(self.wishes.network, traffic_class)
        return traffic_class, rules.use(self.member.namespace, traffic_class, use)

    def _pod_set(self, seat: Seat, joining: bool) -> PodSet:
        volumes = seat.pod.gated.volume_claims if seat.pod and seat.pod.gated else ()
        member = self.member
        requirements = self.context.constraints.apply(
            member.ref, member.namespace, self._needs(seat).requirements, volumes
        )
        if not self._is_worker(seat):
            return PodSet(1, requirements, auxiliary=True)
        return PodSet(
            1,
            requirements._replace(selector=requirements.selector + self._bounds(seat))
            if joining
            else requirements,
        )

    def _needs(self, seat: Seat) -> Needs:
        if seat.pod:
            return Needs(seat.pod.requirements, seat.pod.claims_devices)
        known, template = self._needs_by_template, seat.part.template
        if id(template) not in known:
            assert self.owner and template  # Any other gang has one part, and a pod of it.
            known[id(template)] = self.unborn.needs(self.owner.object, template)
        return known[id(template)]

    @cached_property
    def _needs_by_template(self) -> dict[int, Needs]:
        """A missing pod is like its siblings: best a gated one, as only that has just its own selectors."""
        templates = {part.name: part.template for part in self._roster.parts}
        return {
            id(templates.get(self._roster.position(pod)[0])): Needs(pod.requirements, pod.claims_devices)
            for pod in sorted(self.pods, key=lambda pod: pod.gated is not None)
        }

    def _is_worker(self, seat: Seat) -> bool:
        requirements, claims_devices = self._needs(seat)
        return bool(requirements.accelerators or claims_devices) or not self._has_devices

    @cached_property
    def _has_devices(self) -> bool:
        return any(
            requirements.accelerators or allocations
            for requirements, allocations in map(self._needs, self.needed)
        )

    @cached_property
    def _workers(self) -> list[Seat]:
        return [seat for seat in self.seats if self._is_worker(seat)]

    def _bounds(self, seat: Seat) -> tuple[Requirement, ...]:
        size, required = self.wishes.segment_size, self.wishes.required
        bounds = [self._like(self._workers, _PREFIX + "fabric")]
        if required:
            bounds.append(self._like(self._workers, _LEVEL_LABELS[required]))
        if size > 1:
            first = bisect_left(self._workers, seat.rank, key=lambda each: each.rank) // size * size
            bounds.append(self._like(self._workers[first : first + size], _LEVEL_LABELS[Level.LEAF]))
        return tuple(filter(None, bounds))

    def _like(self, peers: Sequence[Seat], label: str) -> Requirement | None:
        nodes = self.context.ledger.cluster_state.nodes
        on = (nodes.get(seat.node) for seat in peers)
        value = next((node.labels[label] for node in on if node and label in node.labels), None)
        return Requirement(label, "In", (value,)) if value else None
