"""Keys under leafwise.dev/ that Leafwise does not read. They get a warning, as refusing the pod could stop a
service over a key that a later release adds."""

from collections.abc import Iterable
from difflib import get_close_matches

from leafwise.api import names
from leafwise.workload.annotations import Marks

_PREFIX = "leafwise.dev/"
_MOST_NAMED = 6
_LABELS = (names.CLASS_LABEL, names.GANG_LABEL, names.TRAINING_JOB_LABEL, names.INFERENCE_JOB_LABEL)
ANNOTATIONS = (
    names.ROLES_ANNOTATION,
    names.RAILS_ANNOTATION,
    names.GANG_SIZE_ANNOTATION,
    names.REQUIRED_ANNOTATION,
    names.SEGMENT_ANNOTATION,
    names.PREEMPTIBLE_ANNOTATION,
    names.COLOCATE_ANNOTATION,
    names.SEGMENT_LEVEL_ANNOTATION,
    names.MAX_RUNTIME_ANNOTATION,
    names.BYTES_ANNOTATION,
    names.COLLECTIVE_ANNOTATION,
    names.COMPUTE_ANNOTATION,
    names.SLO_LATENCY_ANNOTATION,
)
_SORTS = dict.fromkeys(_LABELS, "label") | dict.fromkeys(ANNOTATIONS, "annotation")


def misspelt(members: Iterable[Marks]) -> str:
    """A sentence or two for each such key. Empty if there is none."""
    unknown = {
        (key, sort)
        for marks in members
        for sort, keys in zip(("label", "annotation"), marks, strict=True)
        for key in keys
        if key.startswith(_PREFIX) and _SORTS.get(key) != sort
    }
    return " ".join(
        f"The {sort} {key} means nothing to Leafwise, and is ignored.{_guess(key)}"
        for key, sort in sorted(unknown)[:_MOST_NAMED]
    )


def _guess(key: str) -> str:
    close = get_close_matches(key.removeprefix(_PREFIX), [each.removeprefix(_PREFIX) for each in _SORTS], 1)
    return f" Did you mean the {_SORTS[_PREFIX + close[0]]} {_PREFIX}{close[0]}?" if close else ""
