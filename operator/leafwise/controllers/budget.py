"""What the planner needs for Budgeted isolation: the ceiling, the loads, and the traffic model."""

from collections.abc import Mapping
from functools import cache

from leafwise.api.traffic import Traffic
from leafwise.controllers.context import Context
from leafwise.controllers.predictions import Sender
from leafwise.placement.demands import Budget, Gang


def uplink_budget(context: Context) -> Budget | None:
    spec = context.ledger.rules.spec
    if spec.isolation != "Budgeted":
        return None

    @cache
    def load_of(gang: Gang, nodes: tuple[str, ...]) -> Mapping[str, float]:
        kind, _, name = gang.ref.partition(" ")
        namespace, _, name = name.partition("/")
        job = context.cache.training_jobs.get((namespace, name)) if kind == "TrainingJob" else None
        traffic = Traffic.model_validate(job.spec.get("traffic", {}) if job else {})
        allocations = [
            allocation
            for allocation in gang.allocations(nodes)
            if allocation.traffic_class is gang.traffic_class
        ]
        sender = Sender(allocations[0], tuple(allocation.node for allocation in allocations), traffic)
        return context.predictions.load_if_placed(sender)

    return Budget(
        spec.uplink_ceiling_percent / 100, context.uplink_load, context.predictions.uplink_load, load_of
    )
