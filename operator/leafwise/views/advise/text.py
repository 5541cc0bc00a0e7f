"""Renders the document from `advice` as the text that `leafwise advise` prints."""

from collections.abc import Iterator

import yaml

from leafwise.api.base import Json
from leafwise.placement.pending.reasons import counted, listed, rails_in_words
from leafwise.views.explain_text import command_lines
from leafwise.views.text import duration, wrapped

_NAMES = {"None": "no isolation", "LeafGroup": "whole groups", "Rail": "rails", "Lane": "lanes"}
_HEADINGS = ("", "BULK JCT", "AGAINST NONE", "WAIT", "EXPOSED", "LOST GPU-H", "LOST MONEY")
_MOST_SERVICES_LISTED = 10
# Even a server-side apply takes over, and so removes, the fields of an earlier `kubectl apply`.
_MERGE = "kubectl patch placementpolicy default --type=merge --patch-file FILE"


def advise_lines(found: Json) -> Iterator[str]:
    for section in (_present, _without_rdma, _simulated, _recommendation):
        lines = list(section(found))
        yield from [""] * (bool(lines) and section is not _present) + lines


def _present(found: Json) -> Iterator[str]:
    closed, gpus, now = found["gpusClosedByOneReplica"], found["gpus"], found["now"]
    yield from wrapped(
        f"With whole leaf groups, one replica closes up to {closed:,} of {gpus:,} GPUs "
        f"({closed / gpus:.0%}) to bulk training, on Fabric {found['fabric']}."
    )
    if found["partitionProblem"]:
        yield from wrapped(f"The policy's partition does not work as it is. {found['partitionProblem']}")
    if not now:
        return
    means = "isolation Preferred" if found["isolation"] == "Preferred" else _NAMES[found["separation"]]
    yield from ("", f"Now, with {means}:")
    fenced = f"{counted(now['fencedGpus'], 'free GPU')} fenced off from bulk training"
    if now["fencedGpus"]:
        fenced += f". Left idle, that is {now['fencedCostPerMonth']:,} a month at {_rate(found)}"
    yield from wrapped(f"{fenced}.", "  - ")
    waiting = now["waiting"]
    if waiting:
        longest = duration(max(each["waitedSeconds"] for each in waiting))
        yield from wrapped(
            f"{counted(len(waiting), 'job')} of {sum(each['gpus'] for each in waiting):,} GPUs would start "
            f"now but for isolation, after up to {longest}: {listed(each['name'] for each in waiting)}.",
            "  - ",
        )
    else:
        yield "  - No job waits only because of isolation."


def _rate(found: Json) -> str:
    return f"{found['gpuHourCost']:g} a GPU-hour, in the currency of --gpu-hour-cost"


def _without_rdma(found: Json) -> Iterator[str]:
    services = found["withoutRdma"]
    if services:
        yield from wrapped(
            "These services close leaves that their pods cannot reach: they have no RDMA resource, claim, "
            "extra network, host network or /dev/infiniband. Unless they should have one, or their ordinary "
            "traffic crosses the same switches, set this. It replaces their pods."
        )
    for each in services[:_MOST_SERVICES_LISTED]:
        later = ", but not yet, as its new pods would find no room" * each["stalls"]
        yield from wrapped(f"{each['name']}: {each['set']}{later}", "  - ")
        yield from wrapped(each["byHand"], "    ") if each["byHand"] else ()
        yield from command_lines(each["command"], "    ") if each["command"] else ()
    yield from _more(services)


def _more(services: list[Json]) -> Iterator[str]:
    if len(services) > _MOST_SERVICES_LISTED:
        yield f"  and {len(services) - _MOST_SERVICES_LISTED} more, in `leafwise advise -o json`"


def _simulated(found: Json) -> Iterator[str]:
    run = found["simulated"]
    night, peak = run["serving"]
    yield from wrapped(
        f"Simulated, with made-up jobs: {counted(run['nodes'], 'node')} in "
        f"{counted(run['leafGroups'], 'leaf group')}, {counted(len(run['seeds']), 'run')} of {run['days']:g} "
        f"day{'s' * (run['days'] != 1)} at {run['load']:.0%} load. Inference wants {night:.0%} to "
        f"{peak:.0%} of the GPUs, and {run['preemptible']:.0%} of the jobs are preemptible."
    )
    if run["nodesLeftOut"]:
        yield from wrapped(
            f"That leaves out {run['nodesLeftOut']:,} nodes. With them, whole groups cost less."
        )
    rows = [_HEADINGS, *(_row(means, figures) for means, figures in run["results"].items())]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    yield ""
    yield from ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)
    yield ""
    lanes = " Lanes assume switches that serve inference first." * ("Lane" in run["results"])
    yield from wrapped(
        "JCT is the mean time from submission to the end. Exposed is replica time beside bulk traffic, "
        f"with no protection. Lost is the training left undone in a month, at {_rate(found)}.{lanes} "
        "For more runs, or your own jobs, use `leafwise simulate`."
    )
    for means, cause in found["unavailable"].items():
        yield from wrapped(f"No {_NAMES[means]} here. {cause}")


