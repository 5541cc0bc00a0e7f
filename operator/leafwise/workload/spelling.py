"""Keys under leafwise.dev/ that Leafwise does not read. They get a warning, as refusing the pod could stop a
service over a key that a later release adds."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches

from leafwise.api import names
from leafwise.placement.pending.reasons import listed
from leafwise.workload.annotations import Marks

_PREFIX = "leafwise.dev/"
_MOST_NAMED = 6
_NO_GANG = (
    "each replica of an InferenceJob is one pod. For a model that spans nodes, use a LeaderWorkerSet with "
    f"the label {names.CLASS_LABEL}: latency"
)
NOT_INDEPENDENT = (
    "the PlacementPolicy's narrowing.namespaceSelector does not select this namespace, so its pods are a gang"
)
_LABELS = (names.CLASS_LABEL, names.GANG_LABEL, names.TRAINING_JOB_LABEL, names.INFERENCE_JOB_LABEL)
FOR_GANGS_ONLY = (
    names.GANG_SIZE_ANNOTATION,
    names.REQUIRED_ANNOTATION,
    names.SEGMENT_ANNOTATION,
    names.SEGMENT_LEVEL_ANNOTATION,
    names.PREEMPTIBLE_ANNOTATION,
    names.MAX_RUNTIME_ANNOTATION,
    names.BYTES_ANNOTATION,
    names.COLLECTIVE_ANNOTATION,
    names.COMMUNICATORS_ANNOTATION,
    names.COMPUTE_ANNOTATION,
)
FOR_REPLICAS_ONLY = (names.RESERVED_ANNOTATION, names.AHEAD_ANNOTATION, names.MIN_GROUPS_ANNOTATION)
FOR_OTHER_KINDS = (
    *FOR_REPLICAS_ONLY,
    *FOR_GANGS_ONLY,
    names.ROLES_ANNOTATION,
    names.RAILS_ANNOTATION,
    names.SLO_LATENCY_ANNOTATION,
    names.SEPARATION_ANNOTATION,
)
ANNOTATIONS = (
    *FOR_OTHER_KINDS,
    names.COLOCATE_ANNOTATION,
    names.OVERRIDE_ANNOTATION,
    names.INDEPENDENT_ANNOTATION,
    names.ALIGN_ANNOTATION,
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


def ignored_keys(members: Collection[Marks], kind: str, *, own_kind: bool, is_gang: bool) -> str:
    """What `misspelt` says, and a sentence on any annotation that is right but does nothing on this kind."""
    stated = {key for _, annotations in members for key in annotations}
    serves = any(labels.get(names.CLASS_LABEL) == "latency" for labels, _ in members)
    sentences = [misspelt(members)]
    for unused, why in _unused(kind, own_kind=own_kind, is_gang=is_gang, serves=serves):
        keys = [key for key in unused if key in stated]
        sentences += [f"The annotation {listed(keys)} has no effect here: {why}."] if keys else []
    if kind == "InferenceJob" and any(names.GANG_LABEL in labels for labels, _ in members):
        sentences.append(f"The label {names.GANG_LABEL} has no effect here: {_NO_GANG}.")
    return " ".join(filter(None, sentences))


def _unused(kind: str, *, own_kind: bool, is_gang: bool, serves: bool) -> Iterator[tuple[Sequence[str], str]]:
    if own_kind:
        gangless = () if is_gang else FOR_GANGS_ONLY
        yield gangless, _NO_GANG
        yield (
            (names.INDEPENDENT_ANNOTATION,) if is_gang else (),
            "its workers are a gang. For a sweep, use a Job",
        )
        yield (
            [key for key in FOR_OTHER_KINDS if key not in gangless],
            "this kind has fields in its spec instead",
        )
    elif kind == "LeaderWorkerSet":
        yield () if serves else FOR_REPLICAS_ONLY, "only latency groups are the replicas of a service"
    elif is_gang:
        yield FOR_REPLICAS_ONLY, "its pods start together, as a gang"
    else:
        yield FOR_GANGS_ONLY, "its pods start one by one, and are no gang"
        if not serves:
            yield (
                (names.RESERVED_ANNOTATION, names.AHEAD_ANNOTATION),
                "only latency pods have capacity reserved",
            )
        elif kind != "Deployment":
            yield (
                (names.AHEAD_ANNOTATION,),
                "only a Deployment, a LeaderWorkerSet or an InferenceJob keeps a history",
            )


def _guess(key: str) -> str:
    close = get_close_matches(key.removeprefix(_PREFIX), [each.removeprefix(_PREFIX) for each in _SORTS], 1)
    return f" Did you mean the {_SORTS[_PREFIX + close[0]]} {_PREFIX}{close[0]}?" if close else ""
