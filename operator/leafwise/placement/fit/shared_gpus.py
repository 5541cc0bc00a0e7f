"""Whether pods ask for GPUs that are time-sliced, MPS-shared or cut into MIG instances.

Such a node offers each part as one nvidia.com/gpu, so it looks like the most compact place for a large gang.
"""

from leafwise.api.names import GKE_PARTITION_LABEL, GKE_SHARING_LABEL
from leafwise.placement.fit.gpus import MIG_INFIX, NVIDIA_GPU, SHARED_SUFFIX, SHARING_STRATEGIES
from leafwise.placement.fit.requirements import PodRequirements, Requirement, is_selected
from leafwise.placement.snapshot.cells import Cell
from leafwise.placement.snapshot.snapshot import Snapshot


def means_whole_gpus(snapshot: Snapshot, requirements: PodRequirements) -> bool:
    """Whether the pods ask for nvidia.com/gpu, and do not select shared ones.

    They select them by naming a label of sharing, or by leaving no node with whole GPUs to choose from, as
    with the label of a node pool, or in a cluster that has no others.
    """
    if not dict(requirements.requests).get(NVIDIA_GPU):
        return False
    terms = (*(requirements.affinity or ()), *(each.term for each in requirements.preferred))
    if any(map(_names_sharing, (*requirements.selector, *(each for term in terms for each in term.labels)))):
        return False
    question = (means_whole_gpus, requirements.selector, requirements.affinity)

    def has_one(cell: Cell) -> bool:
        nodes = (state.node for state in cell.nodes.values() if state.node.allocatable.get(NVIDIA_GPU))
        return cell.remember(question, lambda: any(is_selected(node, requirements) for node in nodes))

    return any(has_one(cell) for key, cell in snapshot.cells.items() if not key.gpu_sharing)


def _names_sharing(requirement: Requirement) -> bool:
    if requirement.operator == "Exists":
        return requirement.key in (GKE_SHARING_LABEL, GKE_PARTITION_LABEL)
    return requirement.operator == "In" and any(
        requirement.key == GKE_PARTITION_LABEL
        or (requirement.key.endswith("sharing-strategy") and value in SHARING_STRATEGIES)
        or (
            requirement.key == f"{NVIDIA_GPU}.product"
            and (value.endswith(SHARED_SUFFIX) or MIG_INFIX in value)
        )
        for value in requirement.values
    )
