"""Whether a service whose replicas are gangs has its reservation and its spread."""

from leafwise.api.ref import WorkloadRef
from leafwise.controllers.scheduler import Scheduler
from leafwise.placement.demands import GangService
from leafwise.placement.serving.group_layout import groups_apart
from leafwise.workload.conditions import Condition
from leafwise.workload.service_conditions import forecast_status, reserved_condition, spread_condition


class GangServices:
    """Keeps the conditions Reserved and Spread of each such group, which change with the other groups."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.conditions: dict[str, tuple[Condition, ...]] = {}

    def refresh(self) -> set[str]:
        """Returns the groups whose conditions have changed."""
        before, self.conditions = self.conditions, {}
        for service in self._scheduler.inputs.services:
            if isinstance(service, GangService):
                self.conditions |= dict.fromkeys(service.members, self._of(service))
        return {ref for ref, _ in before.items() ^ self.conditions.items()}

    def _of(self, service: GangService) -> tuple[Condition, ...]:
        result, tracked = self._scheduler.result, self._scheduler.observer.tracked
        first = tracked[WorkloadRef.of(service.described_by)].assessment
        whole = first.seen.workload.replica_of
        if whole is None:
            return ()
        planned = {ref: result.starts.get(ref) or result.nominations.get(ref) for ref in service.members}
        groups = list(filter(None, (planned | dict(service.groups)).values()))
        conditions = []
        if whole.replicas.reserved:
            capacity = len(groups) + result.reserved_capacity.get(service.ref, 0)
            forecast = forecast_status(first, first.seen.now)
            conditions.append(
                reserved_condition(whole.replicas.reserved, capacity, forecast, result.caps.get(service.ref))
            )
        if service.min_groups > 1:
            apart = groups_apart(self._scheduler.cache.state.wiring, groups, service.use)
            conditions.append(spread_condition(service.min_groups, len(groups), apart))
        return tuple(conditions)
