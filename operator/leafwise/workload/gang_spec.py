"""A gang's ranks in the planner's terms: their requirements, their class and their quota charges."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, groupby
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.network import Role, TrafficClass
from leafwise.api.placement import GangState
from leafwise.api.reasons import Reason
from leafwise.api.training import Level
from leafwise.fabric.labels import label_prefix
from leafwise.placement.demands import Gang, PodSet, QuotaItem, classify
from leafwise.placement.fit.constraints import PodIdentity
from leafwise.placement.fit.requirements import PodRequirements, Requirement
from leafwise.placement.result import PendingReason
from leafwise.placement.snapshot.wiring import EVERY_FABRIC, NetworkUse
from leafwise.placement.topology.aligned import within
from leafwise.records.constraints import identity_from
from leafwise.records.placements import ADMITTED
from leafwise.records.pods import Pod
from leafwise.records.requirements import volume_claims
from leafwise.records.variables import Environments
from leafwise.traffic.narrowing import narrowing_cost
from leafwise.workload.alignment import aligned_grant, are_confined, on_recorded_rails
from leafwise.workload.demand import SLOW_SECONDS, training_step
from leafwise.workload.exclusive import Subgroups
from leafwise.workload.expected import as_stated, expect_pod, expected_environments, within_reach
from leafwise.workload.lookups import ExpectedPod
from leafwise.workload.model import Unconfirmed, Unplaceable
from leafwise.workload.nvlink import may_use_nvlink, splits_evenly
from leafwise.workload.observation import Observation
from leafwise.workload.ranks import Rank, alike_runs
from leafwise.workload.separation import Asked, Grant, as_granted, grant
from leafwise.workload.surroundings import Surroundings
from leafwise.workload.templates import asks_for_placement, marks_of

_MOST_DISTINCT_CONSTRAINTS = 256
_PREFIX = label_prefix(Role.COMPUTE)
_LEVEL_LABELS = {
    Level.LEAF: _PREFIX + "leaf",
    Level.SPINE: _PREFIX + "spine",
    Level.NVLINK_DOMAIN: names.NVLINK_LABEL,
}


class _Needs(NamedTuple):
    """What one rank's pod asks for, whether or not it exists."""

    requirements: PodRequirements
    volume_claims: tuple[str, ...]
    environments: Environments

    @classmethod
    def of(cls, pod: Pod, *, own: bool) -> "_Needs":
        claims = pod.gated.volume_claims if own and pod.gated else ()
        return cls(pod.requirements, claims, pod.environments)

    @property
    def has_devices(self) -> bool:
        return bool(self.requirements.accelerators) or self.requirements.hides_accelerators


