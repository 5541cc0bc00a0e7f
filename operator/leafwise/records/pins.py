"""Pins: the part of a Placement that lets the webhook pin a gang's pods as they are created.

A pod that is created pinned needs no second write, and is bound while its controller still makes the others.
The pins hold all that the webhook needs, so a replica that does not lead can answer as well.
"""

import math
from collections.abc import Collection

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.partition import Partition
from leafwise.api.placement import GangState, Pins
from leafwise.placement.fit.requirements import PodRequirements, refusal
from leafwise.placement.snapshot.allocations import NON_PREEMPTIBLE, PREEMPTIBLE, Allocation
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.records.objects import digest, timestamp
from leafwise.records.patches import merged
from leafwise.records.pinning import ungate_patch, without_pin
from leafwise.records.placements import STARTING, Placement
from leafwise.records.pods import Pod
from leafwise.records.requirements import has_volumes, volume_claims
from leafwise.records.variables import Environments

FRESH_SECONDS = 1
"""How long a replica that does not lead may answer from one read of a Placement."""
SETTLE_SECONDS = 4
"""How long after its pins are withdrawn a pod may still be created pinned: `FRESH_SECONDS`, the webhook's
timeout of 2 s, and a second for the rest of the request."""


def pod_digest(spec: Json, requirements: PodRequirements, environments: Environments) -> str:
    """A digest of all in a pod that its placement depends on."""
    variables = [(sorted(variable.name for variable in each.given), repr(each[1:])) for each in environments]
    others = [spec.get(key) for key in ("priority", "schedulerName", "resourceClaims")]
    return digest([repr(requirements), variables, volume_claims(spec), has_volumes(spec), others])


def is_open(placement: Placement, now: float) -> bool:
    """Whether new pods may be pinned by this Placement."""
    spec = placement.spec
    is_starting = spec.state in STARTING and spec.deadline is not None and now < placement.deadline
    return bool(spec.pins) and (is_starting or spec.state is GangState.BOUND)


def pinned_ranks(all_pins: tuple[Pins, ...] | None) -> dict[int, str]:
    """The ranks that these pins cover, each with the digest that its pod must have."""
    return {
        rank: pins.digest
        for pins in all_pins or ()
        for span in pins.spans
        for rank in range(span.rank, span.rank + span.count)
    }


def find_pins(placement: Placement, pod_set: str, index: int) -> tuple[Pins, int] | None:
    """The pins that cover one pod, and its rank."""
    for pins in placement.spec.pins or ():
        for span in pins.spans:
            if span.pod_set == pod_set and 0 <= index - span.index < span.count:
                return pins, span.rank + index - span.index
    return None


def read_new_pod(raw: Json, accelerators: Collection[str]) -> Pod:
    """The record of a pod that is being admitted, and so has no identity yet."""
    missing = {"name": "", "uid": "", "resourceVersion": "0", "creationTimestamp": timestamp(0)}
    metadata = missing | {key: value for key, value in raw["metadata"].items() if value}
    return Pod.read({"metadata": metadata, "spec": raw["spec"]}, accelerators, 0)


def allocation_by(placement: Placement, pins: Pins, rank: int, pod: Pod, ref: str, now: float) -> Allocation:
    spec = placement.spec
    use = NetworkUse(pins.network.roles or (), pins.network.rails or (), bool(pins.narrowed), pins.lane)
    started = placement.since if spec.state is GangState.BOUND else now
    return Allocation(
        spec.nodes[rank],
        pod.requirements,
        ref,
        PREEMPTIBLE if pins.preemptible else NON_PREEMPTIBLE,
        pins.traffic_class,
        use,
        started + (pins.longest_run_seconds or math.inf),
    )


def as_pinned(
    raw: Json, pod: Pod, allocation: Allocation, state: ClusterState, partition: Partition
) -> Json | None:
    """A new pod as the ungating patch would leave it. None if its node is known to refuse it.

    Its `managedFields` name Leafwise as the writer of its node's stamp. No template can give a pod that
    entry, so the chart's stamp guard tells these stamps from forged ones by it.
    """
    node = state.nodes.get(allocation.node)
    if node is None or refusal(node, pod.requirements):
        return None
    patch = ungate_patch(pod, allocation, state, partition, in_gang=True)
    del patch["metadata"]["uid"], patch["metadata"]["resourceVersion"]
    entry = {
        "manager": names.PIN_MANAGER,
        "operation": "Update",
        "apiVersion": "v1",
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:metadata": {"f:annotations": {f"f:{names.NODE_STAMP}": {}}}},
    }
    patch["metadata"]["managedFields"] = [*(raw["metadata"].get("managedFields") or ()), entry]
    return merged(raw, patch)


def was_pinned(metadata: Json) -> bool:
    """Whether the webhook has pinned this pod earlier in the same admission."""
    managers = (each.get("manager") for each in metadata.get("managedFields") or ())
    return names.PIN_MANAGER in managers and names.NODE_STAMP in (metadata.get("annotations") or {})


def as_gated(raw: Json, state: ClusterState) -> Json:
    """Undoes `as_pinned`, for a pod that another webhook has changed since."""
    metadata, spec = raw["metadata"], raw["spec"]
    stamps = (key for key in metadata["annotations"] if key.startswith(names.STAMP_PREFIX))
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    patch = {
        "metadata": {
            "annotations": dict.fromkeys(stamps),
            "labels": {names.LEAF_GROUP_LABEL: None},
            "managedFields": [
                each for each in metadata["managedFields"] if each["manager"] != names.PIN_MANAGER
            ],
        },
        "spec": {
            "affinity": {
                "nodeAffinity": without_pin(affinity, metadata["annotations"][names.NODE_STAMP], state)
            },
            "schedulingGates": [*(spec.get("schedulingGates") or ()), {"name": names.GATE}],
        },
    }
    return merged(raw, patch)
