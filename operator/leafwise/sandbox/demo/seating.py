"""Who sits on which leaf group: read from Node and Pod objects, and drawn in 80 columns."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import click

from leafwise.api.names import RANK_LABEL
from leafwise.sandbox.client import Json

LEAF_LABEL = "leafwise.dev/leaf"
SPINE_LABEL = "leafwise.dev/spine"
RAIL_PREFIX = "leafwise.dev/rail-"

_MARGIN, _PANEL = 22, 28


@dataclass(frozen=True, kw_only=True)
class Seat:
    node: str
    spine: str
    group: str
    leaves: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class Seating:
    """One inference job and one training job, on every node of the fabric."""

    seats: Sequence[Seat]
    replicas: Mapping[str, int]
    """By node."""
    ranks: Mapping[str, int]
    """By node."""

    @property
    def serving(self) -> list[Seat]:
        return [seat for seat in self.seats if seat.node in self.replicas]

    @property
    def training(self) -> list[Seat]:
        """In rank order."""
        return sorted((s for s in self.seats if s.node in self.ranks), key=lambda s: self.ranks[s.node])

    @property
    def shared_leaves(self) -> set[str]:
        return _leaves(self.serving) & _leaves(self.training)

    def figures(self) -> dict[str, int]:
        return {
            "shared leaves": len(self.shared_leaves),
            "inference groups": len({seat.group for seat in self.serving}),
            "training groups": len({seat.group for seat in self.training}),
            "training spines": len({seat.spine for seat in self.training}),
            "rank-to-rank hops": sum(a.group != b.group for a, b in pairwise(self.training)),
        }


def read_seating(nodes: Iterable[Json], replicas: Iterable[Json], workers: Iterable[Json]) -> Seating:
    return Seating(
        seats=sorted(map(_seat, nodes), key=lambda seat: seat.node),
        replicas=Counter(pod["spec"]["nodeName"] for pod in replicas),
        ranks={pod["spec"]["nodeName"]: int(pod["metadata"]["labels"][RANK_LABEL]) for pod in workers},
    )


def draw(panels: Mapping[str, Seating]) -> list[str]:
    """Seatings of one fabric side by side, by title, with a row for each leaf group."""
    seatings = list(panels.values())
    lines = [_row("spine   leaf group", panels)]
    for spine, group in dict.fromkeys((seat.spine, seat.group) for seat in seatings[0].seats):
        lines.append(_row(f"{spine} {group}", (_group(seating, group) for seating in seatings)))
    lines.append("")
    figures = [seating.figures() for seating in seatings]
    return lines + [_row(name, (f"{each[name]:>2}" for each in figures)) for name in figures[0]]


LEGEND = (
    "Each cell is a node. i3: three inference replicas. 12: training rank 12. "
    "!: training shares these leaves with inference. A hop is a step from one rank to the next that "
    "leaves the leaf group."
)


def _seat(node: Json) -> Seat:
    labels = node["metadata"]["labels"]
    leaves = frozenset(leaf for key, leaf in labels.items() if key.startswith(RAIL_PREFIX))
    return Seat(
        node=node["metadata"]["name"], spine=labels[SPINE_LABEL], group=labels[LEAF_LABEL], leaves=leaves
    )


def _leaves(seats: Iterable[Seat]) -> set[str]:
    return {leaf for seat in seats for leaf in seat.leaves}


def _group(seating: Seating, group: str) -> str:
    seats = [seat for seat in seating.seats if seat.group == group]
    warning = click.style(" !", fg="red", bold=True) if _leaves(seats) & seating.shared_leaves else ""
    return " ".join(_cell(seating, seat.node) for seat in seats) + warning


def _cell(seating: Seating, node: str) -> str:
    if node in seating.ranks:
        return click.style(f"{seating.ranks[node]:>2}", fg="cyan")
    if node in seating.replicas:
        return click.style(f"i{seating.replicas[node]}", fg="yellow", bold=True)
    return click.style(" .", dim=True)


def _row(heading: str, cells: Iterable[str]) -> str:
    padded = (cell + " " * (_PANEL - len(click.unstyle(cell))) for cell in cells)
    return (f"{heading:<{_MARGIN - 1}} " + "".join(padded)).rstrip()
