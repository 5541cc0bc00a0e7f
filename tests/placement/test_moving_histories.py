"""Seeded histories under consolidation, with steered rollouts, and every plan and move audited."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import pytest

from leafwise.placement.consolidation import destinations, moves
from leafwise.placement.inputs import Gain, Leaving, Movable, Replica, Rollout
from leafwise.placement.result import Move
from leafwise.placement.snapshot.allocations import NOMINATED
from tests.placement.auditor import audit, audit_moves
from tests.placement.test_histories import History, PartitionedHistory, play
from tests.placement.world import World

START_SECONDS = 40


class UnderWay(NamedTuple):
    move: Move
    source: str
    ready_at: float


class MovingWorld(World):
    """A replica is named NODE/NUMBER. Its stand-in is no part of `Server.pods` until it is ready."""

    def __init__(self, graph, policy, explain):
        super().__init__(graph, policy, self._audit_all, explain)
        self.under_way: list[UnderWay] = []
        self.moved_at: dict[tuple[str, str], float] = {}
        self.made = Counter[Gain]()

    def allocations(self):
        return super().allocations() | {each: self._stand_in(each) for each in self.under_way}

    def next_change(self):
        return min([super().next_change(), *(each.ready_at for each in self.under_way)])

    def decide(self):
        for each in list(self.under_way):
            server = self.servers[each.move.ref]
            is_intact = each.source in server.pods and each.move.nodes[0] in self.up
            if not is_intact or server.outdated or len(server.pods) > server.spec.replicas:
                self._give_up(each)
            elif each.ready_at <= self.now:
                self.under_way.remove(each)
                self.remove_replica(server, server.pods.index(each.source))
                server.pods += each.move.nodes
                self.moved_at[each.move.ref, each.move.nodes[0]] = self.now
        return super().decide()

    @staticmethod
    def _audit_all(world, cycle):
        audit(world, cycle)
        audit_moves(world, cycle)

    def _stand_in(self, each):
        return self.servers[each.move.ref].spec.allocations(each.move.nodes)

    def _give_up(self, each):
        self.under_way.remove(each)
        self._terminate(self._stand_in(each))
        self.moved_at[each.move.ref, each.source] = self.now

    def _inputs(self):
        inputs = super()._inputs()
        services, movable, leaving, rollouts = [], [], [], {}
        for service in inputs.services:
            ref, server = service.ref, self.servers[service.ref]
            its = [each for each in self.under_way if each.move.ref == ref]
            service = replace(service, running=(*service.running, *(each.move.nodes[0] for each in its)))
            services.append(service)
            leaving += (
                Leaving(
                    each.move.replica, *service.allocations([each.source]), each.move.gain, each.move.for_ref
                )
                for each in its
            )
            staying = (Counter(server.pods) - Counter(each.source for each in its)).elements()
            replicas = (
                Replica(f"{pod.node}/{self.now}.{number}", pod, self.moved_at.get((ref, pod.node), -1e9))
                for number, pod in enumerate(service.allocations(list(staying)))
            )
            exiting = [pod for pod in self.terminating.values() if pod.ref == ref]
            if server.outdated:
                outdated = (*service.allocations(server.pods[: server.outdated]), *exiting)
                urgent = service.waiting if len(server.pods) < service.replicas else int(not exiting)
                rollouts[ref] = Rollout(outdated, service.replicas, urgent)
            elif not service.waiting:
                movable.append(Movable(service, tuple(replicas)))
        running = [replace(each, again=each.gang) for each in inputs.running]
        return replace(
            inputs, services=services, running=running, movable=movable, leaving=leaving, rollouts=rollouts
        )

    def _carry_out(self, plan):
        super()._carry_out(plan)
        for each in list(self.under_way):
            if (each.move.ref, each.move.replica) in plan.called_off:
                self._give_up(each)
        for move in plan.moves:
            self.made[move.gain] += 1
            if move.replica:
                self.under_way.append(
                    UnderWay(move, move.replica.partition("/")[0], self.now + START_SECONDS)
                )
            else:
                job = self.jobs[move.ref]
                self.stop(job)
                job.gang = replace(job.gang, nominated=move.nodes)


class Moving:
    def __init__(self, seed):
        super().__init__(seed)
        self.world = MovingWorld(self.world.graph, self.world.policy, self.world.explain)

    def edit_policy(self):
        super().edit_policy()
        pick = self.random.choice
        self.world.policy = replace(
            self.world.policy,
            moves_replicas=True,
            moves_jobs=pick([True, False]),
            move_cooldown=pick([0, 60]),
        )


class MovingHistory(Moving, History):
    pass


class MovingPartitionedHistory(Moving, PartitionedHistory):
    pass


@pytest.mark.parametrize("history", [MovingHistory, MovingPartitionedHistory])
@pytest.mark.parametrize(
    "seeds", [range(150), pytest.param(range(150, 600), marks=pytest.mark.soak)], ids=str
)
def test_no_move_breaks_a_promise_and_the_cluster_comes_to_rest(history, seeds):
    played = []
    play(seeds, lambda seed: played.append(history(seed)) or played[-1])
    assert sum((each.world.made for each in played), Counter()).keys() >= {
        Gain.STARTS_GANG,
        Gain.EMPTIES_LEAF,
    }


@pytest.mark.parametrize(
    ("owner", "name", "broken", "finding"),
    [
        (destinations, "_FREE", (NOMINATED,), "double booked|shares a leaf"),
        (moves, "on_closed_leaves", lambda _, movers: [movers[:1]], "moves in vain"),
    ],
    ids=["takes room that is in use", "moves for no gain"],
)
def test_the_auditor_catches_a_broken_move(monkeypatch, owner, name, broken, finding):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=finding):
        play(range(150), MovingHistory)
