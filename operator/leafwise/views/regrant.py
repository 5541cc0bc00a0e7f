"""What-if runs of the planner under another partition, or another separation for some services.

A running pod keeps the footprint that it has, so such a change helps only once pods are made again. The
replicas that are made again are taken to come back on the nodes that they have.
"""

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import replace

from leafwise.api import names
from leafwise.api.network import TrafficClass
from leafwise.api.partition import Partition, Separation
from leafwise.placement.demands import Gang, Service
from leafwise.placement.snapshot.allocations import SERVICE, Allocation
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.records.pods import Pod
from leafwise.records.variables import Environment, Environments, read_environments, with_variables
from leafwise.views.partition_use import cost_of_narrowing
from leafwise.views.report import Report, workload_of
from leafwise.views.trials import Trial
from leafwise.workload.expected import BAD_INPUT
from leafwise.workload.observation import Observation
from leafwise.workload.rules import separation_of
from leafwise.workload.separation import Asked, Grant, grant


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


class Regrant:
    """The footprints that the workloads of a report would be granted under one partition."""

    def __init__(self, report: Report, partition: Partition) -> None:
        self._report = report
        rules = report.cache.rules
        self._cluster = copy(report.cache)
        self._cluster.rules = replace(rules, spec=rules.spec.model_copy(update={"partition": partition}))

    def trial(self, trial: Trial, remade: Collection[str], separations: Mapping[str, Separation]) -> Trial:
        """The trial once the pods of `remade` are made again. A gang that has none yet follows by itself."""
        report = self._report
        gangs = [
            self._gang(gang) if gang.ref in remade or not report.workloads[gang.ref].pods else gang
            for gang in trial.inputs.gangs
        ]
        services, old, new = [], list[Allocation](), list[Allocation]()
        for service in trial.inputs.services:
            ref = workload_of(service.ref)
            if ref in remade:
                granted = self.grant(service, separations.get(ref))
                services.append(replace(service, use=granted.use, obstacle=granted.obstacle))
            else:
                services.append(service)
        for ref in remade:
            replicas = [
                each
                for each in report.workloads[ref].allocations
                if each.kind == SERVICE and each.traffic_class is TrafficClass.LATENCY
            ]
            if replicas:
                old += replicas
                use = self.grant(service_of(report, ref), separations.get(ref)).use
                new += (allocation._replace(use=use) for allocation in replicas)
        demands: list[Gang | Service] = [*gangs, *services]
        return replace(
            trial,
            snapshot=trial.snapshot.changed(new, old),
            inputs=replace(trial.inputs, gangs=gangs, services=services),
            demand=next(each for each in demands if each.ref == trial.demand.ref),
        )

    def grant(self, demand: Gang | Service, separation: Separation | None = None) -> Grant:
        """What new pods of this demand would get."""
        seen = self._report.seen[workload_of(demand.ref)]
        options, is_gang = seen.workload.options, isinstance(demand, Gang)
        stated = NetworkUse.of(options.network, demand.traffic_class)
        if not is_gang and seen.active and not (seen.workload.replicas and seen.workload.replicas.template):
            stated = self._cluster.rules.stated(seen.active[0])[1]
        separation = separation or separation_in_use(seen)
        asked = Asked(seen.ref.namespace, demand.traffic_class, stated, separation, is_gang)
        return grant(self._cluster, asked, self._environments(seen))

    def _gang(self, gang: Gang) -> Gang:
        # Pods that join a running gang have the footprint that it was admitted with.
        if gang.traffic_class is TrafficClass.LIGHT or self._report.workloads[gang.ref].ranks:
            return gang
        granted, cost = self.grant(gang), 0.0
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

    def _environments(self, seen: Observation) -> Environments:
        """Of its next pods. Those that exist say the most, as other webhooks have had their turn on them."""
        pods = [pod for pod in seen.active if pod.requirements.accelerators] or seen.active
        replicas, roster = seen.workload.replicas, seen.workload.roster
        found = [self._as_remade(each, pod) for pod in pods for each in pod.environments]
        if not pods:
            templates = [each.template for each in roster.pod_sets] if roster else []
            try:
                for template in filter(None, [*templates, replicas and replicas.template]):
                    found += read_environments(with_variables(template, self._cluster.variables)["spec"])
            except BAD_INPUT:
                found = []
        return tuple(dict.fromkeys(found)) or (Environment(),)

    def _as_remade(self, environment: Environment, pod: Pod) -> Environment:
        overrides = pod.annotations.get(names.OVERRIDE_ANNOTATION, "").strip().lower() == "true"
        if environment.config_map and not overrides:
            return environment
        return environment._replace(
            given=frozenset(self._cluster.variables).difference(dict(environment.own))
        )


def service_of(report: Report, workload: str) -> Service:
    """The demand of a service. A labelled one that neither waits nor reserves is not before the planner."""
    demand = report.workloads[workload].demand
    if isinstance(demand, Service):
        return demand
    example = report.workloads[workload].allocations[0]
    return Service(
        ref=workload, traffic_class=TrafficClass.LATENCY, use=example.use, requirements=example.requirements
    )
