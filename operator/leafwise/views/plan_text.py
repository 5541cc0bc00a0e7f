"""Renders a forecast as the text that `leafwise plan` prints."""

from collections import defaultdict
from collections.abc import Iterator

from leafwise.api.base import Json
from leafwise.placement.pending.reasons import counted, listed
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
    sweeps = defaultdict(list)
    for workload in found["workloads"]:
        if "independentOf" in workload:
            sweeps[workload["independentOf"]].append(workload)
    for owner, pods in sweeps.items():
        yield from _sweep_lines(owner, pods)
    for workload in (each for each in found["workloads"] if "independentOf" not in each):
        wait, kind = workload["wait"], f" ({workload['class'].lower()})" if workload["class"] else ""
        verb = _VERBS.get(workload["outcome"], f"would be {workload['outcome']}")
        yield from wrapped(
            f"{workload['name']}{kind} {verb}{': ' + wait['reason'] if wait else ''}", rest="  "
        )
        if "placement" in workload:
            yield from placement_lines(workload["placement"], "  ")
            for text in partition_sentences(workload["placement"], workload["class"]):
                yield from wrapped(text, "  ")
        for note in filter(None, map(workload.get, ("sameGpuType", "devices"))):
            yield from wrapped(note["message"], "  ")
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


def _sweep_lines(owner: str, pods: list[Json]) -> Iterator[str]:
    """Independent pods are counted by outcome, and the first that waits speaks for the others."""
    yield from wrapped(f"{owner} has {counted(len(pods), 'independent pod')}:", rest="  ")
    by_outcome = defaultdict(list)
    for pod in pods:
        by_outcome[pod["outcome"], pod["wait"] and pod["wait"]["reason"]].append(pod)
    for (outcome, reason), alike in by_outcome.items():
        nodes = sorted({node for pod in alike for node in pod.get("nodes", ())})
        verb = "would stay" if outcome == "Running" else _VERBS.get(outcome, f"would be {outcome}")
        where = f", on {counted(len(nodes), 'node')} ({listed(nodes)})" if nodes else ""
        yield from wrapped(f"{len(alike)} {verb}{where}{f': {reason}' if reason else ''}", "  ")
        if reason:
            yield from wait_lines(alike[0]["wait"], "    ")
    yield ""
