"""What the integrations of TrainingJobs and InferenceJobs have in common."""

from collections.abc import Iterator

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.reasons import Reason
from leafwise.integrations.base import Source
from leafwise.placement.demands import PendingReason
from leafwise.records.bounds import MAX_DEPTH
from leafwise.records.resources import Resource
from leafwise.workload.actions import DeleteLeftover
from leafwise.workload.model import Subject
from leafwise.workload.templates import marks_of

TOO_DEEP = PendingReason(
    Reason.POD_REFUSED, f"spec.template is nested more than {MAX_DEPTH} levels deep, which no pod can be."
)


def leftovers(source: Source, job: Subject, *made: Resource) -> Iterator[DeleteLeftover]:
    """Deletes what was made for an earlier job of this name."""
    for resource in made:
        for each in source.around.cluster.made_for(resource, source.ref):
            if not job.object.owns(each):
                yield DeleteLeftover(resource, each, job.resource, job.object)


def colocate_of(template: Json) -> str:
    return marks_of(template)[1].get(names.COLOCATE_ANNOTATION, "").strip()
