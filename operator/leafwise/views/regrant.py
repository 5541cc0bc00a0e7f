"""What-if runs of the planner under another partition, or another separation for some services.

A running pod keeps the footprint that it has, so such a change helps only once pods are made again.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.network import TrafficClass
from leafwise.api.partition import Partition, Separation
from leafwise.placement.demands import Gang, GangService, Service
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.records.placements import ADMITTED
from leafwise.records.variables import Environment, Environments, Variable, read_environments, with_variables
from leafwise.views.own_settings import NO_SETTINGS, OwnSettings
from leafwise.views.partition_use import cost_of_narrowing
from leafwise.views.report import Report, workload_of
from leafwise.views.rollout import Rollout, replicas_of, roll_out
from leafwise.views.trials import Trial
from leafwise.workload.expected import BAD_INPUT
from leafwise.workload.observation import Observation
from leafwise.workload.rules import separation_of
from leafwise.workload.separation import Asked, Grant, as_granted, grant


def placed_services(report: Report) -> list[str]:
    """The latency services whose pods Leafwise places, since only those can get another footprint."""
    return [
        name
        for name, workload in report.workloads.items()
        if workload.traffic_class is TrafficClass.LATENCY
        and workload.is_ours
        and name in report.seen
        and report.seen[name].workload.replicas
    ]


def separation_in_use(seen: Observation) -> Separation | None:
    """What a service says, in its spec or on its pods."""
    stated = (separation_of(pod) for pod in seen.active)
    return seen.workload.options.separation or next(filter(None, stated), None)


class Edit(NamedTuple):
    """What is changed in a workload as its pods are made again."""

    separation: Separation | None = None
    dropped: OwnSettings = NO_SETTINGS


UNEDITED = Edit()


class Regrant:
    """The footprints that the workloads of a report would be granted under one partition."""

    def __init__(self, report: Report, partition: Partition) -> None:
        self._report = report
        self._is_new = partition != report.partition
        rules = report.cache.rules
        self._cluster = copy(report.cache)
        self._cluster.rules = replace(rules, spec=rules.spec.model_copy(update={"partition": partition}))

    def estimate(self, trial: Trial, remade: Mapping[str, Edit]) -> Trial:
        """A quick trial to search with, in which replicas come back on the nodes that they have."""
        trial, old, new = self._asking(trial, remade), list[Allocation](), list[Allocation]()
        for name in self._running_services(remade):
            replicas, use = replicas_of(self._report.workloads[name]), self._next(name, remade[name]).use
            old += replicas
            new += (allocation._replace(use=use) for allocation in replicas)
        return replace(trial, snapshot=trial.snapshot.changed(new, old))

    def rolled_out(self, trial: Trial, remade: Mapping[str, Edit]) -> tuple[Trial, list[str]] | None:
        """The trial after each service's rollout, and the gangs that those evict. None if one stalls."""
        trial, evicted = self._asking(trial, remade), list[str]()
        for name in self._running_services(remade):
            done = roll_out(self._report, self._next(name, remade[name]), trial.snapshot, trial.inputs)
            if done is None:
                return None
            trial = replace(trial, snapshot=done.snapshot, inputs=done.inputs)
            evicted += done.evicted
        return trial, evicted

    def rollout(self, name: str, edit: Edit = UNEDITED) -> Rollout | None:
        """The end of this workload's rollout alone. None if its new replicas could not start."""
        report = self._report
        if not self._running_services({name: edit}):
            return Rollout(report.snapshot, report.inputs, ())
        inputs = replace(report.inputs, services=self._services({name: edit}))
        return roll_out(report, self._next(name, edit), report.snapshot, inputs)

    def grant(
        self, demand: Gang | Service, edit: Edit | None = UNEDITED, *, is_new_attempt: bool = False
    ) -> Grant:
        """What new pods of this demand would get. With None for `edit`, what those that it has would."""
        seen = self._report.seen[workload_of(demand.ref)]
        options, is_gang = seen.workload.options, isinstance(demand, Gang)
        environments = self._environments(seen, edit)
        # Pods that join a running gang have the footprint that it was admitted with.
        if is_gang and seen.state in ADMITTED and not is_new_attempt:
            return as_granted(self._cluster, seen.recorded_class[1], environments)
        stated = NetworkUse.of(options.network, demand.traffic_class)
        if not is_gang and seen.active and not (seen.workload.replicas and seen.workload.replicas.template):
            stated = self._cluster.rules.stated(seen.active[0])[1]
        if edit and edit.dropped.rails:
            stated = stated._replace(rails=())
        separation = (edit.separation if edit else None) or separation_in_use(seen)
        asked = Asked(seen.ref.namespace, demand.traffic_class, stated, separation, is_gang)
        return grant(self._cluster, asked, environments)

    def own_settings(self, demand: Gang | Service) -> OwnSettings:
        """All of its own network settings, if it would follow the partition better without them."""
        seen = self._report.seen[workload_of(demand.ref)]
        environments = self._environments(seen, UNEDITED)
        settings = OwnSettings(
            config_map=any(each.config_map and not each.given for each in environments),
            rails=bool(seen.workload.options.network.rails),
            variables=frozenset(variable for each in environments for variable, _ in each.own),
        )
        use = self.grant(demand, Edit(dropped=settings)).use
        return settings if use.is_partitioned and use != self.grant(demand).use else NO_SETTINGS

    def _running_services(self, remade: Mapping[str, Edit]) -> list[str]:
        report = self._report
        return [
            name
            for name in remade
            if report.seen[name].workload.replicas and replicas_of(report.workloads[name])
        ]

    def _next(self, name: str, edit: Edit) -> Service:
        return self._service(service_of(self._report, name), edit)

    def _asking(self, trial: Trial, remade: Mapping[str, Edit]) -> Trial:
        gangs = [self._gang(gang, remade.get(gang.ref)) for gang in trial.inputs.gangs]
        services = self._services(remade)
        demands: list[Gang | Service] = [*gangs, *services]
        return replace(
            trial,
            inputs=replace(trial.inputs, gangs=gangs, services=services),
            demand=next(each for each in demands if each.ref == trial.demand.ref),
        )

    def _services(self, remade: Mapping[str, Edit]) -> list[Service]:
        return [
            self._service(each, remade.get(workload_of(each.ref))) for each in self._report.inputs.services
        ]

    def _service(self, service: Service, edit: Edit | None) -> Service:
        if isinstance(service, GangService):
            return self._gang_service(service)
        if edit is None and not (self._is_new and self._report.workloads[workload_of(service.ref)].pods):
            return service
        granted = self.grant(service, edit)
        return replace(service, use=granted.use, obstacle=granted.obstacle)

    def _gang_service(self, service: GangService) -> GangService:
        if not self._is_new:
            return service
        use = self.grant(replace(service.gang, ref=service.described_by), is_new_attempt=True).use
        return replace(service, use=use, gang=replace(service.gang, use=use))

    def _gang(self, gang: Gang, edit: Edit | None) -> Gang:
        if gang.traffic_class is TrafficClass.LIGHT or not (edit or self._is_new):
            return gang
        granted, cost = self.grant(gang, edit), 0.0
        if granted.every_rail:
            accelerators = gang.main.requirements.accelerators
            cost = cost_of_narrowing(self._report, gang.ref, granted.use, accelerators, gang.main.size)
        return replace(
            gang,
            use=granted.use,
            every_rail=granted.every_rail,
            obstacle=granted.obstacle,
            narrowing_cost=cost,
        )

    def _environments(self, seen: Observation, edit: Edit | None) -> Environments:
        """Of its next pods. Those that exist say the most, as other webhooks have had their turn on them."""
        replicas, roster = seen.workload.replicas, seen.workload.roster
        pods = seen.active if replicas else seen.gated or seen.active
        pods = [pod for pod in pods if pod.requirements.accelerators] or pods
        dropped, found = edit.dropped if edit else NO_SETTINGS, list[Environment]()
        cluster = self._cluster
        variables = (
            cluster.variables if seen.workload.makes_pods else cluster.variables_in(seen.ref.namespace)
        )
        for pod in pods:
            overrides = pod.annotations.get(names.OVERRIDE_ANNOTATION, "").strip().lower() == "true"
            found += (
                _as_remade(each, variables, dropped, overrides) if edit else each for each in pod.environments
            )
        if not pods:
            templates = [each.template for each in roster.pod_sets] if roster else []
            try:
                for template in filter(None, [*templates, replicas and replicas.template]):
                    found += read_environments(with_variables(template, variables)["spec"])
            except BAD_INPUT:
                found = []
            if dropped != NO_SETTINGS:
                found = [_as_remade(each, variables, dropped, bool(each.given)) for each in found]
        return tuple(dict.fromkeys(found)) or (Environment(),)


def _as_remade(
    environment: Environment, variables: tuple[Variable, ...], dropped: OwnSettings, overrides: bool
) -> Environment:
    own = tuple(each for each in environment.own if each[0] not in dropped.variables)
    if environment.config_map and not (overrides or dropped.config_map):
        return environment._replace(own=own)
    return environment._replace(own=own, given=frozenset(variables).difference(dict(own)))


def service_of(report: Report, workload: str) -> Service:
    """The demand of a service. A labelled one that neither waits nor reserves is not before the planner."""
    demand = report.workloads[workload].demand
    if isinstance(demand, Service):
        return demand
    example = report.workloads[workload].allocations[0]
    return Service(
        ref=workload, traffic_class=TrafficClass.LATENCY, use=example.use, requirements=example.requirements
    )
