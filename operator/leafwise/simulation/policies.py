"""The scheduling policies that can be simulated, by name, and the function that runs one."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from leafwise.api.fabric import Transport
from leafwise.api.partition import Partition
from leafwise.placement.inputs import Policy
from leafwise.simulation import rules
from leafwise.simulation.baseline import Baseline, Peer
from leafwise.simulation.cluster import Cluster, NodeSet
from leafwise.simulation.engine import Engine, Outcome
from leafwise.simulation.pace import Pace
from leafwise.simulation.planned import Planned
from leafwise.simulation.scheduler import Scheduler
from leafwise.simulation.team_scores import guarantees
from leafwise.simulation.workload import Workload

LEAFWISE, KUEUE, STATIC_SPLIT = "leafwise", "kueue", "static-split"
TIGHT_SPLIT = "static-split-tight"
_UNSERVED_BY_SPLIT = {STATIC_SPLIT: 0, TIGHT_SPLIT: 0.001}

_PEERS = {
    KUEUE: Peer(rules.kueue),
    "slurm": Peer(rules.slurm),
    "volcano": Peer(rules.volcano),
    "kube-scheduler": Peer(rules.kube_scheduler),
    "anti-affinity-spread": Peer(rules.kueue, anti_affinity="spread"),
    "anti-affinity-packed": Peer(rules.kueue, anti_affinity="packed"),
}
NAMES = (LEAFWISE, *_PEERS, *_UNSERVED_BY_SPLIT)


@dataclass(frozen=True, kw_only=True)
class Setting:
    """The cluster, placement policy and fabric overrides that a workload is replayed on."""

    cluster: Cluster
    policy: Policy = field(default_factory=Policy)
    partition: Partition = field(default_factory=Partition)
    reserve_ahead: float | None = None
    """The service's, in seconds. Like the partition, it applies to Leafwise alone."""
    transport: Transport | None = None
    oversubscription: float | None = None


def replay(
    name: str,
    setting: Setting,
    workload: Workload,
    seed: int,
    progress: Callable[[float], object] = lambda _: None,
) -> Outcome:
    """Simulates the workload under the policy called `name`, which is one of NAMES."""
    cluster = setting.cluster
    pace = Pace(cluster, setting.transport, setting.oversubscription)
    guaranteed = guarantees(cluster, setting.policy.teams)
    scheduler: Scheduler
    if name == LEAFWISE:
        planned = Planned(
            cluster,
            setting.policy,
            setting.partition,
            workload.reserved,
            pace.uplink_load,
            setting.reserve_ahead,
        )
        return Engine(cluster, workload, planned, pace, planned.sharing, guaranteed).run(progress)
    if name in _UNSERVED_BY_SPLIT:
        split = best_split(cluster, workload, _UNSERVED_BY_SPLIT[name])
        scheduler = Baseline(cluster, Peer(rules.kueue, split=split), setting.policy.hold_after, seed)
    else:
        scheduler = Baseline(cluster, _PEERS[name], setting.policy.hold_after, seed)
    return Engine(cluster, workload, scheduler, pace, guarantees=guaranteed).run(progress)


def rough_seconds(name: str, workload: Workload) -> float:
    """A guess of how long `replay` takes, good enough to start long runs first and to weigh progress."""
    return (len(workload.jobs) + len(workload.replicas)) / (1500 if name == LEAFWISE else 10_000)


def best_split(cluster: Cluster, workload: Workload, unserved: float) -> NodeSet:
    """The inference nodes of the best static split.

    It is the smallest set of whole leaf groups that leaves at most the share `unserved` of replica time
    unserved.

    What a split leaves unserved follows from the demand alone, so only the winner has to be simulated.
    """
    by_size: dict[int, NodeSet] = {0: 0}
    for group in cluster.groups:
        by_size = {size + group.bit_count(): nodes | group for size, nodes in by_size.items()} | by_size
    periods = Counter(workload.measured_replicas)
    allowed = unserved * sum(workload.measured_replicas)
    for size in sorted(by_size):
        if sum(max(wanted - size, 0) * times for wanted, times in periods.items()) <= allowed:
            return by_size[size]
    return cluster.everything
