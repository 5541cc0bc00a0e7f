"""The bounds that ResourceQuotas and teams put on the capacity of services.

Capacity that is set aside for a replica that could never be made would be kept from everyone for nothing. So
a reservation is cut to the quota's hard limit and to the team's limit, and leaves the other teams their
guarantees. What jobs use of a quota for a while is not counted, since they will give it back. What they use
of a limit is, or the team would pass it. Services are planned first, so they get that as the jobs end.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from leafwise.api.ref import WorkloadRef
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang, GangService, Service
from leafwise.placement.result import Cap, CapCause
from leafwise.placement.snapshot.allocations import NOMINATED, NON_PREEMPTIBLE, PREEMPTIBLE, SERVICE, STAYING
from leafwise.placement.teams.model import Teams
from leafwise.placement.teams.shares import shares_in
from leafwise.placement.teams.wording import replicas_over_limit

_JOBS = NON_PREEMPTIBLE | PREEMPTIBLE
_GOALS: tuple[Callable[[Service], int], ...] = (
    lambda service: service.wanted,
    lambda service: service.reserved,
    lambda service: service.most,
)
"""In the order in which they are served, so that no service's reservation takes another's replicas."""


def within_bounds(cycle: CycleState, services: Sequence[Service], returning: Sequence[Gang]) -> list[Service]:
    """The services as they are to be planned. It records why any was cut."""
    if cycle.policy.teams is None and not any(service.charges for service in services):
        return list(services)
    bounds = _Bounds(cycle, services, returning)
    granted = {service.ref: len(service.running) for service in services}
    caps: dict[str, Cap] = {}
    for goal in _GOALS:
        for service in services:
            asked = goal(service) - granted[service.ref]
            if asked <= 0 or service.ref in caps:
                continue
            cap = min(bounds.caps_on(service), key=lambda each: each.replicas, default=None)
            more = asked if cap is None else max(min(cap.replicas, asked), 0)
            bounds.charge(service, more)
            granted[service.ref] += more
            if cap and more < asked:
                caps[service.ref] = cap._replace(replicas=granted[service.ref])
    cycle.result.caps |= caps
    cut = [_cut_to(each, caps[each.ref].replicas) if each.ref in caps else each for each in services]
    cut = [_with_peak_within(bounds, each, granted[each.ref]) for each in cut]
    return within_team_limits(cycle, cut, returning)


def within_team_limits(
    cycle: CycleState, services: Sequence[Service], returning: Sequence[Gang] = ()
) -> list[Service]:
    """The services without the waiting replicas that their teams' limits have no room for now.

    `returning` are gangs that are about to get their nodes back, and are not in the snapshot yet.
    """
    teams = cycle.policy.teams
    if teams is None:
        return list(services)
    shares, allowed = shares_in(cycle.snapshot, teams), []
    taken: dict[str, Counter[str]] = defaultdict(Counter)
    for gang in returning:
        taken[teams.name_of(gang.ref)].update(dict(teams.asked_by(gang.pod_sets)))
    for service in services:
        team, asked = teams.name_of(service.ref), teams.asked_by(service.pod_sets)
        left = shares.limit_left(team, STAYING | NOMINATED) if service.waiting else {}
        fitting = ((left[name] - taken[team][name]) // amount for name, amount in asked if name in left)
        starting = max(min([service.waiting, *fitting]), 0)
        taken[team].update({name: amount * starting for name, amount in asked})
        if starting < service.waiting and isinstance(service, GangService):
            service = _with_new_groups(service, starting)
        elif starting < service.waiting:
            cycle.over_limit[service.ref] = replicas_over_limit(team, service.waiting - starting)
            service = replace(service, waiting=starting)
        allowed.append(service)
    return allowed


def _with_new_groups(service: GangService, count: int) -> GangService:
    """The other groups are left to the queue, which tells them of the limit."""
    running = dict(service.groups)
    refused = [gang.ref for gang in service.gangs if gang.ref not in running][count:]
    return replace(
        service, waiting=count, gangs=tuple(each for each in service.gangs if each.ref not in refused)
    )


def _cut_to(service: Service, most: int) -> Service:
    replicas = min(service.replicas, most)
    return replace(
        service,
        replicas=replicas,
        surge=min(service.surge, most - replicas),
        reserved=min(service.reserved, most),
    )


def _with_peak_within(bounds: "_Bounds", service: Service, granted: int) -> Service:
    """No leaves are kept for replicas that could never be made."""
    if service.peak is None:
        return service
    allowed = (granted + max(cap.replicas, 0) for cap in bounds.caps_on(service))
    return replace(service, peak=service.peak._replace(replicas=min([service.peak.replicas, *allowed])))


class _Bounds:
    """What is left of each bound, as services are granted capacity."""

    def __init__(self, cycle: CycleState, services: Sequence[Service], returning: Sequence[Gang]) -> None:
        self._teams = cycle.policy.teams
        self._hard = cycle.inputs.quota_hard
        self._quota_left = Counter(self._hard)
        for service in services:
            # The other templates of a rollout list the same running replicas again.
            running = 0 if WorkloadRef.of(service.ref).variant else len(service.running)
            self._quota_left.subtract({item: amount * running for item, amount in service.charges})
        if self._teams:
            self._shares = shares_in(cycle.snapshot, self._teams)
            self._serving = {team: self._shares.used(team, SERVICE) for team in self._teams.by_name}
            self._in_jobs = {team: self._shares.used(team, _JOBS) for team in self._teams.by_name}
            for gang in (each for each in returning if each.kind & _JOBS):
                self._in_jobs[self._teams.name_of(gang.ref)].update(dict(self._teams.asked_by(gang.pod_sets)))
            self._guaranteed = {team: self._shares.guaranteed(team) for team in self._teams.by_name}

    def caps_on(self, service: Service) -> Iterator[Cap]:
        """How many more replicas each bound has room for."""
        for item, amount in service.charges:
            if item in self._hard:
                hard = f"{self._hard[item]}{'m' * item.resource.endswith('cpu')} of {item.resource}"
                bound = f"ResourceQuota {item.quota}, whose hard limit is {hard}"
                yield Cap(self._quota_left[item] // amount, CapCause.QUOTA, bound)
        if self._teams:
            yield from self._team_caps(service, self._teams)

    def charge(self, service: Service, replicas: int) -> None:
        self._quota_left.subtract({item: amount * replicas for item, amount in service.charges})
        for resource, amount in self._teams.asked_by(service.pod_sets) if self._teams else ():
            assert self._teams is not None
            self._serving[self._teams.name_of(service.ref)][resource] += amount * replicas

    def _team_caps(self, service: Service, teams: Teams) -> Iterator[Cap]:
        team = teams.by_name[teams.name_of(service.ref)]
        others = [name for name in teams.by_name if name != team.name]
        for resource, amount in teams.asked_by(service.pod_sets):
            own = self._serving[team.name][resource]
            if resource in team.limit:
                bound = f"team {team.name}'s limit of {team.limit[resource]} of {resource}"
                left = team.limit[resource] - own - self._in_jobs[team.name][resource]
                yield Cap(left // amount, CapCause.TEAM_LIMIT, bound)
            serving = sum(self._serving[name][resource] for name in others)
            owed = sum(
                max(self._guaranteed[name][resource], self._serving[name][resource]) for name in others
            )
            if owed > serving:
                most = max(self._shares.capacity[resource] - owed, self._guaranteed[team.name][resource])
                bound = f"the other teams' guarantees of {resource}"
                yield Cap((most - own) // amount, CapCause.GUARANTEES, bound)
