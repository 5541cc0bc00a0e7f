"""``leafwise diagnose``: what slows a job."""

import json
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from leafwise.api.base import Json
from leafwise.cli.connection import connected, context_option, namespace_option, output_option
from leafwise.cli.parameters import Number
from leafwise.cli.prometheus import prometheus_options, reading
from leafwise.telemetry.source import Source

if TYPE_CHECKING:
    from leafwise.controllers.cache import Cache
    from leafwise.telemetry.inventory import Inventory, ObservedWork

_SHARE, _GBPS = "{:.0%}", "{:,.1f} Gb/s"
_EVIDENCE = {
    "gpuSmActiveShare": ("GPU SM activity", _SHARE),
    "gpuTensorActiveShare": ("GPU tensor activity", _SHARE),
    "gpuUtilisationShare": ("GPU utilisation", _SHARE),
    "nicShare": ("Busiest NIC", "{:.0%} of its line rate"),
    "lineRateGbps": ("Line rate of a node", _GBPS),
    "receivedGbps": ("Received by a node", _GBPS),
    "tcpGbps": ("TCP both ways", _GBPS),
    "transmitWaitTicksPerSecond": ("Transmit wait", "{:,.0f} ticks/s"),
    "pfcPausedShare": ("Paused by PFC", "{:.1%}"),
    "ecnSlowdownsPerSecond": ("Slowed by ECN", "{:,.0f}/s"),
    "uplinkShare": ("Busiest uplinks", _SHARE),
    "diskBusyShare": ("Busiest disk", _SHARE),
    "ioStallShare": ("Waiting for I/O", _SHARE),
    "storageNicShare": ("Busiest storage NIC", _SHARE),
    "storageWrittenGbps": ("Written to NFS", _GBPS),
}


@click.command("diagnose")
@click.argument("job")
@context_option
@namespace_option
@output_option
@click.option("--gpu-hour-price", type=Number(min=0), metavar="PRICE", help="Prices the idle time.")
@prometheus_options
def command(
    job: str,
    context: str | None,
    namespace: str | None,
    output: str,
    gpu_hour_price: float | None,
    source: Source | None,
) -> None:
    """Say what slows a running job, or whether an InferenceJob meets its SLO.

    JOB is NAME or KIND/NAME: a TrainingJob, an InferenceJob or a labelled workload of another kind.
    """
    from leafwise.controllers.offline import read_cluster
    from leafwise.controllers.telemetry.inventory import take_inventory
    from leafwise.telemetry.report import report

    with reading(source) as prometheus, connected(context) as server:
        reader = read_cluster(server.read_only())
        inventory = take_inventory(reader.scheduler)
        workload = _find(reader.cache, inventory, namespace or server.default_namespace(), job)
        found = report(prometheus, inventory, workload, time.time(), gpu_hour_price)
    for signal, why in found["refusedQueries"].items():
        click.echo(f"Warning: Prometheus refused the query {signal}: {why}", err=True)
    click.echo(json.dumps(found, indent=2) if output == "json" else "\n".join(_lines(found)))


def _find(cache: "Cache", inventory: "Inventory", namespace: str, job: str) -> "ObservedWork":
    from leafwise.api.ref import WorkloadRef

    kind, _, name = job.rpartition("/")
    key = (namespace, name)
    stores = (cache.training_jobs, cache.inference_jobs)
    known = {WorkloadRef(store.resource.kind, *key) for store in stores if store.get(key)}
    running = (WorkloadRef.of(each.ref) for each in inventory.workloads)
    known |= {ref for ref in running if (ref.namespace, ref.full_name) == key}
    kinds = {ref: ref.kind.lower() for ref in known}
    refs = sorted(ref for ref, its in kinds.items() if kind.lower() in ("", its, f"{its}s"))
    if not refs:
        raise click.ClickException(f"namespace {namespace} has no job {job} that Leafwise has placed")
    if len(refs) > 1:
        choices = " or ".join(f"{kinds[ref]}/{name}" for ref in refs)
        raise click.ClickException(f"several kinds have that name: say {choices}")
    workload = next((each for each in inventory.workloads if each.ref == refs[0]), None)
    if workload is None:
        raise click.ClickException(f"{refs[0]} is not running; `leafwise explain {job}` says why")
    if workload.serves and not workload.slo:
        raise click.ClickException(f"{refs[0]} has no SLO to check: that takes an InferenceJob's spec.slo")
    return workload


def _lines(found: Json) -> Iterator[str]:
    yield f"{found['job']}: {found['verdict']}"
    yield found["summary"]
    yield from (f"Note: {notice['message']}" for notice in found.get("notices", ()))
    if rows := list(_rows(found)):
        yield f"\nOver the last {found['windowSeconds']} s:"
        yield from (f"  {label:<22}{text}" for label, text in rows)
    yield f"\nNext: {found['nextStep']}"


def _rows(found: Json) -> Iterator[tuple[str, str]]:
    for name, figure in found.get("evidence", {}).items():
        label, form = _EVIDENCE[name]
        yield label, form.format(figure["value"]) + (f" ({figure['where']})" if "where" in figure else "")
    traffic = found.get("traffic", {})
    if (measured := traffic.get("measuredGbps")) is not None:
        predicted = traffic["predictedGbps"]
        model = "spec.traffic would add a prediction"
        if predicted is not None:
            model = f"the model predicts {_GBPS.format(predicted)}"
        yield "Sent by a node", f"{_GBPS.format(measured)}; {model}"
    if idle := found.get("idle"):
        cost = "" if idle["cost"] is None else f", costing {idle['cost']:,.2f}"
        yield "Idle", f"{'at least ' * idle['lowerBound']}{idle['gpuSeconds']:,} GPU-seconds{cost}"
    yield from (("Degraded", link["message"]) for link in found["degradedLinks"][:10])
