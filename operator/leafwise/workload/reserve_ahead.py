"""Keeps the demand history of a service that reserves ahead, and forecasts from it."""

from dataclasses import replace

from leafwise.api import names
from leafwise.api.traffic import duration_seconds
from leafwise.placement.serving.demand_history import DemandHistory
from leafwise.placement.serving.forecast import Forecaster
from leafwise.records.resources import INFERENCE_JOBS
from leafwise.workload.actions import Patch
from leafwise.workload.observation import Memory, Observation


def with_history(memory: Memory, seen: Observation) -> Memory:
    """The memory, with the service's present demand added to its history."""
    replicas = seen.workload.replicas
    if replicas is None or replicas.history is None:
        return memory
    if not seen.workload.options.reserve_ahead:
        return replace(memory, history=None)
    history = DemandHistory.read(replicas.history) if memory.history is None else memory.history
    return replace(memory, history=history.with_demand(seen.now, replicas.wanted))


def forecaster(memory: Memory, seen: Observation) -> Forecaster | None:
    """None unless the service reserves ahead. Until its history has been read, it keeps its peak."""
    options = seen.workload.options
    if memory.history is None or not options.reserve_ahead:
        return None
    return Forecaster(memory.history, duration_seconds(options.reserve_ahead), options.reserved_replicas)


def store_history(memory: Memory, seen: Observation) -> list[Patch]:
    """The history goes into an annotation of the owner. An InferenceJob's is written with its status."""
    subject, replicas = seen.workload.subject, seen.workload.replicas
    if not (subject and subject.resource != INFERENCE_JOBS and replicas and memory.history):
        return []
    text = memory.history.text()
    marks = {"uid": subject.object.uid, "annotations": {names.HISTORY_STAMP: text}}
    return (
        [] if text == replicas.history else [Patch(subject.resource, subject.object.key, {"metadata": marks})]
    )
