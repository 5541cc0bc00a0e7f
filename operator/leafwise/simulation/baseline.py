"""A peer's placement rule behind the same line as Leafwise's.

Oldest first, with backfill. Once the first in line has waited long enough it holds nodes, which only
preemptible jobs may use, and those are evicted as soon as that lets it start. Replicas come before every job
and may evict preemptible ones. No room is kept idle for them, which is the best case for the jobs.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal

from leafwise.placement.subsets import cheapest_subset
from leafwise.simulation.cluster import Cluster, NodeSet, members, node_set
from leafwise.simulation.rules import Rule, kube_scheduler
from leafwise.simulation.scheduler import Decision, Task, TaskKind, Waiting


@dataclass(frozen=True)
class Peer:
    rule: Rule
    anti_affinity: Literal["spread", "packed"] | None = None
    split: NodeSet | None = None
    """The nodes that are for serving alone, while the others are for jobs alone."""


@dataclass(eq=False, slots=True)
class _Placed:
    task: Task
    nodes: Sequence[int]
    where: NodeSet
    started: float


class Baseline:
    def __init__(self, cluster: Cluster, peer: Peer, hold_after: float, seed: int) -> None:
        self._cluster, self._peer, self._hold_after = cluster, peer, hold_after
        self._chance = Random(f"ties {seed}")
        self._whole = cluster.gpus_per_node
        self._free = [self._whole] * cluster.size
        self._with_free: list[NodeSet] = [0] * self._whole + [cluster.everything]
        """By the number of free GPUs."""
        self._waiting = Waiting()
        self._placed: dict[Task, _Placed] = {}
        self._borrowers: dict[Task, _Placed] = {}
        self._leaving: dict[Task, _Placed] = {}
        self._bulk: NodeSet = 0
        self._replicas: list[int] = []
        self._serving: NodeSet = 0
        self._wanted = 0

    def submit(self, task: Task) -> None:
        self._waiting.add(task)

    def release(self, task: Task) -> None:
        placed = self._placed.pop(task)
        self._borrowers.pop(task, None)
        self._leaving.pop(task, None)
        self._bulk &= ~placed.where
        self._take(placed.nodes, -task.kind.gpus)

    def scale(self, replicas: int) -> Sequence[int]:
        """A ReplicaSet deletes its newest pods first."""
        self._wanted = replicas
        self._replicas, stopped = self._replicas[:replicas], self._replicas[replicas:]
        self._serving &= ~node_set(stopped)
        self._take(stopped, -self._whole)
        return stopped

    def decide(self, now: float) -> Decision:
        decision = Decision()
        promised = self._serve(decision) if len(self._replicas) < self._wanted else 0
        if self._waiting.by_kind:
            self._start_jobs(decision, now, promised)
        return decision

    def _take(self, nodes: Sequence[int], gpus: int) -> None:
        for node in nodes:
            self._with_free[self._free[node]] ^= 1 << node
            self._free[node] -= gpus
            self._with_free[self._free[node]] ^= 1 << node

    def _room(self, gpus: int, gone: Sequence[_Placed] = ()) -> NodeSet:
        """The nodes that would have so many GPUs free, once these have gone."""
        room = sum(self._with_free[gpus:])
        freed: dict[int, int] = {}
        for each in gone:
            if each.task.kind.gpus >= gpus:
                room |= each.where
            else:
                node = each.nodes[0]
                freed[node] = freed.get(node, self._free[node]) + each.task.kind.gpus
                room |= each.where if freed[node] >= gpus else 0
        return room

    def _evict(self, decision: Decision, victims: Sequence[_Placed]) -> None:
        for victim in victims:
            self._leaving[victim.task] = self._borrowers.pop(victim.task)
            decision.evictions.append(victim.task)

    def _replica_room(self, gone: Sequence[_Placed] = ()) -> NodeSet:
        room = self._room(self._whole, gone)
        if self._peer.split is not None:
            return room & self._peer.split
        if self._peer.anti_affinity:
            return room & ~self._cluster.around(
                self._bulk & ~sum([e.where for e in gone if e.task.kind.bulk])
            )
        return room

    def _replica_node(self, room: NodeSet, serving: NodeSet) -> int:
        if not self._peer.anti_affinity:
            return self._peer.rule(self._cluster, room, 1, self._chance)[0]
        pick = min if self._peer.anti_affinity == "spread" else max
        groups = [group for group in self._cluster.groups if group & room]
        group = pick(groups, key=lambda each: ((each & serving).bit_count(), (each & room).bit_count()))
        return next(members(group & room))

    def _serve(self, decision: Decision) -> NodeSet:
        """Starts replicas, and returns the nodes that are being cleared for the rest."""
        room = self._replica_room()
        while room and len(self._replicas) < self._wanted:
            node = self._replica_node(room, self._serving)
            room ^= 1 << node
            self._serving |= 1 << node
            self._take([node], self._whole)
            self._replicas.append(node)
            decision.replicas.append(node)
        missing = self._wanted - len(self._replicas)
        if not missing or self._peer.split is not None:
            return 0
        leaving, borrowers = list(self._leaving.values()), list(self._borrowers.values())
        reachable = min(missing, self._replica_room(leaving + borrowers).bit_count())
        if self._replica_room(leaving).bit_count() < reachable:
            victims = self._victims(borrowers, lambda gone: self._replica_room(gone).bit_count() >= reachable)
            self._evict(decision, victims)
        room, promised = self._replica_room(list(self._leaving.values())), 0
        for _ in range(reachable):
            promised |= 1 << self._replica_node(room & ~promised, self._serving | promised)
        return promised

    def _victims(
        self, candidates: list[_Placed], enough: Callable[[Sequence[_Placed]], bool]
    ) -> list[_Placed]:
        """Those that lose the least work, found by the search that the planner uses."""

        def cost(victims: Sequence[_Placed]) -> tuple[float, ...]:
            gpus = sum([each.task.kind.pods * each.task.kind.gpus for each in victims])
            return gpus, len(victims), -sum([each.started for each in victims])

        leaving = list(self._leaving.values())
        cheap_first = sorted(candidates, key=lambda each: cost([each]))
        orders = [cheap_first, cheap_first[::-1]]
        if self._peer.anti_affinity:
            rows = ([each for each in cheap_first if each.where & group] for group in self._cluster.groups)
            orders.append(list(dict.fromkeys(each for row in sorted(rows, key=cost) for each in row)))
        return cheapest_subset(orders, lambda victims: enough([*leaving, *victims]), cost) or []

    def _start_jobs(self, decision: Decision, now: float, promised: NodeSet) -> None:
        cluster, peer = self._cluster, self._peer
        for_light = cluster.everything & ~(self._serving | promised | (peer.split or 0))
        fenced = cluster.around(self._serving | promised) if peer.anti_affinity else 0
        if peer.split:
            fenced = cluster.around(peer.split)
        kept: NodeSet = 0
        held: NodeSet = 0
        has_first = False
        passed = dict.fromkeys(self._waiting.by_kind, 0)
        heads = [(tasks[0].number, tasks[0]) for tasks in self._waiting.by_kind.values()]
        heapq.heapify(heads)
        while heads:
            task = heapq.heappop(heads)[1]
            kind = task.kind
            ever = for_light & ~kept & ~(fenced if kind.bulk else 0)
            allowed = ever if kind.preemptible else ever & ~held
            if (room := self._room(kind.gpus) & allowed).bit_count() >= kind.pods:
                self._start(decision, task, self._choose(room, kind), now)
            else:
                is_first = not has_first and ever.bit_count() >= kind.pods
                holds_from = task.waiting_since + self._hold_after
                backfilled = self._backfilled(task, holds_from) if is_first and holds_from <= now else []
                if nodes := self._once_left(decision, kind, allowed, backfilled):
                    kept |= nodes
                    passed[kind] += 1
                else:
                    has_first |= is_first
                    if is_first and holds_from <= now:
                        held = self._hold(kind, ever, backfilled)
                    elif is_first:
                        decision.wake_at = holds_from
                    continue
            for following in self._waiting.by_kind.get(kind, [])[passed[kind] : passed[kind] + 1]:
                heapq.heappush(heads, (following.number, following))

    def _backfilled(self, first: Task, holds_from: float) -> list[_Placed]:
        return [
            e for e in self._borrowers.values() if e.started >= holds_from and e.task.number > first.number
        ]

    def _once_left(
        self, decision: Decision, kind: TaskKind, allowed: NodeSet, backfilled: list[_Placed]
    ) -> NodeSet:
        """The nodes that it will have once evicted jobs have left, evicting more if that helps."""

        def enough(gone: Sequence[_Placed]) -> bool:
            return (self._room(kind.gpus, gone) & allowed).bit_count() >= kind.pods

        leaving = list(self._leaving.values())
        if not (leaving or backfilled) or not enough(leaving + backfilled):
            return 0
        if not enough(leaving):
            self._evict(decision, self._victims(backfilled, enough))
        room = self._room(kind.gpus, list(self._leaving.values())) & allowed
        return node_set(self._peer.rule(self._cluster, room, kind.pods, self._chance))

    def _hold(self, kind: TaskKind, allowed: NodeSet, backfilled: list[_Placed]) -> NodeSet:
        """The nodes with the least in the way."""
        held = self._room(kind.gpus, [*self._leaving.values(), *backfilled]) & allowed
        for nodes in reversed(self._with_free[1 : kind.gpus]):
            for node in members(nodes & allowed & ~held):
                if held.bit_count() < kind.pods:
                    held |= 1 << node
        return held

    def _choose(self, room: NodeSet, kind: TaskKind) -> list[int]:
        """Part of a node goes on the fullest that holds it, but for kube-scheduler on the emptiest."""
        step = -1 if self._peer.rule is kube_scheduler else 1
        best = next(nodes & room for nodes in self._with_free[kind.gpus :][::step] if nodes & room)
        return self._peer.rule(self._cluster, best, kind.pods, self._chance)

    def _start(self, decision: Decision, task: Task, nodes: list[int], now: float) -> None:
        placed = self._placed[task] = _Placed(task, nodes, node_set(nodes), now)
        if task.kind.preemptible:
            self._borrowers[task] = placed
        if task.kind.bulk:
            self._bulk |= placed.where
        self._take(nodes, task.kind.gpus)
        self._waiting.remove(task)
        decision.starts.append((task, nodes))