class GangSpec:
    """Describes ranks of one gang to the planner. Its methods raise Unplaceable."""

    def __init__(self, observation: Observation, around: Surroundings, *, is_spare: bool = False) -> None:
        """A gang that `is_spare` stands for one that its owner has not made yet."""
        self._seen = observation
        self._around = around
        self._workload = observation.workload
        self._expected: dict[int, ExpectedPod] = {}
        self._missing: dict[tuple[int, int], _Needs] = {}
        self._identities: dict[str, PodIdentity] = {}
        self._in_subgroup: dict[tuple[str, bool, _Needs], _Needs] = {}
        self.subgroups = Subgroups(observation, "spare" * is_spare + observation.ref, self._priority_of)
        self.unconfirmed: Unconfirmed | None = self._workload.unconfirmed
        """Set once anything that it has described rests on a look-up that is missing."""

    def gang(self, ranks: Sequence[Rank], *, joining: bool = False) -> Gang:
        """These ranks as one demand. When `joining`, they stay within what the running workers have."""
        seen, options = self._seen, self._workload.options
        is_replica = joining and len(ranks) == ranks[0].pod_set.hosts > 1
        joining = joining and any(rank.node for rank in self._workers)
        is_segmented = is_replica or not joining
        runs = alike_runs(ranks)
        pod_sets = self._pod_sets(runs, joining)
        traffic_class, granted = self._traffic_class, self._grant(runs)
        pod_sets = tuple(
            each._replace(requirements=within(each.requirements, granted.use)) for each in pod_sets
        )
        recorded = tuple([rank.recorded for rank in ranks])
        specs = [pod.spec for pod in self._expected.values()]
        colocate = options.colocate and f"{seen.ref.namespace}/{options.colocate}"
        near = seen.cluster.colocated(seen.ref.namespace, options.colocate) if colocate else ()
        if joining:
            colocate, near = seen.ref, tuple(rank.node for rank in self._workers if rank.node)
        priorities = [pod.priority for pod in seen.active] or [
            int(spec.get("priority") or 0) for spec in specs
        ]
        return Gang(
            ref=seen.ref,
            traffic_class=traffic_class,
            use=granted.use,
            every_rail=granted.every_rail,
            narrowing_cost=self._narrowing_cost(granted, pod_sets),
            obstacle=granted.obstacle,
            rail_choices=granted.rail_choices,
            priority=max(priorities, default=0),
            created=self._workload.created,
            pod_sets=pod_sets,
            required=None if joining else options.required,
            segment_size=options.segment_size if is_segmented else 1,
            segment_level=options.segment_level if is_segmented else Level.LEAF,
            splits_evenly=not joining and splits_evenly(self._workload),
            preemptible=options.preemptible and traffic_class is not TrafficClass.LATENCY,
            may_preempt=all(pod.may_preempt for pod in seen.active if pod.gated)
            and all(spec.get("preemptionPolicy") != "Never" for spec in specs),
            waiting_since=max(self._workload.queued_since, seen.placement.since if seen.placement else 0),
            longest_run=seen.longest_run,
            nominated=recorded if any(recorded) else (),
            overtook=(seen.placement.spec.overtook or "") if seen.placement else "",
            colocate=colocate,
            near=near,
            joins=near if joining else (),
            identities=tuple(chain.from_iterable([self._identity(run[0])] * len(run) for run in runs)),
        )

    def charges(self, ranks: Sequence[Rank], gated: Sequence[Rank] = ()) -> tuple[tuple[QuotaItem, int], ...]:
        """What the pods of `ranks` add to the namespace's ResourceQuotas, with any claims that are yet to be
        made for the pods that `gated` already have."""
        limits, namespace = self._seen.cluster.limits, self._seen.ref.namespace
        if not limits.has_quota(namespace):
            return ()
        templates = {id(rank.pod_set.template): rank.pod_set.template for rank in ranks}
        total = Counter[QuotaItem]()
        for key, pods in Counter(id(rank.pod_set.template) for rank in ranks).items():
            template = templates[key]
            if template:
                total.update(dict(limits.charges(namespace, self._expect(template), pods)))
        for pod in filter(None, (rank.pod for rank in gated)):
            claims = self._seen.cluster.claim_resolver.claims_of(pod)
            if any(ref.template for ref in pod.claims.refs) and all(each.pod != pod.uid for each in claims):
                total.update(limits.claim_charges(pod))
        return tuple(total.items())

    @cached_property
    def _is_settled(self) -> bool:
        """Its class and footprint are settled at admission, but light work that grows can become bulk."""
        seen = self._seen
        if seen.state not in ADMITTED:
            return False
        return seen.recorded_class[0] is not TrafficClass.LIGHT or all(rank.recorded for rank in seen.needed)

    @cached_property
    def _traffic_class(self) -> TrafficClass:
        seen, options, rules = self._seen, self._workload.options, self._seen.cluster.rules
        if self._is_settled:
            return seen.recorded_class[0]
        if self._elastic_templates and not any(self._is_worker(self._needs(rank)) for rank in seen.needed):
            return TrafficClass.LIGHT  # It has no workers yet, and gets its class with the first.
        traffic_class = TrafficClass.LATENCY
        if options.stated_class != "latency":
            # Ranks that have finished count too, or the last ones would come back as light work.
            needs = Counter[_Needs]()
            for run in alike_runs([rank for rank in seen.ranks if rank.needed or rank.recorded]):
                needs[self._needs(run[0])] += len(run)
            traffic_class = classify(
                [PodSet(pods, each.requirements) for each, pods in needs.items()],
                says_bulk=options.stated_class == "bulk",
                uses_claims=any(each.requirements.hides_accelerators for each in needs),
                threshold=rules.spec.bulk_accelerators,
            )
        return traffic_class

    def _grant(self, runs: Sequence[Sequence[Rank]]) -> Grant:
        """The footprint of these ranks. Even a settled one is widened for pods that cannot keep to it."""
        seen, options, traffic_class = self._seen, self._workload.options, self._traffic_class
        distinct = groupby(self._needs(run[0]) for run in runs)
        all_needs = [needs for needs, _ in distinct if self._is_worker(needs)]
        environments = tuple(dict.fromkeys(each for needs in all_needs for each in needs.environments))
        workers = [needs.requirements for needs in all_needs]
        if self._is_settled:
            recorded = seen.recorded_class[1]
            granted = as_granted(seen.cluster, recorded, environments)
            return Grant(recorded._replace(lane=granted.use.lane)) if are_confined(workers) else granted
        stated = NetworkUse.of(options.network, traffic_class)
        asked = Asked(seen.ref.namespace, traffic_class, stated, options.separation, is_gang=True)
        granted = aligned_grant(seen.cluster, asked, grant(seen.cluster, asked, environments), workers)
        if granted.rail_choices and any(rank.recorded for run in runs for rank in run):
            return on_recorded_rails(granted, seen.recorded_class[1])
        return granted

    def _narrowing_cost(self, granted: Grant, pod_sets: Sequence[PodSet]) -> float:
        if granted.every_rail is None:
            return 0
        if self._workload.options.required is Level.NVLINK_DOMAIN and may_use_nvlink(self._workload):
            return 0
        workers = [pods for pods in pod_sets if not pods.auxiliary]
        accelerators = max((pods.requirements.accelerators for pods in workers), default=0)
        step = training_step(self._workload.options.traffic, accelerators, granted.use)
        wiring = self._seen.cluster.state.wiring
        return narrowing_cost(
            wiring.compute_links, wiring.devices.rails, step, sum(pods.size for pods in workers)
        )

    def _pod_sets(self, runs: Sequence[Sequence[Rank]], joining: bool) -> tuple[PodSet, ...]:
        pods: list[PodSet] = []
        for (needs, hosts), equal_runs in groupby(
            runs, lambda run: (self._needs(run[0]), self._hosts(run[0]))
        ):
            run = list(chain.from_iterable(equal_runs))
            segment = hosts if len(run) % hosts == 0 else 1
            requirements, unconfirmed = within_reach(
                self._around, self._seen.ref, needs.requirements, needs.volume_claims
            )
            self.unconfirmed = self.unconfirmed or unconfirmed
            constraints = requirements.constraints
            if constraints and constraints.affinity and self._slice:
                requirements = requirements._replace(constraints=constraints._replace(slice=self._slice))
            if not self._is_worker(needs):
                pods.append(PodSet(len(run), requirements, auxiliary=True))
            elif joining:
                selectors = (requirements.selector + self._bounds(rank) for rank in run)
                pods += (
                    PodSet(1, requirements._replace(selector=each), segment=segment) for each in selectors
                )
            else:
                pods.append(PodSet(len(run), requirements, segment=segment))
        if len({each.requirements.constraints for each in pods}) > _MOST_DISTINCT_CONSTRAINTS:
            text = f"Its pods have over {_MOST_DISTINCT_CONSTRAINTS} different sets of pod constraints."
            raise Unplaceable(Reason.GANG_TOO_LARGE, text)
        alike = groupby(pods, lambda each: each._replace(size=0))
        return tuple(each._replace(size=sum(pods.size for pods in run)) for each, run in alike)

    def _hosts(self, rank: Rank) -> int:
        """The pods of its replica, if they are to share a leaf group. They are not where the gang has
        segments of its own, or where no leaf group could ever hold them."""
        hosts, state = rank.pod_set.hosts, self._seen.cluster.state
        if hosts == 1 or names.SEGMENT_ANNOTATION in marks_of(rank.pod_set.template or {})[1]:
            return 1
        accelerators = self._needs(rank).requirements.accelerators

        def most_in_a_group() -> int:
            pods = Counter[str]()
            for name, node in state.nodes.items():
                group = state.wiring.site(name).reach(EVERY_FABRIC).group
                pods[group] += node.accelerators // accelerators if accelerators else 1
            return max((count for group, count in pods.items() if group), default=0)

        key = (NetworkUse, state.wiring, len(state.nodes), accelerators)
        return hosts if hosts <= self._around.memo.get(key, most_in_a_group) else 1

    def _needs(self, rank: Rank) -> _Needs:
        pod_set, sibling = rank.pod_set, None
        # A placed pod of an aborted attempt is about to be replaced, so its rank counts as missing.
        if rank.pod and (rank.pod.gated or self._seen.state is not GangState.ABORTING):
            needs, is_missing = _Needs.of(rank.pod, own=True), False
        else:
            sibling, is_missing = self._sibling(rank), True
            key = (id(pod_set.template), id(sibling))
            if key not in self._missing:
                self._missing[key] = self._needs_of_missing(pod_set.template, sibling)
            needs = self._missing[key]
        if not self._has_exclusive_topology:
            return needs
        if (pod_set.name, is_missing, needs) not in self._in_subgroup:
            asked = self.subgroups.of_missing(pod_set, needs.requirements, sibling) if is_missing else None
            asked = self.subgroups.applied(rank, asked or needs.requirements, self._identity(rank).labels)
            self._in_subgroup[pod_set.name, is_missing, needs] = needs._replace(requirements=asked)
        return self._in_subgroup[pod_set.name, is_missing, needs]

    @cached_property
    def _slice(self) -> tuple[tuple[int, PodRequirements], ...]:
        counts = Counter[PodRequirements]()
        for each in self._workload.slice:
            pod = as_stated(self._around, self._seen.ref.namespace, each.template or {})
            if pod:
                counts[pod.requirements._replace(constraints=None)] += each.count
        return tuple((count, requirements) for requirements, count in counts.items())

    @cached_property
    def _has_exclusive_topology(self) -> bool:
        pod_sets = self._workload.roster.pod_sets if self._workload.roster else ()
        return any(pods.selector or any(each.key for each in pods.subgroups) for pods in pod_sets)

    def _priority_of(self, template: Json) -> int:
        return int(self._expect(template).spec.get("priority") or 0)

    def _identity(self, rank: Rank) -> PodIdentity:
        """What selectors see of the rank's pod, or else of a sibling or of its template."""
        if rank.pod and all(each.label in rank.pod.labels for each in rank.pod_set.subgroups if each.key):
            return rank.pod.identity
        name = rank.pod_set.name
        if name not in self._identities:
            sibling = self._siblings.get(name)
            labels = sibling.labels if sibling else marks_of(rank.pod_set.template or {})[0]
            stated = identity_from(self._seen.ref.namespace, labels)
            added = self.subgroups.labels(rank.pod_set, self._siblings.get(id(rank.pod_set.template)))
            self._identities[name] = PodIdentity(stated.namespace, {**stated.labels, **added})
        return self._identities[name]

    def _sibling(self, rank: Rank) -> Pod | None:
        """A pod like the rank's. Constraints can differ between the pod sets of one template, as JobSet gives
        each Job its own."""
        of_template = self._siblings.get(id(rank.pod_set.template))
        own = self._siblings.get(rank.pod_set.name)
        if self._has_exclusive_topology:
            return own if own and own.gated else of_template
        return own if own and of_template and of_template.requirements.constraints else of_template

    def _needs_of_missing(self, template: Json | None, sibling: Pod | None) -> _Needs:
        """A missing pod is like its siblings. But one that has been placed is kept without its selectors and
        tolerations, so it will do for holding a node and not for choosing one."""
        if sibling and (sibling.gated or self._seen.state in ADMITTED or template is None):
            return _Needs.of(sibling, own=False)
        if template is None:
            raise Unplaceable(Reason.GANG_INCOMPLETE, f"Some pods of {self._seen.ref} do not exist.")
        pod = self._expect(template)
        environments = expected_environments(self._around, template, pod, hooked=self._seen.is_hooked)
        return _Needs(pod.requirements, volume_claims(pod.spec), environments)

    @cached_property
    def _siblings(self) -> dict[int | str, Pod]:
        """A pod of each template by its id, and of each pod set by its name: a gated one if there is any."""
        roster = self._workload.roster
        assert roster is not None
        templates = {each.name: each.template for each in roster.pod_sets}
        pods = sorted(self._workload.pods, key=lambda pod: pod.gated is not None)
        named = ((roster.position(pod)[0], pod) for pod in pods)
        return {key: pod for name, pod in named for key in (name, id(templates.get(name)))}

    def _expect(self, template: Json) -> ExpectedPod:
        """Another controller's template may be no valid pod until that controller has filled it in, so there
        a dry run that is refused or slow leaves the template as it is."""
        if id(template) in self._expected:
            return self._expected[id(template)]
        seen = self._seen
        # What stopped the last attempt may be a webhook that came after the dry run.
        pod, refusal, unconfirmed = expect_pod(self._around, seen.ref, template, seen.aborts)
        is_exact = self._workload.expects_pods
        if refusal and is_exact and seen.state not in ADMITTED:
            unconfirmed = self._outlast(refusal)
        if unconfirmed and (is_exact or not pod or seen.now < unconfirmed.since + SLOW_SECONDS):
            self.unconfirmed = self.unconfirmed or unconfirmed
        if pod is None:
            raise Unplaceable(Reason.OWNER_INVALID, f"A pod template of {seen.ref.name} is invalid.")
        self._expected[id(template)] = pod
        return pod

    def _outlast(self, refusal: PendingReason) -> Unconfirmed | None:
        """A restarting gang keeps its nodes for a while over a full quota, which may still count its own last
        pods. Any other refusal takes it out of the plan."""
        seen, placement = self._seen, self._seen.placement
        if refusal.reason is Reason.QUOTA_EXCEEDED and placement and any(placement.spec.nodes):
            if seen.state is GangState.ABORTING:
                return None
            if seen.now < placement.since + seen.cluster.settings.gang_deadline:
                return Unconfirmed(refusal, placement.since)
        raise Unplaceable(refusal.reason, refusal.message)

    def _is_worker(self, needs: _Needs) -> bool:
        """Otherwise it is auxiliary, like a launcher: it has no devices, in a gang that has some."""
        return needs.has_devices or not self._has_devices

    @cached_property
    def _has_devices(self) -> bool:
        to_come = (
            self._needs_of_missing(each, self._siblings.get(id(each))) for each in self._elastic_templates
        )
        all_needs = chain(map(self._needs, self._seen.needed), to_come)
        return any(needs.has_devices for needs in all_needs)

    @cached_property
    def _elastic_templates(self) -> list[Json]:
        """Those of the pod sets that may have no pod at first."""
        pod_sets = self._workload.roster.pod_sets if self._workload.roster else ()
        templates = (each.template for each in pod_sets if each.min_count == 0)
        return [each for each in templates if each and asks_for_placement(each)]

    @cached_property
    def _workers(self) -> list[Rank]:
        return [rank for rank in self._seen.ring if self._is_worker(self._needs(rank))]

    @cached_property
    def _places(self) -> dict[int, int]:
        """By rank, each worker's place in the ring."""
        return {rank.number: place for place, rank in enumerate(self._workers)}

    def _bounds(self, rank: Rank) -> tuple[Requirement, ...]:
        """The labels that a joining worker must share with those that run."""
        options, workers = self._workload.options, self._workers
        bounds = [self._like(workers, _PREFIX + "fabric")]
        if options.required:
            bounds.append(self._like(workers, _LEVEL_LABELS[options.required]))
        size = options.segment_size
        if size > 1:
            first = self._places[rank.number] // size * size
            for level in dict.fromkeys((Level.LEAF, options.segment_level)):
                bounds.append(self._like(workers[first : first + size], _LEVEL_LABELS[level]))
        elif self._hosts(rank) > 1:
            first = self._places[rank.number] - rank.place % rank.pod_set.hosts
            bounds.append(self._like(workers[first : first + rank.pod_set.hosts], _LEVEL_LABELS[Level.LEAF]))
        return tuple(filter(None, bounds))

    def _like(self, peers: Sequence[Rank], label: str) -> Requirement | None:
        nodes = (self._seen.cluster.state.nodes.get(rank.node) for rank in peers)
        value = next((node.labels[label] for node in nodes if node and label in node.labels), None)
        return Requirement(label, "In", (value,)) if value else None
