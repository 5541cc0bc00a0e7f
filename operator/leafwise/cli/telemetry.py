"""``leafwise telemetry``: which metrics Prometheus has, and for how many nodes."""

import json
import time
from collections.abc import Iterator

import click

from leafwise.api.base import Json
from leafwise.cli.connection import connected, context_option, output_option
from leafwise.cli.prometheus import prometheus_options, reading
from leafwise.telemetry.source import Source

_MOST_LISTED = 20


@click.command("telemetry")
@context_option
@output_option
@prometheus_options
def command(context: str | None, output: str, source: Source | None) -> None:
    """Show which of the metrics that Leafwise reads are in Prometheus, and for how many nodes.

    The JSON has each signal's query too.
    """
    from leafwise.controllers.offline import read_cluster
    from leafwise.controllers.telemetry.inventory import take_inventory
    from leafwise.telemetry.collect import collect
    from leafwise.telemetry.coverage import coverage
    from leafwise.telemetry.survey import Survey

    with reading(source) as prometheus, connected(context) as server:
        inventory = take_inventory(read_cluster(server.read_only()).scheduler)
        survey = Survey(inventory, collect(prometheus, inventory, None, time.time(), zeros=True))
    signals = [
        {
            "signal": each.signal.name,
            "source": "your query" if each.signal.name in prometheus.source.queries else each.signal.origin,
            "unit": each.unit,
            "found": each.found,
            "expected": each.expected,
            "missing": each.missing[:_MOST_LISTED],
            "unmatchedInstances": each.strangers[:_MOST_LISTED],
            "error": each.refused,
            "query": each.signal.promql(prometheus.source),
        }
        for each in coverage(survey)
    ]
    click.echo(json.dumps({"signals": signals}, indent=2) if output == "json" else "\n".join(_lines(signals)))
    if all(each["error"] for each in signals):
        raise click.ClickException(f"Prometheus refused every query: {signals[0]['error']}")


def _lines(signals: list[Json]) -> Iterator[str]:
    yield f"{'SIGNAL':<22}{'FOUND':<20}SOURCE"
    for each in signals:
        found = f"{each['found']}/{each['expected']} {each['unit']}"
        yield f"{each['signal']:<22}{found:<20}{each['source']}"
        if each["error"]:
            yield f"{'':<22}refused: {each['error']}"
        if each["found"] and each["missing"]:
            yield f"{'':<22}missing: {_first(each['missing'])}"
        if each["missing"] and each["unmatchedInstances"]:
            yield f"{'':<22}matching no node: {_first(each['unmatchedInstances'])}"


def _first(names: list[str]) -> str:
    return ", ".join(name or "(no instance label)" for name in names[:3]) + ", ..." * (len(names) > 3)