def _row(means: str, figures: Json) -> tuple[str, ...]:
    def hours(name: str) -> str:
        return "-" if figures[name] is None else f"{figures[name] / 3600:,.1f} h"

    ratio = figures["bulkJctRatio"]
    return (
        _NAMES[means],
        hours("meanBulkJctSeconds"),
        "-" if ratio is None else f"{ratio:.{2 * (ratio < 10)}f}x",
        hours("meanBulkWaitSeconds"),
        f"{figures['exposure']:.0%}",
        f"{figures['lostGpuHoursPerMonth']:,}",
        f"{figures['lostCostPerMonth']:,}",
    )


def _recommendation(found: Json) -> Iterator[str]:
    yield from wrapped(f"Advice: {_verdict(found)}{_kept(found)}")
    if found["restart"]:
        when = "After applying the policy, make" if found["policy"] else "Make"
        yield from wrapped(f"{when} the pods of these services again, as a running pod keeps its footprint:")
    yield from _remade(found["restart"])
    if found["waitingGangs"]:
        when = "Once the policy is applied, these" if found["policy"] else "These"
        yield from wrapped(f"{when} gangs need their waiting pods made again, to get the partition:")
    yield from _remade(found["waitingGangs"])
    if found["cannotRestart"]:
        yield from wrapped(
            f"Do not restart {listed(each['name'] for each in found['cannotRestart'])} yet: the new pods "
            "could not start beside what runs now, so the rollout would stall."
        )
    for each in found["cannotFollow"][:_MOST_SERVICES_LISTED]:
        yield from wrapped(f"{each['name']} cannot keep to the partition, because {each['cause']}.")
    yield from _more(found["cannotFollow"])
    if not found["policy"]:
        return
    yield ""
    if found["now"]:
        yield "This is your whole policy with that change, for `kubectl apply -f`:"
    else:
        yield from (
            "Create this policy. If you have one, keep its other fields by merging it in:",
            f"  {_MERGE}",
        )
    yield "---"
    yield from yaml.safe_dump(found["policy"], sort_keys=False).splitlines()


def _remade(workloads: list[Json]) -> Iterator[str]:
    for each in workloads[:_MOST_SERVICES_LISTED]:
        evicts = f", which evicts {listed(each['evicts'])}" if each.get("evicts") else ""
        by_hand = f". {each['byHand']}" if each["byHand"] else ""
        yield from wrapped(each["name"] + evicts + by_hand, "  - ")
        yield from command_lines(each["command"], "    ") if each["command"] else ()
    yield from _more(workloads)


def _kept(found: Json) -> str:
    """A sentence, after a space, on a means that the policy has beside the one that is advised."""
    partition = found["policy"]["spec"].get("partition", {}) if found["policy"] else {}
    if found["recommended"] == "Lane" and "latencyRails" in partition:
        rails = rails_in_words(partition["latencyRails"])
        return f" Inference still keeps to {rails}, for the sake of gangs that have no lane."
    if found["recommended"] != "Lane" and "lanes" in partition:
        return " The lanes stay in the policy, as running pods rely on them."
    return ""


def _verdict(found: Json) -> str:
    chosen, results = found["recommended"], found["simulated"]["results"]
    if chosen == "LeafGroup":
        why = "no partition can work on this fabric as it is described"
        if len(results) > 2:
            why = "a partition would gain little here"
        return f"keep to whole leaf groups, as {why}."
    if chosen == "Lane":
        return (
            f"{'use' if found['policy'] else 'keep the'} lanes. Leafwise cannot set or check a switch, "
            "and lanes protect nothing until the switches have what `leafwise lanes` prints."
        )
    if found["policy"]:
        rails = rails_in_words(found["policy"]["spec"]["partition"]["latencyRails"])
        text = f"keep inference to {rails}. That needs no change to any switch."
    else:
        text = "keep the rails."
    if "Lane" in results and (results["Lane"]["bulkJctRatio"] or 1) < (results["Rail"]["bulkJctRatio"] or 1):
        text += " If you can set the switches, lanes cost less: `leafwise advise --separation Lane`."
    return text
