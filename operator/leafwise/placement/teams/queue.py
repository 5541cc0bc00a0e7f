"""The queue of a cluster that has teams.

Work that fits its team's guarantee comes first. Then the team that has borrowed least for its weight, now and
recently, has its turn. Within a team the order is the usual one, by priority and age.
"""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence

from leafwise.api.network import TrafficClass
from leafwise.api.reasons import Reason
from leafwise.placement.demands import Gang, Running, Service
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.fit.requirements import Requests
from leafwise.placement.pending.reasons import hinted
from leafwise.placement.preemption.priority import may_preempt
from leafwise.placement.queue.admission import Admission
from leafwise.placement.queue.queue import Queue
from leafwise.placement.result import PendingReason
from leafwise.placement.snapshot.allocations import HELD, PASSING
from leafwise.placement.teams import wording
from leafwise.placement.teams.at_limit import preempt_at_limit
from leafwise.placement.teams.model import Teams, beyond_limit, is_within
from leafwise.placement.teams.reclaim import reclaim_for_gang
from leafwise.placement.teams.shares import ENDLESS, Shares, shares_in
from leafwise.placement.topology.gangs import fits

_PAST_COUNTS = 10
"""How much more recent borrowing counts than that of the moment. Each start overshoots its team's share by up
to a gang, so with less a team of large gangs gets more than its weight over time."""

Line = deque[Gang | Service]


