"""Runs the traffic model on the gangs that have nodes: for their statuses, and for placement's tie-break."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from leafwise.api.network import Role, TrafficClass
from leafwise.api.traffic import Prediction, duration_text
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.placement.snapshot.wiring import EVERY_FABRIC, Wiring
from leafwise.traffic.contention import Contention
from leafwise.traffic.model import JobTraffic, NotCabledError, TrafficModel
from leafwise.traffic.nvlink import NO_DOMAINS
from leafwise.workload.demand import Sender, training_step


@dataclass(frozen=True, kw_only=True)
class Forecast:
    fabric: str
    stated: bool
    """False if the job's size or the fabric's rate is not known. Then only the shares mean anything."""
    traffic: JobTraffic
    collective_seconds: float
    """With the links shared as they are now."""
    uplink_shares: Mapping[str, float]
    """By leaf, the part of its uplinks' capacity that the job asks for, averaged over a step."""

    @property
    def step_seconds(self) -> float:
        return self.traffic.workload.compute_seconds + self.collective_seconds


class Predictions:
    def __init__(self, cluster_state: ClusterState) -> None:
        self._cluster_state = cluster_state
        self._wiring: Wiring | None = None
        self._domains = NO_DOMAINS
        self._senders: dict[str, Sender] = {}
        self._fabrics: dict[str, Contention] = {}
        self._routed_on: dict[str, Contention] = {}
        self._statuses: dict[str, Prediction] = {}
        self.uplink_load: Mapping[str, float] = {}
        """By leaf group, as a fraction of its uplinks' capacity."""
        self._worst_shares: dict[str, Mapping[str, float]] = {}
        self._worst_load: Mapping[str, float] | None = None

    def refresh(self, senders: Sequence[Sender]) -> set[str]:
        """Returns the work whose status has changed. Only gangs that came, went or moved are routed."""
        wanted = {sender.allocation.ref: sender for sender in senders}
        wiring, domains = self._cluster_state.wiring, self._cluster_state.nvlink_domains
        if self._wiring is not wiring or self._domains is not domains:
            self._wiring, self._domains = wiring, domains
            self._senders, self._fabrics, self._routed_on, self._worst_shares = {}, {}, {}, {}
        elif wanted == self._senders:
            self._senders = wanted  # The same objects come next time, and those compare at once.
            return set()
        for ref in [ref for ref in self._routed_on if wanted.get(ref) != self._senders[ref]]:
            self._routed_on.pop(ref).remove(ref)
            self._worst_shares.pop(ref, None)
        for ref, sender in wanted.items():
            if sender != self._senders.get(ref) and (routed := self._route(sender)):
                model, traffic = routed
                self._routed_on[ref] = self._fabrics.setdefault(model.graph.name, Contention(model))
                self._routed_on[ref].add(ref, traffic)
        self._senders, self._worst_load = wanted, None
        self.uplink_load = {
            group: load for fabric in self._fabrics.values() for group, load in fabric.uplink_load().items()
        }
        before = self._statuses
        self._statuses = {ref: self._status(ref) for ref in self._routed_on if self._is_stated(ref)}
        return {ref for ref in before | self._statuses if before.get(ref) != self._statuses.get(ref)}

    def status(self, ref: str) -> Prediction | None:
        return self._statuses.get(ref)

    def of(self, ref: str) -> Forecast | None:
        """None unless the gang has two or more nodes, all cabled to one fabric."""
        if (fabric := self._routed_on.get(ref)) is None:
            return None
        return Forecast(
            fabric=fabric.model.graph.name,
            stated=self._is_stated(ref),
            traffic=fabric.jobs[ref],
            collective_seconds=fabric.collective_seconds(ref),
            uplink_shares=fabric.uplink_shares(ref),
        )

    def worst_uplink_load(self) -> Mapping[str, float]:
        """`uplink_load` for Budgeted isolation, which must hold whether or not a gang really uses NVLink."""
        if not self._domains:
            return self.uplink_load
        if self._worst_load is None:
            for ref in self._routed_on.keys() - self._worst_shares.keys():
                fabric = self._routed_on[ref]
                self._worst_shares[ref] = self._at_worst(self._senders[ref], fabric.model, fabric.jobs[ref])
            self._worst_load = {}
            for fabric in self._fabrics.values():
                self._worst_load |= _by_group(fabric.model, (self._worst_shares[ref] for ref in fabric.jobs))
        return self._worst_load

    def load_if_placed(self, sender: Sender) -> Mapping[str, float]:
        """By leaf group, what this gang alone would add to `worst_uplink_load`."""
        if (routed := self._route(sender)) is None:
            return {}
        model, traffic = routed
        return _by_group(model, [self._at_worst(sender, model, traffic)])

    def _at_worst(self, sender: Sender, model: TrafficModel, traffic: JobTraffic) -> dict[str, float]:
        """By leaf. NVLink can also raise the load, since it shortens the step."""
        shares = model.uplink_shares(traffic)
        if traffic.islands:
            for leaf, share in model.uplink_shares(model.route(sender.nodes, traffic.workload)).items():
                shares[leaf] = max(share, shares.get(leaf, 0))
        return shares

    def _is_stated(self, ref: str) -> bool:
        has_size = self._senders[ref].traffic.bytes_per_step is not None
        return has_size and self._routed_on[ref].model.links.rate_is_known

    def _route(self, sender: Sender) -> tuple[TrafficModel, JobTraffic] | None:
        allocation, wiring = sender.allocation, self._cluster_state.wiring
        is_quiet = allocation.traffic_class is not TrafficClass.BULK and sender.traffic.bytes_per_step is None
        if is_quiet or len(set(sender.nodes)) < 2:
            return None
        name = wiring.site(sender.nodes[0]).reach(allocation.use).fabric
        if (graph := next((graph for graph in wiring.graphs if graph.name == name), None)) is None:
            return None
        fabric = self._fabrics.get(name)
        model = fabric.model if fabric and fabric.model.graph is graph else TrafficModel(graph)
        use = allocation.use if graph.role is Role.COMPUTE else EVERY_FABRIC
        step = training_step(sender.traffic, allocation.requirements.accelerators, use)
        is_linked = sender.may_use_nvlink and allocation.requirements.accelerators
        domains = self._cluster_state.nvlink_domains if is_linked else NO_DOMAINS
        try:
            return model, model.route(sender.nodes, step, domains)
        except NotCabledError:
            return None  # The Isolated condition names the node.

    def _status(self, ref: str) -> Prediction:
        fabric = self._routed_on[ref]
        seconds, best = fabric.collective_seconds(ref), fabric.jobs[ref].best_seconds
        return Prediction(
            collective_time=duration_text(seconds),
            best_collective_time=duration_text(best),
            slowdown_percent=max(0, round(100 * (seconds / best - 1))),
            step_time=duration_text(fabric.step_seconds(ref)),
        )


def _by_group(model: TrafficModel, jobs: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each group's load on its busiest leaf, from the jobs' shares by leaf."""
    leaves: dict[str, float] = defaultdict(float)
    for shares in jobs:
        for leaf, share in shares.items():
            leaves[leaf] += share
    groups: dict[str, float] = {}
    for leaf, load in leaves.items():
        for group in model.groups_of[leaf] if load else ():
            groups[group] = max(load, groups.get(group, 0))
    return groups
