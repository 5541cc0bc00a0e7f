"""The baseline scheduler: another scheduler's placement rule behind the same queue as Leafwise's.

The queue is oldest first, with backfill. Once its head has waited long enough it holds nodes, which only
preemptible jobs may use, and those are evicted as soon as that lets it start. Replicas come before every job
and may evict preemptible ones. No capacity is reserved for them, which is the best case for the jobs.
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
    """A scheduler to compare with: its placement rule, and any way it keeps inference and jobs apart."""

    rule: Rule
    anti_affinity: Literal["spread", "packed"] | None = None
    split: NodeSet | None = None
    """For a static split, the nodes that only inference uses. Only jobs use the others."""


@dataclass(eq=False, slots=True)
class _Placed:
    task: Task
    nodes: Sequence[int]
    where: NodeSet
    started: float


class Baseline:
    """The Scheduler that simulates a Peer."""

    def __init__(self, cluster: Cluster, peer: Peer, hold_after: float, seed: int) -> None:
        self._cluster, self._peer, self._hold_after = cluster, peer, hold_after
        self._chance = Random(f"ties {seed}")
        self._whole = cluster.gpus_per_node
        self._free = [self._whole] * cluster.size
        self._with_free: list[NodeSet] = [0] * self._whole + [cluster.everything]
        """The set of nodes for each number of free GPUs."""
        self._waiting = Waiting()
        self._placed: dict[Task, _Placed] = {}
        self._preemptible: dict[Task, _Placed] = {}
        self._terminating: dict[Task, _Placed] = {}
        self._bulk: NodeSet = 0
        self._replicas: list[int] = []
        self._serving: NodeSet = 0
        self._wanted = 0

    def submit(self, task: Task) -> None:
        self._waiting.add(task)

    def free(self, task: Task) -> None:
        placed = self._placed.pop(task)
        self._preemptible.pop(task, None)
        self._terminating.pop(task, None)
        self._bulk &= ~placed.where
        self._take(placed.nodes, -task.kind.gpus)

    def scale(self, replicas: int) -> Sequence[int]:
        """Sets the replica count. The newest replicas stop first, as in a ReplicaSet."""
        self._wanted = replicas
        self._replicas, stopped = self._replicas[:replicas], self._replicas[replicas:]
        self._serving &= ~node_set(stopped)
        self._take(stopped, -self._whole)
        return stopped

    def decide(self, now: float) -> Decision:
        decision = Decision()
        for_replicas = self._serve(decision) if len(self._replicas) < self._wanted else 0
        if self._waiting.by_kind:
            self._start_jobs(decision, now, for_replicas)
        return decision

    def _take(self, nodes: Sequence[int], gpus: int) -> None:
        for node in nodes:
            self._with_free[self._free[node]] ^= 1 << node
            self._free[node] -= gpus
            self._with_free[self._free[node]] ^= 1 << node

    def _available(self, gpus: int, gone: Sequence[_Placed] = ()) -> NodeSet:
        """The nodes that would have at least `gpus` GPUs free once the jobs in `gone` have ended."""
        available = sum(self._with_free[gpus:])
        freed: dict[int, int] = {}
        for each in gone:
            if each.task.kind.gpus >= gpus:
                available |= each.where
            else:
                node = each.nodes[0]
                freed[node] = freed.get(node, self._free[node]) + each.task.kind.gpus
                available |= each.where if freed[node] >= gpus else 0
        return available

    def _evict(self, decision: Decision, victims: Sequence[_Placed]) -> None:
        for victim in victims:
            self._terminating[victim.task] = self._preemptible.pop(victim.task)
            decision.evictions.append(victim.task)

    def _available_to_replicas(self, gone: Sequence[_Placed] = ()) -> NodeSet:
        available = self._available(self._whole, gone)
        if self._peer.split is not None:
            return available & self._peer.split
        if self._peer.anti_affinity:
            return available & ~self._cluster.around(
                self._bulk & ~sum([e.where for e in gone if e.task.kind.bulk])
            )
        return available

    def _replica_node(self, available: NodeSet, serving: NodeSet) -> int:
        if not self._peer.anti_affinity:
            return self._peer.rule(self._cluster, available, 1, self._chance)[0]
        pick = min if self._peer.anti_affinity == "spread" else max
        groups = [group for group in self._cluster.groups if group & available]
        group = pick(groups, key=lambda each: ((each & serving).bit_count(), (each & available).bit_count()))
        return next(members(group & available))

    def _serve(self, decision: Decision) -> NodeSet:
        """Starts replicas, and returns the nodes that are being cleared for the rest."""
        available = self._available_to_replicas()
        while available and len(self._replicas) < self._wanted:
            node = self._replica_node(available, self._serving)
            available ^= 1 << node
            self._serving |= 1 << node
            self._take([node], self._whole)
            self._replicas.append(node)
            decision.replicas.append(node)
        missing = self._wanted - len(self._replicas)
        if not missing or self._peer.split is not None:
            return 0
        terminating, preemptible = list(self._terminating.values()), list(self._preemptible.values())
        reachable = min(missing, self._available_to_replicas(terminating + preemptible).bit_count())
        if self._available_to_replicas(terminating).bit_count() < reachable:
            victims = self._victims(
                preemptible, lambda gone: self._available_to_replicas(gone).bit_count() >= reachable
            )
            self._evict(decision, victims)
        available, for_replicas = self._available_to_replicas(list(self._terminating.values())), 0
        for _ in range(reachable):
            for_replicas |= 1 << self._replica_node(available & ~for_replicas, self._serving | for_replicas)
        return for_replicas

    def _victims(
        self, candidates: list[_Placed], enough: Callable[[Sequence[_Placed]], bool]
    ) -> list[_Placed]:
        """The jobs to evict that lose the least progress, found by the search that the planner uses."""

        def cost(victims: Sequence[_Placed]) -> tuple[float, ...]:
            gpus = sum([each.task.kind.pods * each.task.kind.gpus for each in victims])
            return gpus, len(victims), -sum([each.started for each in victims])

        terminating = list(self._terminating.values())
        cheap_first = sorted(candidates, key=lambda each: cost([each]))
        orders = [cheap_first, cheap_first[::-1]]
        if self._peer.anti_affinity:
            rows = ([each for each in cheap_first if each.where & group] for group in self._cluster.groups)
            orders.append(list(dict.fromkeys(each for row in sorted(rows, key=cost) for each in row)))
        return cheapest_subset(orders, lambda victims: enough([*terminating, *victims]), cost) or []

    def _start_jobs(self, decision: Decision, now: float, for_replicas: NodeSet) -> None:
        cluster, peer = self._cluster, self._peer
        for_light = cluster.everything & ~(self._serving | for_replicas | (peer.split or 0))
        fenced = cluster.around(self._serving | for_replicas) if peer.anti_affinity else 0
        if peer.split:
            fenced = cluster.around(peer.split)
        nominated: NodeSet = 0
        held: NodeSet = 0
        has_first = False
        passed = dict.fromkeys(self._waiting.by_kind, 0)
        heads = [(tasks[0].number, tasks[0]) for tasks in self._waiting.by_kind.values()]
        heapq.heapify(heads)
        while heads:
            task = heapq.heappop(heads)[1]
            kind = task.kind
            ever = for_light & ~nominated & ~(fenced if kind.bulk else 0)
            allowed = ever if kind.preemptible else ever & ~held
            if (available := self._available(kind.gpus) & allowed).bit_count() >= kind.pods:
                self._start(decision, task, self._choose(available, kind), now)
            else:
                is_first = not has_first and ever.bit_count() >= kind.pods
                holds_from = task.waiting_since + self._hold_after
                backfilled = self._backfilled(task, holds_from) if is_first and holds_from <= now else []
                if nodes := self._nominate(decision, kind, allowed, backfilled):
                    nominated |= nodes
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
            e for e in self._preemptible.values() if e.started >= holds_from and e.task.number > first.number
        ]

    def _nominate(
        self, decision: Decision, kind: TaskKind, allowed: NodeSet, backfilled: list[_Placed]
    ) -> NodeSet:
        """The nodes that a job will have once evicted jobs are gone. It evicts more if that helps."""

        def enough(gone: Sequence[_Placed]) -> bool:
            return (self._available(kind.gpus, gone) & allowed).bit_count() >= kind.pods

        terminating = list(self._terminating.values())
        if not (terminating or backfilled) or not enough(terminating + backfilled):
            return 0
        if not enough(terminating):
            self._evict(decision, self._victims(backfilled, enough))
        available = self._available(kind.gpus, list(self._terminating.values())) & allowed
        return node_set(self._peer.rule(self._cluster, available, kind.pods, self._chance))

    def _hold(self, kind: TaskKind, allowed: NodeSet, backfilled: list[_Placed]) -> NodeSet:
        """The nodes to hold for the head of the queue: those with the fewest GPUs in use."""
        held = self._available(kind.gpus, [*self._terminating.values(), *backfilled]) & allowed
        for nodes in reversed(self._with_free[1 : kind.gpus]):
            for node in members(nodes & allowed & ~held):
                if held.bit_count() < kind.pods:
                    held |= 1 << node
        return held

    def _choose(self, available: NodeSet, kind: TaskKind) -> list[int]:
        """A job's nodes.

        A pod smaller than a node goes on the fullest that holds it, but under kube-scheduler on the emptiest.
        """
        step = -1 if self._peer.rule is kube_scheduler else 1
        best = next(nodes & available for nodes in self._with_free[kind.gpus :][::step] if nodes & available)
        return self._peer.rule(self._cluster, best, kind.pods, self._chance)

    def _start(self, decision: Decision, task: Task, nodes: list[int], now: float) -> None:
        placed = self._placed[task] = _Placed(task, nodes, node_set(nodes), now)
        if task.kind.preemptible:
            self._preemptible[task] = placed
        if task.kind.bulk:
            self._bulk |= placed.where
        self._take(nodes, task.kind.gpus)
        self._waiting.remove(task)
        decision.starts.append((task, nodes))
