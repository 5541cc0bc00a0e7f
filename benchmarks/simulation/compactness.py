"""How many leaf groups the planner and each peer's rule give one gang, on the same free nodes."""

from collections.abc import Iterator
from random import Random

from leafwise.api.network import TrafficClass
from leafwise.placement.demands import Gang, PodSet
from leafwise.placement.fit.requirements import Node, PodRequirements
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.planner import plan
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.placement.snapshot.wiring import Wiring
from leafwise.simulation import rules
from leafwise.simulation.cluster import Cluster, members, node_set

_RULES = {
    "kueue": rules.kueue,
    "slurm": rules.slurm,
    "volcano": rules.volcano,
    "kube-scheduler": rules.kube_scheduler,
}
_WHOLE_NODE = PodRequirements((("gpu", 8),), 8)


def groups_taken(cluster: Cluster, trials: int, seed: int) -> Iterator[dict[str, int]]:
    """Each trial frees a random share of each group, and asks for a gang of 2 to 64 nodes that fits."""
    chance, wiring = Random(seed), Wiring([cluster.graph])
    while trials:
        most = chance.random()
        shares = [most * chance.random() ** 0.5 for _ in cluster.groups]
        free = node_set(
            node for node in range(cluster.size) if chance.random() < shares[cluster.group_of[node]]
        )
        if free.bit_count() < 2:
            continue
        trials -= 1
        size = chance.randint(2, min(free.bit_count(), 64))
        nodes = [
            Node(name=cluster.names[node], allocatable={"gpu": 8}, accelerators=8) for node in members(free)
        ]
        gang = Gang(ref="job", traffic_class=TrafficClass.BULK, pod_sets=(PodSet(size, _WHOLE_NODE),))
        decided = plan(ClusterState(wiring, nodes).snapshot(), SchedulingInput(gangs=[gang]), Policy(), 0)
        chosen = {"leafwise": [cluster.index[name] for name in decided.starts["job"]]}
        chosen |= {name: rule(cluster, free, size, chance) for name, rule in _RULES.items()}
        yield {name: len({cluster.group_of[node] for node in taken}) for name, taken in chosen.items()}
