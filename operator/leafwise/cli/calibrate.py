"""``leafwise calibrate``: an nccl-tests log in, a Fabric's `performance` out."""

import json
import statistics

import click
from pydantic import ValidationError

from leafwise.api.base import Json
from leafwise.api.traffic import Performance
from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.sources import read_argument
from leafwise.traffic.fitting import LARGE_BYTES, HeldOut, check_range, doubts, fit, held_out
from leafwise.traffic.nccl_log import Log, LogError, read_log
from leafwise.traffic.nvlink_log import Medium, medium_of
from leafwise.traffic.transports import BYTES_PER_GIGABIT


@click.command("calibrate")
@click.argument("file")
@click.option(
    "--nodes",
    type=click.IntRange(2, 100_000),
    help="How many nodes ran it, if the log does not list its ranks.",
)
@click.option(
    "--over",
    type=click.Choice([each.value for each in Medium], case_sensitive=False),
    help="What carried the traffic between its nodes, if the log does not show it.",
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(["yaml", "json"]),
    default="yaml",
    show_default=True,
    help="The format.",
)
def command(file: str, nodes: int | None, over: str | None, output: str) -> None:
    """Fit the traffic model's latency and bandwidth to a log of nccl-tests' all_reduce_perf.

    Run the test on whole nodes of one leaf group, with -b 8 -e 8G -f 2. With - as FILE, read standard input.
    A test inside one NVLink domain gives NVLink's figures, and leaves the fabric's as they are.

    \b
    Example:
      leafwise calibrate all_reduce.log > fit.yaml
      kubectl patch fabric compute --type merge --patch-file fit.yaml
    """
    try:
        source = read_argument(file)
    except DiscoveryError as error:
        raise click.ClickException(str(error)) from None
    try:
        log = read_log(source.text)
        nodes = _node_count(log, nodes)
        medium, warnings = medium_of(source.text, log, nodes, Medium(over) if over else None)
        report, about_the_fit = _report(log, nodes, medium)
    except LogError as error:
        raise click.ClickException(f"{source.name}: {error}") from None
    warnings += about_the_fit
    if medium is Medium.FABRIC and nodes == 2 and log.ranks > 2:
        warnings.append(
            "on two nodes NCCL may run a tree, which overstates nodeGbps for larger gangs by up to "
            f"{2 - 2 / log.ranks:.1f} times. Use three or more nodes, or NCCL_ALGO=Ring."
        )
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(json.dumps(report, indent=2) if output == "json" else _patch(report))


def _node_count(log: Log, given: int | None) -> int:
    if given and log.nodes and given != log.nodes:
        raise LogError(f"--nodes is {given}, but the log lists {log.nodes}")
    nodes = given or log.nodes
    if nodes is None:
        raise LogError("the log does not list its ranks: say how many nodes ran it with --nodes")
    if nodes == 1:
        raise LogError("every rank is on one node, so the fabric was not measured")
    if nodes > log.ranks:
        raise LogError(f"--nodes is {nodes}, but busbw and algbw show only {log.ranks} ranks")
    return nodes


def _report(log: Log, nodes: int, medium: Medium) -> tuple[Json, list[str]]:
    """What is printed, and the warnings about it."""
    check_range(log.samples)
    # Inside a domain the model has a ring's bytes and two hops, as it has between two nodes.
    stops = 2 if medium is Medium.NVLINK else nodes
    fitted, tests = fit(log.samples, stops, log.ranks), held_out(log.samples, stops, log.ranks)
    gbps, hop = (float(f"{x:.4g}") for x in (fitted.node_rate / BYTES_PER_GIGABIT, fitted.hop_seconds * 1e6))
    try:
        if medium is Medium.NVLINK:
            performance = Performance(nvlink_gbps=gbps, nvlink_hop_microseconds=hop)
        else:
            performance = Performance(node_gbps=gbps, hop_microseconds=hop)
    except ValidationError:
        raise LogError(f"the fit gives {gbps:g} Gb/s and {hop:g} us a hop, which cannot be right") from None
    report = {
        "performance": performance.to_json(),
        "nodes": nodes,
        "ranks": log.ranks,
        "heldOutError": _errors(tests),
        "heldOutErrorLarge": _errors([test for test in tests if test.size >= LARGE_BYTES]),
        "heldOut": [
            {"bytes": size, "measuredSeconds": measured, "predictedSeconds": predicted}
            for size, measured, predicted in tests
        ],
    }
    return report, doubts(log.samples, fitted, tests, "nvlinkGbps" if medium is Medium.NVLINK else "nodeGbps")


def _errors(tests: list[HeldOut]) -> Json:
    errors = [test.error for test in tests]
    return {"median": round(statistics.median(errors), 4), "worst": round(max(errors), 4)}


def _patch(report: Json) -> str:
    errors = "median {median:.1%}, worst {worst:.1%}"
    return "\n".join(
        [
            f"# {len(report['heldOut'])} message sizes, {report['ranks']} ranks on {report['nodes']} nodes",
            f"# error on sizes left out of the fit: {errors.format(**report['heldOutError'])}",
            f"# from {LARGE_BYTES // 2**20} MiB up: {errors.format(**report['heldOutErrorLarge'])}",
            "spec:",
            "  performance:",
            *(f"    {name}: {value}" for name, value in report["performance"].items()),
        ]
    )
