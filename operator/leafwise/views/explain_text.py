"""Renders the document from `explanation` as the text that `leafwise explain` prints."""

import re
from collections.abc import Iterator

from leafwise.api.base import Json
from leafwise.placement.pending.reasons import counted
from leafwise.views.explanation import extent
from leafwise.views.text import WIDTH, wrapped

_MOST_GROUPS_LISTED = 12


def explain_lines(found: Json) -> Iterator[str]:
    wait, placement = found["wait"], found.get("placement")
    kind = f" ({found['class'].lower()})" if found["class"] else ""
    reason = f": {wait['reason']}" if wait else ""
    if wait and found["state"] == "Running":
        reason = f", with {counted(found['waitingPods'], 'pod')} too many{reason}"
    state = f"is {found['state']}{reason}"
    if found["unattended"] and found["state"] in ("Starting", "Idle") and not found["pods"]:
        state = "has not started: it waits for an operator"
    yield from wrapped(f"{found['name']}{kind} {state}", rest="  ")
    if wait and found.get("fromStatus"):
        yield "This is what the operator last wrote. The cluster may have changed since."
    if wait:
        yield from wait_lines(wait)
    yield from advice_lines(found["advice"])
    if placement:
        yield ""
        yield from placement_lines(placement)
        if placement["why"]:
            yield from ("", "Why here:")
            for text in placement["why"]:
                yield from wrapped(text, "  - ")
    told = ("Admitted",) if wait or placement else ()
    conditions = [
        each
        for each in found["conditions"]
        if each["message"] and each["type"] not in told and each["reason"] != "NotPlaced"
    ]
    if conditions:
        yield ""
        for each in conditions:
            yield from wrapped(f"{each['type']} is {each['status']}: {each['message']}", rest="  ")
    if found.get("lastFailure"):
        yield from _failure_lines(found["lastFailure"])
    for note in found["notes"]:
        yield ""
        yield from wrapped(note)


def _failure_lines(failure: Json) -> Iterator[str]:
    """The log is not wrapped, and each of its lines is marked, so that it cannot pass for our own words."""
    who = f"rank {failure['rank']}" if "rank" in failure else f"pod {failure['pod']}"
    how = f"exited with code {failure['exitCode']}" if "exitCode" in failure else "failed"
    reason = f" ({failure['reason']})" if failure.get("reason", "Error") != "Error" else ""
    yield ""
    yield from wrapped(
        f"Last failure: in attempt {failure['attempt']}, {who} on {failure['node']} {how}{reason}."
    )
    for line in failure.get("message", "").splitlines():
        yield f"  | {line.expandtabs()}"


def wait_lines(wait: Json, indent: str = "") -> Iterator[str]:
    yield from wrapped(wait["summary"], indent)
    if wait["position"]:
        start = f", and starts by {wait['estimatedStartTime']}" if wait["estimatedStartTime"] else ""
        yield from wrapped(f"It is number {wait['position']} in line{start}.", indent)
    elif wait["estimatedStartTime"]:
        yield from wrapped(f"It starts by {wait['estimatedStartTime']}.", indent)
    if wait["causes"]:
        yield from [""] * (not indent)
        yield f"{indent}Of {counted(wait['nodes'], 'node')}:"
    for cause in wait["causes"]:
        more = f" and {cause['moreInTheWay']} more" * bool(cause["moreInTheWay"])
        names = f": {', '.join(cause['inTheWay'])}{more}" * bool(cause["inTheWay"])
        yield from wrapped(cause["cause"] + names, f"{indent}{cause['nodes']:>6}  ")


def advice_lines(advice: list[Json], indent: str = "") -> Iterator[str]:
    if advice:
        yield from [""] * (not indent)
        yield f"{indent}Any one of these starts it (each was tried on the placement code):"
    for number, each in enumerate(advice, 1):
        yield from wrapped(each["text"], f"{indent}{number:>3}. ")
        if each["command"]:
            yield from command_lines(each["command"], f"{indent}     ")


def command_lines(command: str, indent: str) -> Iterator[str]:
    """Wraps shell commands, joined by `&&`, so that they can still be pasted."""
    *first, last = command.split(" && ")
    for each in (*(f"{each} &&" for each in first), last):
        yield from _one_command(each, indent)


def _one_command(command: str, indent: str) -> Iterator[str]:
    """Within quoted JSON, a line needs no backslash, and can also break after a brace."""
    words = []
    for word in re.findall(r"[^ ,]+[ ,]?", command):
        words += re.split(r"(?<=:\{)", word) if len(indent) + len(word) > WIDTH - 3 else [word]
    line, is_quoted = indent, False
    for word in words:
        if line.strip() and len(line) + len(word) > WIDTH - 1:
            yield line if is_quoted else f"{line}\\"
            line = f"{indent}  "
        line += word
        is_quoted ^= word.count("'") == 1
    yield line


def placement_lines(where: Json, indent: str = "") -> Iterator[str]:
    within = f", in {extent(where)}" if where["leafGroups"] else ""
    yield f"{indent}{counted(where['pods'], 'pod')} on {counted(where['nodes'], 'node')}{within}:"
    for group in where["groups"][:_MOST_GROUPS_LISTED]:
        yield from wrapped(
            f"{group['name'] or 'on no Fabric'}: {group['nodes']}", f"{indent}{group['pods']:>6}  "
        )
    more = len(where["groups"]) - _MOST_GROUPS_LISTED
    if more > 0:
        yield f"{indent}        and {counted(more, 'more group')}"
