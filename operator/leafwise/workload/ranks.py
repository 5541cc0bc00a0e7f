"""A gang's ranks, each with its pod if it has one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from leafwise.records.pods import Pod
from leafwise.workload.model import PodSet, Roster
from leafwise.workload.templates import asks_for_placement


class Rank(NamedTuple):
    number: int
    pod_set: PodSet
    pod: Pod | None
    """Neither ended nor terminating."""
    needed: bool
    """It has a pod, or its owner is going to make one."""
    later: bool
    """Its pod is made only once earlier ones run, so waiting for it would deadlock."""
    recorded: str
    """Its node in the Placement, if it has one."""
    place: int = 0
    """Its index in its pod set."""
    optional: bool = False
    """The gang starts without it."""

    @property
    def replica(self) -> int:
        return self.place // self.pod_set.hosts

    @property
    def node(self) -> str:
        """Where its pod is, or has been pinned to."""
        return self.pod.destination if self.pod else ""

    @property
    def filled(self) -> bool:
        """It has a pod, and no other controller gates that."""
        return self.pod is not None and (self.pod.gated is None or self.pod.awaits_us)


def assign_ranks(roster: Roster, pods: Sequence[Pod], recorded: Sequence[str]) -> list[Rank]:
    """`recorded` is the node of each rank so far. A pod set that does not ask for placement has no ranks."""
    members: dict[str, list[tuple[int | None, Pod]]] = defaultdict(list)
    for pod in sorted(pods, key=lambda pod: (not pod.destination, pod.created, len(pod.name), pod.name)):
        name, index = roster.position(pod)
        members[name].append((index, pod))
    ranks: list[Rank] = []
    for pod_set in roster.pod_sets:
        if members[pod_set.name] or pod_set.template is None or asks_for_placement(pod_set.template):
            first = len(ranks)
            nodes = list(recorded[first : first + pod_set.count])
            nodes += [""] * (pod_set.count - len(nodes))
            ranks += _ranks_of(pod_set, first, members[pod_set.name], nodes)
    return _realigned(_with_minimum(ranks), recorded) if roster.is_elastic else ranks


def _with_minimum(ranks: list[Rank]) -> list[Rank]:
    """Marks the ranks past each set's minimum. If that leaves none to start with, the first replica does."""

    def is_extra(rank: Rank) -> bool:
        return rank.pod_set.min_count is not None and rank.place >= rank.pod_set.min_count

    first = None
    if all(is_extra(rank) for rank in ranks if rank.needed):
        first = next(((rank.pod_set.name, rank.replica) for rank in ranks if rank.pod), None)
    return [
        rank._replace(optional=is_extra(rank) and (rank.pod_set.name, rank.replica) != first)
        for rank in ranks
    ]


def _realigned(ranks: list[Rank], recorded: Sequence[str]) -> list[Rank]:
    """When one pod set grows or shrinks, the ranks of the next shift against the record. So a rank without a
    node keeps only a recorded one that no other pod accounts for."""
    vacant = Counter(filter(None, recorded)) - Counter(rank.node for rank in ranks)
    nodes = {}
    for rank in ranks:
        if rank.needed and not rank.node and vacant[rank.recorded]:
            vacant[rank.recorded] -= 1
            nodes[rank.number] = rank.recorded
    if any(rank.node and rank.recorded and rank.node != rank.recorded for rank in ranks):
        lost = (rank for rank in ranks if not (rank.pod or rank.optional or rank.number in nodes))
        nodes |= zip((rank.number for rank in lost if rank.needed), vacant.elements(), strict=False)
    return [rank._replace(recorded=rank.node or nodes.get(rank.number, "")) for rank in ranks]


def alike_runs(ranks: Iterable[Rank]) -> list[list[Rank]]:
    """Splits the ranks into runs of one pod set that have no pod. A rank with a pod is a run by itself."""
    runs: list[list[Rank]] = []
    podless = None
    for rank in ranks:
        if rank.pod is None and rank.pod_set is podless:
            runs[-1].append(rank)
        else:
            runs.append([rank])
            podless = rank.pod_set if rank.pod is None else None
    return runs


def _ranks_without_pods(pod_set: PodSet, first: int, recorded: Sequence[str]) -> list[Rank]:
    """The quick case, which is that of every job in a long queue."""
    expected, at_once = pod_set.count if pod_set.expected is None else pod_set.expected, pod_set.at_once
    rows = [
        (first + i, pod_set, None, i < expected, i >= at_once, node, i, False)
        for i, node in enumerate(recorded)
    ]
    return list(map(Rank._make, rows))


def _ranks_of(
    pod_set: PodSet, first: int, members: list[tuple[int | None, Pod]], recorded: Sequence[str]
) -> list[Rank]:
    """A pod with no index, or one past the end of its set, takes a free rank: if it can, that of its node."""
    if not (members or pod_set.awaits_completion):
        return _ranks_without_pods(pod_set, first, recorded)
    taken: dict[int, Pod] = {}
    floating = []
    for index, pod in members:
        if pod.active and index is not None and 0 <= index < pod_set.count and index not in taken:
            taken[index] = pod
        elif pod.active:
            floating.append(pod)
    succeeded = [index for index, pod in members if pod.phase == "Succeeded" and not pod.terminating]
    done = set(succeeded)
    free = dict.fromkeys(sorted((i for i in range(pod_set.count) if i not in taken), key=done.__contains__))
    on_node = defaultdict(list)
    for index in reversed(free) if floating else ():
        on_node[recorded[index]].append(index)
    for pod in floating[: len(free)]:
        own = [index for index in on_node[pod.destination] if index in free] if pod.destination else []
        index = own[-1] if own else next(iter(free))
        taken[index] = pod
        del free[index]
    expected = pod_set.count - len(succeeded) if pod_set.expected is None else pod_set.expected
    awaited = set(list(free)[: max(expected - len(taken), 0)])
    if pod_set.awaits_completion:
        awaited = {index for index in free if recorded[index]}
    return [
        Rank(
            first + i, pod_set, taken.get(i), i in taken or i in awaited, i >= pod_set.at_once, recorded[i], i
        )
        for i in range(pod_set.count)
    ]
