"""What the integrations of TrainingJobs and InferenceJobs have in common."""

from collections.abc import Collection, Iterator

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.reasons import Reason
from leafwise.integrations.base import Source
from leafwise.placement.result import PendingReason
from leafwise.records.bounds import MAX_DEPTH
from leafwise.records.resources import Resource
from leafwise.records.variables import Variable, with_variables
from leafwise.workload.actions import DeleteLeftover
from leafwise.workload.expected import BAD_INPUT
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


def with_variables_if_valid(template: Json, variables: Collection[Variable]) -> Json:
    """A template that is no valid pod is left as it is, so that its dry run can say what is wrong."""
    try:
        return with_variables(template, variables)
    except BAD_INPUT:
        return template


def colocate_of(template: Json) -> str:
    return marks_of(template)[1].get(names.COLOCATE_ANNOTATION, "").strip()
