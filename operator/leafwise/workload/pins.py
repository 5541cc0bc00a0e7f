"""Which of a gang's missing pods may be pinned as they are created, and the pins that say so.

Withdrawing pins is always safe. The pods then come gated, and are checked before they are ungated.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from leafwise.api.placement import GangState, Pins, PinSpan
from leafwise.placement.fit.recheck import obstacle, unmet_constraint
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.snapshot.allocations import PREEMPTIBLE, Allocation
from leafwise.records.pins import pinned_ranks, pod_digest
from leafwise.records.placements import ADMITTED, STARTING
from leafwise.records.requirements import volume_claims
from leafwise.workload.expected import expect_pod, expected_environments, within_reach
from leafwise.workload.model import Pinnable, PodSet
from leafwise.workload.observation import Observation
from leafwise.workload.ranks import Rank
from leafwise.workload.surroundings import Surroundings

_MOST_SPANS = 1024
# Fewer pods than this exist before a decision could be stored.
_WORTH_STARTING_EARLY = 16
_STILL_CREATING_SECONDS = 3


def pinnable_sets(seen: Observation, around: Surroundings, ranks: Iterable[Rank]) -> dict[str, Pinnable]:
    """By name, the pod sets of these ranks whose missing pods can be pinned."""
    workload = seen.workload
    if not (seen.cluster.settings.pins and workload.roster and workload.is_ranked) or workload.is_what_if:
        return {}
    pod_sets = {rank.pod_set.name: rank.pod_set for rank in ranks if not rank.pod and rank.pod_set.is_indexed}
    by_template = {id(each.template): each for each in pod_sets.values()}
    found = {key: _pinnable(seen, around, each) for key, each in by_template.items()}
    return {name: its for name, each in pod_sets.items() if (its := found[id(each.template)])}


def _pinnable(seen: Observation, around: Surroundings, pod_set: PodSet) -> Pinnable | None:
    """Pods with inter-pod constraints or DRA claims can only be checked once they exist."""
    template, roster = pod_set.template, seen.workload.roster
    assert roster is not None
    if template is None or pod_set.selector or any(each.key for each in pod_set.subgroups):
        return None
    pod, refusal, unconfirmed = expect_pod(around, seen.ref, template, seen.aborts)
    if pod is None or refusal or unconfirmed or pod.claims.refs or pod.requirements.constraints:
        return None
    environments = expected_environments(around, template, pod, hooked=seen.is_hooked)
    alike = {each.name for each in roster.pod_sets if each.template is template}
    # The footprint of a missing pod is worked out from those that exist.
    if any(each.environments != environments and roster.position(each)[0] in alike for each in seen.active):
        return None
    requirements, unread = within_reach(around, seen.ref, pod.requirements, volume_claims(pod.spec))
    return None if unread else Pinnable(pod_digest(pod.spec, pod.requirements, environments), requirements)


def expects_pinned_pods(seen: Observation) -> bool:
    """Whether an admitted gang's missing pods would go straight to their recorded nodes."""
    workload = seen.workload
    if seen.state not in ADMITTED or workload.outcome or not workload.wants_pods:
        return False
    is_losing_pods = any(pod.terminating for pod in workload.pods)
    return seen.state in STARTING or bool(seen.placed and not (workload.makes_pods or is_losing_pods))


def may_start_early(seen: Observation, around: Surroundings) -> bool:
    """Whether a gang may be admitted from its templates, while its owner is still making its pods.

    It is not tried after an attempt has failed, in case that owner cannot make them all.
    """
    if not seen.gated or seen.placed or seen.workload.makes_pods or seen.aborts:
        return False
    missing = [rank for rank in seen.needed if not (rank.pod or rank.later)]
    if len(missing) < _WORTH_STARTING_EARLY or not all(pod.awaits_us for pod in seen.gated):
        return False
    if seen.now >= early_start_ends(seen) or seen.state is GangState.ABORTING:
        return False
    pinnable = pinnable_sets(seen, around, missing)
    return all(rank.pod_set.name in pinnable for rank in missing)


def early_start_ends(seen: Observation) -> float:
    """When its owner counts as stalled, unless it makes another pod."""
    return max(pod.created for pod in seen.gated) + _STILL_CREATING_SECONDS


def make_pins(
    seen: Observation, pinnable: Mapping[str, Pinnable], allocations: Mapping[int, Allocation]
) -> tuple[Pins, ...] | None:
    """The pins of the missing pods among these ranks, if they could all start now."""
    own = {}
    for number, allocation in allocations.items():
        rank = seen.ranks[number]
        its = None if rank.pod else pinnable.get(rank.pod_set.name)
        if its and _takes(its.requirements) == _takes(allocation.requirements):
            own[number] = allocation._replace(requirements=its.requirements)
    if not own:
        return None
    others = seen.cluster.state.snapshot()
    if seen.state in ADMITTED:
        others = others.changed(removed=[allocations[number] for number in own])
    coming = list(own.values())
    if obstacle(others, coming, isolated=not seen.cluster.may_share) or unmet_constraint(others, coming):
        return None
    alike: dict[tuple[str, Allocation], list[Rank]] = defaultdict(list)
    for number in sorted(own):
        rank = seen.ranks[number]
        alike[pinnable[rank.pod_set.name].digest, own[number]._replace(node="", pod=None)].append(rank)
    pins = tuple(_pins(seen, *key, ranks) for key, ranks in alike.items())
    return pins if sum(len(each.spans) for each in pins) <= _MOST_SPANS else None


def _takes(requirements: PodRequirements) -> object:
    return requirements.requests, requirements.ports


def _pins(seen: Observation, digest: str, allocation: Allocation, ranks: list[Rank]) -> Pins:
    runs: list[list[Rank]] = []
    for rank in ranks:
        if runs and rank.place and runs[-1][-1].number == rank.number - 1:
            runs[-1].append(rank)
        else:
            runs.append([rank])
    return Pins(
        digest=digest,
        traffic_class=allocation.traffic_class,
        network=allocation.use.as_network(),
        narrowed=allocation.use.narrowed or None,
        lane=allocation.use.lane,
        preemptible=allocation.kind == PREEMPTIBLE or None,
        longest_run_seconds=None if seen.longest_run == math.inf else max(math.ceil(seen.longest_run), 1),
        spans=tuple(
            PinSpan(pod_set=run[0].pod_set.name, index=run[0].place, rank=run[0].number, count=len(run))
            for run in runs
        ),
    )


def awaited_pins(seen: Observation) -> tuple[Pins, ...] | None:
    """The Placement's pins, unless all their pods have come."""
    return seen.placement.spec.pins if seen.placement and _awaited_ranks(seen) else None


def _awaited_ranks(seen: Observation) -> set[int]:
    """The ranks that the Placement's pins cover, and that have no pod yet."""
    covered = pinned_ranks(seen.placement.spec.pins if seen.placement else None)
    return (
        {rank.number for rank in seen.needed if not rank.pod and rank.number in covered} if covered else set()
    )


def are_current(seen: Observation, wanted: tuple[Pins, ...] | None) -> bool:
    """Whether the Placement's pins will do. They are not rewritten as the pods that they cover appear."""
    assert seen.placement is not None
    stored, needed = pinned_ranks(seen.placement.spec.pins), pinned_ranks(wanted)
    # In a running gang, a rank's node is no longer held once its pod has come gated.
    gated = (rank.number for rank in seen.ranks if rank.pod and rank.pod.gated)
    if stored and seen.state not in STARTING and not (needed and stored.keys().isdisjoint(gated)):
        return False
    return needed.items() <= stored.items() and _awaited_ranks(seen) <= needed.keys()
