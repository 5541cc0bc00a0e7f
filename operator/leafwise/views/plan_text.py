"""Renders a forecast as the text that `leafwise plan` prints."""

from collections.abc import Iterator

from leafwise.api.base import Json
from leafwise.placement.pending.reasons import counted
from leafwise.views.explain_text import advice_lines, placement_lines, wait_lines
from leafwise.views.partition_use import partition_sentences
from leafwise.views.text import wrapped

_VERBS = {
    "Starts": "would start now",
    "StartsOnceCleared": "would start once its nodes are cleared",
    "StartsInPart": "would start in part",
    "Waits": "would wait",
    "Running": "runs, and would stay where it is",
    "Idle": "would have no pods",
}


def plan_lines(found: Json) -> Iterator[str]:
    for workload in found["workloads"]:
        wait, kind = workload["wait"], f" ({workload['class'].lower()})" if workload["class"] else ""
        verb = _VERBS.get(workload["outcome"], f"would be {workload['outcome']}")
        yield from wrapped(
            f"{workload['name']}{kind} {verb}{': ' + wait['reason'] if wait else ''}", rest="  "
        )
        if "placement" in workload:
            yield from placement_lines(workload["placement"], "  ")
            for text in partition_sentences(workload["placement"], workload["class"]):
                yield from wrapped(text, "  ")
        if workload["reservedReplicas"]:
            yield f"  Room is reserved for {counted(workload['reservedReplicas'], 'more replica')}."
        if wait:
            yield from wait_lines(wait, "  ")
        # There is no object to patch yet.
        yield from advice_lines([each | {"command": None} for each in workload["advice"]], "  ")
        yield ""
    yield "Effects:" if found["effects"] else "Nobody else is delayed or evicted."
    for effect in found["effects"]:
        yield from wrapped(effect["message"], "  - ")
