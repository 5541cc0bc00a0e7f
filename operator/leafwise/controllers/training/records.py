"""The writes that put a decision about a TrainingJob into its Placement."""

from typing import Any

from leafwise.api.network import TrafficClass
from leafwise.api.placement import GangState, PlacementSpec
from leafwise.controllers.context import Context
from leafwise.controllers.placements import Placements
from leafwise.controllers.training.view import JobView
from leafwise.placement.demands import Gang
from leafwise.placement.pending.reasons import counted, listed
from leafwise.records.objects import owned_metadata, timestamp
from leafwise.records.resources import TRAINING_JOBS
from leafwise.records.stamps import stamped_allocation


class Records:
    def __init__(self, context: Context, placements: Placements) -> None:
        self._context = context
        self._placements = placements

    def admit(self, view: JobView, gang: Gang, nodes: tuple[str, ...]) -> None:
        deadline = timestamp(view.now + self._context.settings.deadline_for(gang.size))
        changes = {
            "attempt": view.attempt + 1,
            "digest": view.digest,
            "deadline": deadline,
            "since": timestamp(view.now),
        }
        self.write(view, gang, state=GangState.RESERVED, nodes=nodes, **changes)
        where = f"{counted(len(set(nodes)), 'node')} ({listed(dict.fromkeys(nodes))})"
        message = f"Attempt {view.attempt + 1} is {gang.traffic_class.lower()} work, and gets {where}."
        self._context.reporter.event(TRAINING_JOBS, view.job, "Admitted", message)

    def write(self, view: JobView, gang: Gang, **changes: Any) -> None:
        changes |= {"traffic_class": gang.traffic_class, "network": gang.use.as_network(), "size": gang.size}
        if view.placement:
            self._placements.update(view.placement, **changes)
        else:
            self._create_placement(view, gang.traffic_class, changes)

    def _create_placement(self, view: JobView, traffic_class: TrafficClass, changes: dict[str, Any]) -> None:
        blank = PlacementSpec(
            state=GangState.WAITING,
            traffic_class=traffic_class,
            attempt=view.attempt,
            restarts=view.restarts,
            runtime_seconds=view.runtime,
            since=timestamp(view.waiting_since),
        )
        metadata = owned_metadata(TRAINING_JOBS, view.job, view.job.name)
        self._placements.create(metadata, blank.model_copy(update=changes))

    def restore(self, view: JobView) -> None:
        """Someone deleted it. A gang that is whole runs on; its pods' stamps say all that is needed."""
        pods = [view.by_rank.get(rank) for rank in range(view.spec.workers)]
        nodes = tuple(pod.node for pod in pods if pod and pod.node)
        allocation = next(filter(None, map(stamped_allocation, view.pods)), None)
        changes: dict[str, Any] = {
            "size": view.spec.workers,
            "digest": view.digest,
            "since": timestamp(view.now),
        }
        if allocation and len(nodes) == view.spec.workers:
            since = view.job.status.get("startTime", changes["since"])
            changes |= {
                "state": GangState.BOUND,
                "nodes": nodes,
                "network": allocation.use.as_network(),
                "since": since,
            }
        else:
            changes |= {
                "state": GangState.ABORTING,
                "reason": "PlacementLost",
                "message": "Its Placement was deleted.",
            }
        self._create_placement(view, allocation.traffic_class if allocation else TrafficClass.LIGHT, changes)
