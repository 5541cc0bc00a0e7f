"""A gang's ranks, each with its pod if it has one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from leafwise.api import names
from leafwise.controllers.adopted.kinds import PodGroup, Roster
from leafwise.records.pods import Pod


@dataclass(frozen=True, slots=True)
class Seat:
    rank: int
    part: PodGroup
    pod: Pod | None
    """Neither ended nor terminating."""
    needed: bool
    """It has a pod, or its owner is going to make one."""
    later: bool
    """Its pod is made only once earlier ones run, so waiting for it would deadlock."""
    recorded: str
    """Its node in the Placement, if it has one."""

    @property
    def node(self) -> str:
        """Where its pod is, or has been released to."""
        return self.pod.destination if self.pod else ""

    @property
    def filled(self) -> bool:
        """It has a pod, and no other controller gates that."""
        return self.pod is not None and (self.pod.gated is None or self.pod.awaits_us)


def line_up(roster: Roster, pods: Sequence[Pod], recorded: Sequence[str]) -> list[Seat]:
    """`recorded` is the node of each rank so far. A part that does not ask for placement has no seats."""
    members: dict[str, list[tuple[int | None, Pod]]] = defaultdict(list)
    for pod in sorted(pods, key=lambda pod: (not pod.destination, pod.created, len(pod.name), pod.name)):
        part_name, index = roster.position(pod)
        members[part_name].append((index, pod))
    seats: list[Seat] = []
    for part in roster.parts:
        if members[part.name] or _asks_for_placement(part):
            first = len(seats)
            nodes = list(recorded[first : first + part.size])
            seats += _seat(part, first, members[part.name], nodes + [""] * (part.size - len(nodes)))
    return seats


def _seat(
    part: PodGroup, first: int, members: list[tuple[int | None, Pod]], recorded: Sequence[str]
) -> list[Seat]:
    """A pod with no index, or one past the part's size, takes a free seat: if it can, that of its node."""
    taken: dict[int, Pod] = {}
    floating = []
    for index, pod in members:
        if pod.active and index is not None and 0 <= index < part.size and index not in taken:
            taken[index] = pod
        elif pod.active:
            floating.append(pod)
    succeeded = [(index, pod) for index, pod in members if pod.phase == "Succeeded" and not pod.terminating]
    done = {index for index, _ in succeeded}
    free = dict.fromkeys(
        sorted((i for i in range(part.size) if i not in taken), key=lambda index: index in done)
    )
    on_node = defaultdict(list)
    for index in reversed(free):
        on_node[recorded[index]].append(index)
    for pod in floating[: len(free)]:
        own = [index for index in on_node[pod.destination] if index in free] if pod.destination else []
        index = own[-1] if own else next(iter(free))
        taken[index] = pod
        del free[index]
    expected = part.size - len(succeeded) if part.expected is None else part.expected
    awaited = set(list(free)[: max(expected - len(taken), 0)])
    return [
        Seat(first + i, part, taken.get(i), i in taken or i in awaited, i >= part.at_once, recorded[i])
        for i in range(part.size)
    ]


def _asks_for_placement(part: PodGroup) -> bool:
    if part.template is None:
        return True
    gates = (part.template.get("spec") or {}).get("schedulingGates") or ()
    labels = (part.template.get("metadata") or {}).get("labels") or {}
    return names.CLASS_LABEL in labels or {"name": names.GATE} in gates
