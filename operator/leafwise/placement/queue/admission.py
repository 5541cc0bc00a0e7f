"""Gives one gang its nodes: at once, or as a nomination while pods are terminating there."""

from functools import partial

from leafwise.api.network import TrafficClass
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.pending.reasons import counted, why_not_yet
from leafwise.placement.preemption.preempt import displace, displaced_for
from leafwise.placement.queue.hold import Hold
from leafwise.placement.queue.quota import quota_shortfall
from leafwise.placement.snapshot.allocations import NOMINATED, STAYING, TERMINATING, Allocation, Kinds
from leafwise.placement.topology.budget import place_within_budget
from leafwise.placement.topology.gangs import Nodes, fits, place_gang
from leafwise.placement.topology.gpu_kinds import adds_a_kind
from leafwise.placement.topology.group_limit import groups_to_serve_on
from leafwise.placement.topology.preferences import preferences
from leafwise.placement.topology.rails import rails_on, with_every_rail
from leafwise.placement.topology.repair import place_as_before
from leafwise.placement.topology.sharing import least_sharing


class Admission:
    """Places gangs in one scheduling cycle, in whatever order the queue offers them."""

    def __init__(self, cycle: CycleState) -> None:
        self.cycle = cycle
        self.hold = Hold(cycle)

    def return_to_nodes(self, gang: Gang) -> bool:
        """Gives a gang its nominated nodes, or some nearby. False when it cannot have them."""
        cycle = self.cycle
        cycle.snapshot = cycle.snapshot.changed(removed=gang.allocations(gang.nominated, NOMINATED))
        if self.is_blocked(gang):
            return False
        node_filter = self.node_filter(gang, gang.nominated)
        soon = place_as_before(cycle.snapshot, gang, node_filter.once_gone(TERMINATING))
        at_once = place_as_before(cycle.snapshot, gang, node_filter)
        # A rank does not give up its node only because its own last pod is still terminating there.
        if at_once and (not soon or _moved(gang, at_once) <= _moved(gang, soon)):
            self.start(gang, at_once)
        elif self._return_by_displacing(gang, node_filter, has_other_way=bool(soon)):
            return True
        elif soon:
            self.nominate(gang, soon)
        return bool(at_once or soon)

    def _return_by_displacing(self, gang: Gang, node_filter: NodeFilter, *, has_other_way: bool) -> bool:
        """Gives a gang its nominated nodes, although pods that kube-scheduler will preempt are on them."""
        cycle = self.cycle
        victims = displaced_for(cycle, gang, node_filter) if gang.ready else []
        if victims and (not has_other_way or all(each.allocations[0].is_deleted for each in victims)):
            displace(cycle, gang, victims)
            self.start(gang, gang.nominated)
            return True
        if has_other_way or not displaced_for(cycle, gang, node_filter.once_gone(TERMINATING), STAYING):
            return False
        self.nominate(gang, gang.nominated)
        return True

    def start_elsewhere(self, gang: Gang) -> bool:
        """Places a gang that lost its nominated nodes, ahead of the queue. False when it must queue."""
        return not self.is_blocked(gang) and self.start_or_nominate(gang, self.node_filter(gang))

    def node_filter(self, gang: Gang, nominated: Nodes = ()) -> NodeFilter:
        """The filter for the gang's main pods, given the hold and the limit on serving leaf groups."""
        cycle = self.cycle
        node_filter = cycle.node_filter(gang, gang.main.requirements, self.hold.mask_for(gang))
        limit = cycle.max_serving_groups(gang)
        if limit is None or node_filter.only_groups is not None:
            return node_filter
        snapshot = cycle.snapshot
        best = nominated or place_gang(
            snapshot, gang, node_filter, preferences(snapshot, gang, cycle.near(gang))
        )
        groups = groups_to_serve_on(snapshot, gang, node_filter, best or (), limit, cycle.policy.may_share)
        return node_filter._replace(only_groups=groups)

    def is_blocked(self, gang: Gang) -> bool:
        """Whether a quota or a missing Fabric stops it, whatever nodes are free. It records the reason."""
        over_quota = gang.ready and gang.charges and quota_shortfall(gang.charges, self.cycle.quota_left)
        if over_quota:
            self.cycle.result.pending[gang.ref] = over_quota
            return True
        return self.cycle.lacks_fabric(gang)

    def start_or_nominate(self, gang: Gang, node_filter: NodeFilter) -> bool:
        """Starts the gang, or nominates nodes that terminating pods will free.

        False if it fits neither way.
        """
        nodes = self._place_or_share(gang, node_filter)
        if nodes:
            self.start(gang, nodes)
        elif self.cycle.snapshot.has(TERMINATING):
            nodes = self.place_after_termination(gang, node_filter)
            if nodes:
                self.nominate(gang, nodes)
        return bool(nodes)

    def start_ignoring(self, gang: Gang, node_filter: NodeFilter, reserved: list[Allocation]) -> bool:
        """Starts the gang as if these reservations were not there. False if it does not fit even so."""
        cycle, before = self.cycle, self.cycle.snapshot
        cycle.snapshot = before.changed(removed=reserved)
        nodes = self._place_or_share(gang, node_filter)
        if not nodes:
            cycle.snapshot = before
            return False
        self.start(gang, nodes)
        cycle.allocate(lambda: reserved)
        return True

    def place_after_termination(self, gang: Gang, node_filter: NodeFilter) -> Nodes | None:
        return self._place_or_share(gang, node_filter.once_gone(TERMINATING)._replace(shareable=0))

    def nominate(self, gang: Gang, nodes: Nodes) -> None:
        """Sets these nodes and its quota aside for a gang that cannot start yet."""
        cycle = self.cycle
        gang = self._settle_rails(gang, nodes, TERMINATING)
        cycle.result.nominations[gang.ref] = nodes
        self.hold.note_overtaking(gang)
        cycle.set_aside(gang, partial(gang.allocations, nodes, NOMINATED))
        if gang.ready or (gang.awaits_lookup and not quota_shortfall(gang.charges, self.cycle.quota_left)):
            self.cycle.quota_left.subtract(dict(gang.charges))
        if cycle.explain:
            pods = counted(gang.size, "pod")
            cycle.result.pending[gang.ref] = why_not_yet(cycle.snapshot, gang, nodes, pods)

    def start(self, gang: Gang, nodes: Nodes) -> None:
        """Starts the gang on these nodes, or nominates them if it is not ready."""
        if not gang.ready:
            self.nominate(gang, nodes)
            return
        gang = self._settle_rails(gang, nodes)
        self.cycle.result.starts[gang.ref] = nodes
        self.hold.note_overtaking(gang)
        self.cycle.allocate(partial(gang.allocations, nodes, ends_at=self.cycle.now + gang.longest_run))
        self.cycle.quota_left.subtract(dict(gang.charges))

    def _settle_rails(self, gang: Gang, nodes: Nodes, ignoring: Kinds = 0) -> Gang:
        if gang.every_rail is None:
            return gang
        gang = gang.granted(rails_on(self.cycle, gang, nodes, ignoring))
        self.cycle.result.footprints[gang.ref] = gang.use
        return gang

    def _place_or_share(self, gang: Gang, node_filter: NodeFilter) -> Nodes | None:
        whole = with_every_rail(self.cycle, gang, node_filter)
        nodes = self._place(gang.granted(whole.use), whole) if whole else None
        if not nodes or adds_a_kind(self.cycle.snapshot, gang, nodes):
            # One kind of GPU is worth more than the rails that it may have to give up for that.
            narrowed = self._place(gang, node_filter)
            if narrowed and not (nodes and adds_a_kind(self.cycle.snapshot, gang, narrowed)):
                nodes = narrowed
        if nodes or gang.traffic_class is TrafficClass.LIGHT:
            return nodes
        if not self.cycle.policy.may_share:
            return place_within_budget(self.cycle, gang, node_filter, partial(self._place, gang))
        sharing = least_sharing(self.cycle.snapshot, gang, node_filter)
        return self._place(gang, sharing) if sharing else None

    def _place(self, gang: Gang, node_filter: NodeFilter) -> Nodes | None:
        snapshot = self.cycle.snapshot
        if not fits(snapshot, gang, node_filter):
            return None
        preferred = preferences(snapshot, gang, self.cycle.near(gang))
        return place_gang(snapshot, gang, node_filter, preferred, self.cycle.inputs.uplink_load)


def _moved(gang: Gang, nodes: Nodes) -> int:
    return sum(old != new for old, new in zip(gang.nominated, nodes, strict=True))