class TeamQueue(Queue):
    def __init__(self, admission: Admission, teams: Teams) -> None:
        super().__init__(admission)
        self._teams = teams
        self._borrowers: dict[str, Line] = defaultdict(deque)
        self._claimed: dict[str, Counter[str]] = defaultdict(Counter)
        """By team, the part of its guarantee that its waiting gangs have first call on."""
        self._limit_kept_for: dict[str, str] = {}
        """By team, the overdue gang that gets what its limit has left, or smaller ones would starve it."""
        self._hinted: dict[tuple[str, str], PendingReason] = {}

    def take(self, demands: Sequence[Gang | Service]) -> None:
        lines: dict[str, Line] = defaultdict(deque)
        for demand in demands:
            team = self._teams.name_of(demand.ref)
            if demand.traffic_class is not TrafficClass.LATENCY:
                lines[team].append(demand)
            elif self._fits_guarantee(team, demand):
                self._offer_guaranteed(team, demand)
            else:
                self._offer(team, demand)
        self._take_turns(lines, self._guarantee_taken, self._serve_guarantee)
        self._take_turns(self._borrowers, self._borrowing, self._serve_borrowers)

    @property
    def _shares(self) -> Shares:
        return shares_in(self._cycle.snapshot, self._teams)

    def _take_turns(
        self, lines: dict[str, Line], rank: Callable[[str], float], serve: Callable[[str, Line], None]
    ) -> None:
        """A team's turn lasts until it gets nodes, since nothing else changes its rank."""
        turns = [(rank(team), line[0].created, team) for team, line in lines.items() if line]
        heapq.heapify(turns)
        while turns:
            team = heapq.heappop(turns)[2]
            serve(team, lines[team])
            if lines[team]:
                heapq.heappush(turns, (rank(team), lines[team][0].created, team))

    def _guarantee_taken(self, team: str) -> float:
        return self._shares.used(team).total() / max(self._shares.guaranteed(team).total(), 1)

    def _borrowing(self, team: str) -> float:
        return borrowing_rank(self._shares, team, self._cycle.inputs.recently_borrowed.get(team, 0))

    def _serve_guarantee(self, team: str, line: Line) -> None:
        left = self._guarantee_left(team)
        while line and left:
            demand = line.popleft()
            if is_within(self._asked(demand), left):
                if self._offer_guaranteed(team, demand):
                    return
                left = self._guarantee_left(team)
                continue
            self._borrowers[team].append(demand)
            if isinstance(demand, Gang) and self._would_be_starved(team, demand):
                break
        self._borrowers[team] += line
        line.clear()

    def _serve_borrowers(self, team: str, line: Line) -> None:
        while line and not self._offer(team, line.popleft()):
            pass

    def _guarantee_left(self, team: str) -> Counter[str]:
        return self._shares.guarantee_left(team) - self._claimed[team]

    def _fits_guarantee(self, team: str, demand: Gang | Service) -> bool:
        return is_within(self._asked(demand), self._guarantee_left(team))

    def _offer_guaranteed(self, team: str, demand: Gang | Service) -> bool:
        asked = self._asked(demand)
        if asked:
            self._cycle.within_guarantee.add(demand.ref)
        has_nodes = self._offer(team, demand)
        if self._waiting and self._waiting[-1].ref == demand.ref:
            self._claimed[team].update(dict(asked))
        return has_nodes

    def _offer(self, team: str, demand: Gang | Service) -> bool:
        """Considers a workload if its team's limit allows, and returns whether it got nodes."""
        has_limit = self._teams.by_name[team].limit
        if not (has_limit and isinstance(demand, Gang) and self._is_stopped_by_limit(team, demand)):
            self.consider(demand)
        return demand.ref in self._cycle.result.starts or demand.ref in self._cycle.result.nominations

    def _asked(self, demand: Gang | Service) -> Requests:
        """For a service, it is what one replica asks for."""
        return self._teams.asked_by(demand.pod_sets)

    def _is_stopped_by_limit(self, team: str, gang: Gang) -> bool:
        cycle, asked, limit = self._cycle, self._asked(gang), self._teams.by_name[team].limit
        resource = beyond_limit(asked, self._shares.limit_left(team))
        if resource and self._preempt_at_limit(gang):
            return True
        if resource:
            pending = wording.over_limit(team, resource, dict(asked)[resource], limit[resource])
            if team not in self._limit_kept_for and self._awaits_own_jobs(team, gang):
                self._limit_kept_for[team] = gang.ref
        elif team in self._limit_kept_for and any(each in limit for each, _ in asked):
            pending = wording.limit_kept(team, self._limit_kept_for[team])
        else:
            return False
        if cycle.explain:
            cycle.result.pending[gang.ref] = pending
        return True

    def _preempt_at_limit(self, gang: Gang) -> bool:
        cycle, admission = self._cycle, self._admission
        if self._has_preempted or not may_preempt(cycle, gang) or admission.is_blocked(gang):
            return False
        node_filter = admission.node_filter(gang)
        nodes = preempt_at_limit(cycle, self._teams, gang, node_filter, admission.place_after_termination)
        if nodes:
            self._has_preempted = True
            self._most_capacity.clear()
            admission.nominate(gang, nodes)
        return bool(nodes)

    def _would_be_starved(self, team: str, gang: Gang) -> bool:
        """Whether its team's later work must stop going first: that would keep filling a guarantee or a limit
        that this gang needs more of."""
        asked, shares = self._asked(gang), self._shares
        needs_guarantee = is_within(asked, shares.guarantee_left(team, ENDLESS))
        needs_limit = beyond_limit(asked, shares.limit_left(team))
        return bool(needs_guarantee or needs_limit) and self._awaits_own_jobs(team, gang)

    def _awaits_own_jobs(self, team: str, gang: Gang) -> bool:
        """Whether it has waited long enough for a hold, and could start once jobs have ended."""
        cycle, overdue_at = self._cycle, gang.waiting_since + self._cycle.policy.hold_after
        if beyond_limit(self._asked(gang), self._shares.limit_left(team, ENDLESS)):
            return False
        if cycle.now < overdue_at:
            cycle.result.wake_at = min(cycle.result.wake_at, overdue_at)
            return False
        eventual = self._admission.node_filter(gang).once_gone(PASSING | HELD)
        return not self._admission.is_blocked(gang) and fits(
            cycle.once_started(cycle.snapshot), gang, eventual
        )

    def _may_hold(self, gang: Gang) -> bool:
        """A borrower holds nothing while it needs accelerators that other teams would be given ahead of it.
        It would leave the rest idle for as long as they have work."""
        if gang.ref in self._cycle.within_guarantee:
            return True
        shares, own = self._shares, self._teams.by_name[self._teams.name_of(gang.ref)]
        left = shares.capacity - shares.used(own.name, ENDLESS)
        floor = shares.borrowed(own.name, ENDLESS)
        for team in self._teams.by_name.values():
            if team is not own:
                due = Counter({name: amount * team.weight // own.weight for name, amount in floor.items()})
                left -= shares.used(team.name) & (shares.guaranteed(team.name) + due)
        return is_within(self._asked(gang), left)

    def _can_only_backfill(self, gang: Gang) -> bool:
        return gang.ref not in self._cycle.within_guarantee and super()._can_only_backfill(gang)

    def _preempt(self, gang: Gang, node_filter: NodeFilter, backfilled: list[Running]) -> bool:
        return self._reclaim(gang, node_filter) or super()._preempt(gang, node_filter, backfilled)

    def _reclaim(self, gang: Gang, node_filter: NodeFilter) -> bool:
        """Unlike preemption it is not limited to one gang in a cycle, or borrowers behind the second would be
        given the free nodes that it needs."""
        if gang.ref not in self._cycle.within_guarantee:
            return False
        nodes = reclaim_for_gang(self._cycle, gang, node_filter, self._admission.place_after_termination)
        if nodes:
            self._most_capacity.clear()
            self._admission.nominate(gang, nodes)
        return bool(nodes)

    def _explained(self, gang: Gang, pending: PendingReason, *, is_queued: bool) -> PendingReason:
        team = self._teams.name_of(gang.ref)
        if not self._asked(gang) or pending.reason is Reason.NEVER_FITS:
            return pending
        if gang.ref in self._cycle.within_guarantee:
            return hinted(pending, wording.not_reclaimed(self._cycle, team, gang))
        if not is_queued:
            return pending
        if self._head is None:
            return hinted(pending, wording.holds_nothing(team))
        # A long queue has few different messages.
        key = (pending.message, team)
        if key not in self._hinted:
            self._hinted[key] = hinted(pending, wording.borrows(team))
        return self._hinted[key]

    def _in_starting_order(self) -> list[Gang]:
        """Each start sends its team back, so the teams' lines are interleaved as if all were to start."""
        guaranteed = [each for each in self._waiting if each.ref in self._cycle.within_guarantee]
        ranks: dict[str, float] = {}
        places = []
        for index, gang in enumerate(self._waiting):
            if gang is not self._head and gang.ref not in self._cycle.within_guarantee:
                team = self._teams.by_name[self._teams.name_of(gang.ref)]
                if team.name not in ranks:
                    ranks[team.name] = self._borrowing(team.name)
                places.append((ranks[team.name], index, gang))
                ranks[team.name] += sum(amount for _, amount in self._asked(gang)) / team.weight
        head = [self._head] if self._head and self._head.ref not in self._cycle.within_guarantee else []
        return [*guaranteed, *head, *(gang for _, _, gang in sorted(places))]


def borrowing_rank(shares: Shares, team: str, recently_borrowed: float) -> float:
    """The team with the lowest rank borrows next."""
    borrowed = shares.borrowed(team).total() + _PAST_COUNTS * recently_borrowed
    return borrowed / shares.teams.by_name[team].weight
