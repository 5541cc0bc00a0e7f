"""Pod templates: what they say to Leafwise, and what Leafwise adds to those that it generates.

Changing what is added would roll every InferenceJob's pods at their next edit, and mix two kinds of worker in
a job.
"""

from collections.abc import Mapping
from copy import copy

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.records.bounds import duration_or_forever

DEFAULT_GRACE_SECONDS = 30


def gated_template(template: Json, labels: Mapping[str, str], annotations: Mapping[str, str]) -> Json:
    """It shares with the original whatever lies below the fields of the pod's spec."""
    given = template.get("metadata") or {}
    own = {k: v for k, v in (given.get("annotations") or {}).items() if not k.startswith(names.STAMP_PREFIX)}
    metadata = {"labels": {**(given.get("labels") or {}), **labels}, "annotations": {**own, **annotations}}
    spec = copy(template["spec"])
    gates = spec.get("schedulingGates") or []
    if isinstance(gates, list) and {"name": names.GATE} not in gates:
        spec["schedulingGates"] = [*gates, {"name": names.GATE}]
    return {"metadata": metadata, "spec": spec}


def without_gate(template: Json) -> Json:
    spec = dict(template["spec"])
    gates = spec.pop("schedulingGates", [])
    if (
        others := [gate for gate in gates if gate != {"name": names.GATE}]
        if isinstance(gates, list)
        else gates
    ):
        spec["schedulingGates"] = others
    return {**template, "spec": spec}


def asks_for_placement(template: Json) -> bool:
    """Whether the pods of this template have our label or our gate."""
    return names.CLASS_LABEL in marks_of(template)[0] or has_gate(template)


def has_gate(holder: Json) -> bool:
    """Whether a pod or a template has our gate."""
    return {"name": names.GATE} in ((holder.get("spec") or {}).get("schedulingGates") or ())


def marks_of(holder: Json) -> tuple[dict[str, str], dict[str, str]]:
    """The labels and annotations of a template, or of any object."""
    metadata = holder.get("metadata") or {}
    return metadata.get("labels") or {}, metadata.get("annotations") or {}


def grace_seconds(template: Json) -> float:
    grace = (template.get("spec") or {}).get("terminationGracePeriodSeconds")
    return duration_or_forever(grace) if isinstance(grace, int) else DEFAULT_GRACE_SECONDS
