"""The list of pending workloads, in queue order."""

import math
from collections.abc import Iterable, Iterator

from leafwise.api.base import Json
from leafwise.views.lookup import as_typed
from leafwise.views.report import parts
from leafwise.views.text import wrapped


def waiting_list(summaries: Iterable[Json], namespace: str | None) -> Json:
    """The summaries of the pending workloads in a namespace, or in all if it is None."""
    waiting = [each for each in summaries if each["wait"] and namespace in (None, parts(each["name"])[1])]
    waiting.sort(key=lambda each: each["wait"]["position"] or math.inf)
    return {"namespace": namespace, "waiting": waiting}


def waiting_lines(found: Json) -> Iterator[str]:
    where = f" in namespace {found['namespace']}" if found["namespace"] else ""
    if not found["waiting"]:
        yield from wrapped(f"Nothing waits{where}. `leafwise explain JOB` says why a job runs where it does.")
        return
    yield from wrapped(f"Waiting{where}, by place in line:")
    for each in found["waiting"]:
        wait = each["wait"]
        yield from wrapped(f"{each['name']}: {wait['reason']}", f"{wait['position'] or '-':>4}  ")
    first = found["waiting"][0]["name"]
    yield from ("", "For the causes, and what would start one:")
    yield f"  leafwise explain -n {parts(first)[1]} {as_typed(first)}"
