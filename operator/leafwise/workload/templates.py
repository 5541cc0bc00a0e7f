"""What Leafwise adds to every pod template that it generates.

Changing it would roll every InferenceJob's pods at their next edit, and mix two kinds of worker in a job.
"""

from collections.abc import Mapping
from copy import deepcopy

from leafwise.api import names
from leafwise.api.base import Json


def gated_template(template: Json, labels: Mapping[str, str], annotations: Mapping[str, str]) -> Json:
    given = template.get("metadata") or {}
    own = {k: v for k, v in (given.get("annotations") or {}).items() if not k.startswith(names.STAMP_PREFIX)}
    metadata = {"labels": {**(given.get("labels") or {}), **labels}, "annotations": {**own, **annotations}}
    spec = deepcopy(template["spec"])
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
