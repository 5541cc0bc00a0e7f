"""Renders the document from `teams_document` as the text that `leafwise teams` prints."""

import time
from collections.abc import Iterator, Sequence

from leafwise.api.base import Json
from leafwise.api.teams import NO_TEAM
from leafwise.placement.pending.reasons import listed
from leafwise.records.objects import seconds
from leafwise.views.text import WIDTH, duration, shortened, wrapped

_MOST_SERVICES = 20
_AMOUNTS = ("TEAM", "GUARANTEED", "LIMIT", "WEIGHT", "USED", "RESERVED", "BORROWED", "WAITING")
_HISTORY = ("TEAM", "IN LINE", "LONGEST WAIT", "HOURS WAITED", "GPU-HOURS", "BORROWED")


def teams_lines(found: Json) -> Iterator[str]:
    teams = found["teams"]
    if not teams:
        yield from wrapped(
            "The PlacementPolicy has no teams, so all work is in one queue: see docs/teams.md."
        )
    for resource in sorted({resource for team in teams for resource in team["used"] or ()}):
        yield resource
        yield from _table(_AMOUNTS, [_amounts(team, resource) for team in teams])
        yield ""
    if teams:
        yield "Over time"
        yield from _table(_HISTORY, [_history(team) for team in teams])
    yield from _fencing(found["services"])
    for team in teams:
        if team["borrowedJobs"]:
            yield ""
            yield from wrapped(
                f"Can be reclaimed from {team['name']}: {listed(team['borrowedJobs'], 6)}.", rest="  "
            )
    empty = [team["name"] for team in teams if not team["namespaces"] and team["name"] != NO_TEAM]
    for text in [*found["problems"], *[f"No namespace belongs to {listed(empty, 6)}."] * bool(empty)]:
        yield ""
        yield from wrapped(text)


def _amounts(team: Json, resource: str) -> Sequence[object]:
    def amount(key: str, absent: object = 0) -> object:
        return (team[key] or {}).get(resource, absent)

    use = map(amount, ("used", "reserved", "borrowed", "waiting"))
    return (team["name"], amount("guaranteed"), amount("limit", "-"), team["weight"], *use)


def _history(team: Json) -> Sequence[object]:
    longest = duration(time.time() - seconds(team["waitingSince"])) if team["waitingSince"] else "-"
    hours = (f"{team[key]:,.1f}" for key in ("waitingHours", "acceleratorHours", "borrowedHours"))
    return (team["name"], team["waitingWorkloads"], longest, *hours)


def _fencing(services: list[Json]) -> Iterator[str]:
    if not services:
        return
    yield from ("", "Idle GPUs that services keep from training")
    rows = [
        (
            each["name"].partition(" ")[2] + f" ({each['team']})" * (each["team"] not in (None, NO_TEAM)),
            *(each[key] for key in ("idleReserved", "idleClosed", "idleClosedAlone")),
        )
        for each in services[:_MOST_SERVICES]
    ]
    yield from _table(("SERVICE", "RESERVED", "ON ITS LEAVES", "ON ITS LEAVES ALONE"), rows)
    if len(services) > _MOST_SERVICES:
        yield f"and {len(services) - _MOST_SERVICES} more"


def _table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    cells = [list(heading), *([str(cell) for cell in row] for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    first = min(first, max(WIDTH - sum(widths) - 2 * len(widths), 12))
    for name, *figures in cells:
        yield "  ".join([shortened(name, first).ljust(first), *map(str.rjust, figures, widths)])
