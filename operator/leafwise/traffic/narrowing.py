"""What it costs a job to give up some of a fabric's rails."""

from leafwise.api.traffic import Collective
from leafwise.traffic.collectives import UNSTATED_BYTES, Algorithm, TrainingStep
from leafwise.traffic.links import Links
from leafwise.traffic.timing import Unhindered

COLLECTIVE_SHARE = 0.25
"""The part of a step that a job is taken to spend in its collective, unless it states its traffic."""


def collective_stretch(step: TrainingStep, rail_count: int) -> float:
    """How many times longer its bytes take on `step.rails` than on all rails."""
    kept = sum(rail < rail_count for rail in step.rails) or rail_count
    return rail_count / kept * step.crowding(step.ranks_per_worker, kept) if kept < rail_count else 1


def narrowing_cost(links: Links, rail_count: int, step: TrainingStep, workers: int) -> float:
    """The share by which a job's run lengthens on `step.rails`, with each worker on a node of its own."""
    if workers < 2:
        return 0
    share = COLLECTIVE_SHARE
    if links.rate_is_known and step.bytes_per_step != UNSTATED_BYTES:
        nodes = Unhindered(workers, workers * step.ranks_per_worker, links.port_rate * rail_count, 0)
        algorithm = Algorithm.DIRECT if step.collective is Collective.ALL_TO_ALL else Algorithm.RING
        seconds = nodes.seconds(step.collective, algorithm, step.bytes_per_step)
        share = seconds / (seconds + step.compute_seconds)
    return share * (collective_stretch(step, rail_count) - 1)
