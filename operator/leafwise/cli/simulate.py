"""``leafwise simulate``: what each policy would make of a workload on a fabric."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click

from leafwise.api.base import Json
from leafwise.api.fabric import Transport
from leafwise.api.fields import DURATION_PATTERN
from leafwise.api.network import Role
from leafwise.api.policy import PlacementPolicySpec
from leafwise.api.traffic import duration_seconds
from leafwise.cli.parameters import Number
from leafwise.cli.policy_file import load_policy
from leafwise.cli.progress import progress_bar
from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.load import load_fabric
from leafwise.fabric.devices import compute_devices
from leafwise.fabric.graph import build_graph
from leafwise.fabric.racks import short_racks
from leafwise.placement.pending.reasons import listed
from leafwise.simulation.cluster import GPU, Cluster
from leafwise.simulation.demand import days_to_measure, read_demand
from leafwise.simulation.errors import SimulationError
from leafwise.simulation.parallel import Simulation, run_all
from leafwise.simulation.policies import NAMES, Setting, rough_seconds
from leafwise.simulation.report import Run, as_table, report, scored_run
from leafwise.simulation.traces import read_trace
from leafwise.simulation.workload import MOST_DAYS, SERVING_TEAM, Job, Mix, Workload, from_trace, reference
from leafwise.views.text import printable
from leafwise.workload.rules import planner_policy, planner_teams

_PLOT_FORMATS = (".png", ".svg", ".pdf")
# The years 2009 to 2036, as a spreadsheet numbers them.
_SPREADSHEET_DAYS = range(40_000, 50_000)

_option = partial(click.option, show_default=True)


def _plot_file(_context: click.Context, _parameter: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in _PLOT_FORMATS:
        raise click.BadParameter(f"the name must end in one of {', '.join(_PLOT_FORMATS)}")
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}")
    if path and not find_spec("matplotlib"):
        raise click.BadParameter("plots need matplotlib: install Leafwise with its extra, as in '.[plot]'")
    return path


def _seconds(_context: click.Context, _parameter: click.Parameter, text: str | None) -> float | None:
    if text is not None and not (re.fullmatch(DURATION_PATTERN, text[:64]) and duration_seconds(text)):
        raise click.BadParameter("it must be a time above zero, such as 2h or 90m")
    return None if text is None else duration_seconds(text)


@click.command("simulate")
@_option(
    "--fabric", required=True, type=Path, metavar="FILE", help="A Fabric, or a dump that discover reads."
)
@_option(
    "--trace", type=Path, metavar="FILE", help="Jobs, as CSV or from sacct. Default: the reference workload."
)
@_option("--load", type=Number(0, 2, min_open=True),
         help="Offered GPU time, serving included. Default: 0.85, or a trace's own.")  # fmt: skip
@_option(
    "--seed", "seeds", type=int, multiple=True, default=[1], metavar="N", help="Repeat it to see the spread."
)
@_option("--policy", "names", type=click.Choice(NAMES), multiple=True, help="May be repeated. Default: all.")
@_option(
    "--days", type=Number(0.01, MOST_DAYS), help="Of the reference workload, after warm-up. Default: 30."
)
@_option("--preemptible", type=Number(0, 1), default=Mix.preemptible,
         help="The preemptible share, unless the trace says.")  # fmt: skip
@_option("--serving", type=Number(0, 1), nargs=2, default=Mix.serving, metavar="NIGHT PEAK",
         help="The share of the GPUs that serving wants.")  # fmt: skip
@_option("--demand", type=Path, metavar="FILE",
         help="A recorded serving demand, as CSV of a time and a load. Default: a daily wave.")  # fmt: skip
@_option("--reserve-ahead", callback=_seconds, metavar="TIME", help="The service's reserveAhead, such as 2h.")
@_option("--placement-policy", type=Path, metavar="FILE", help="Run leafwise under this PlacementPolicy.")
@_option("--headroom-percent", type=click.IntRange(0, 100),
         help="Overrules the PlacementPolicy's latency.headroomPercent, whose default is 5.")  # fmt: skip
@_option("--gpus-per-node", type=click.IntRange(1, 128), default=8, help="Every node has this many.")
@_option("--nvlink-domain-size", type=click.IntRange(2, 1024), metavar="N",
         help="The nodes in each NVLink domain: 18 for NVL72. Default: there are none.")  # fmt: skip
@_option("--transport", type=click.Choice([each.value for each in Transport], case_sensitive=False),
         help="Replay on this transport instead.")  # fmt: skip
@_option("--oversubscription", type=Number(1, 100), help="Replay with leaf uplinks at this ratio, 3 for 3:1.")
@_option("--gpu-hour-cost", type=Number(0, 1e9), default=2.0, help="What an idle GPU costs an hour.")
@_option("--plot", type=click.Path(dir_okay=False, path_type=Path), callback=_plot_file,
         help="Also draw the result, as PNG, SVG or PDF.")  # fmt: skip
@_option("-o", "--output", type=click.Choice(["table", "json"]), default="table", help="The format.")
def command(
    *,
    fabric: Path,
    trace: Path | None,
    load: float | None,
    seeds: tuple[int, ...],
    names: tuple[str, ...],
    days: float | None,
    preemptible: float,
    serving: tuple[float, float],
    demand: Path | None,
    reserve_ahead: float | None,
    placement_policy: Path | None,
    headroom_percent: int | None,
    gpus_per_node: int,
    nvlink_domain_size: int | None,
    transport: str | None,
    oversubscription: float | None,
    gpu_hour_cost: float,
    plot: Path | None,
    output: str,
) -> None:
    """Replay jobs and a serving demand on a fabric, under Leafwise and other policies.

    \b
    Example:
      leafwise simulate --fabric fabric.yaml --load 0.85 --seed 1 --seed 2
    """
    if serving[0] > serving[1]:
        raise click.BadParameter("the share at night is above the peak", param_hint="--serving")
    if trace and days:
        raise click.UsageError("--days is for the reference workload: a trace is replayed whole")
    spec = load_policy(placement_policy) if placement_policy else PlacementPolicySpec()
    policy = planner_policy(
        spec, planner_teams(spec, {each.name: each.name for each in spec.teams}, frozenset({GPU}))
    )
    if headroom_percent is not None:
        policy = replace(policy, headroom_percent=headroom_percent)
    try:
        recorded = read_demand(demand) if demand else ()
        days = days or (days_to_measure(recorded) if recorded else Mix.days)
        mix = Mix(load=load, days=days, preemptible=preemptible, serving=serving, demand=recorded)
        cluster = Cluster(build_graph(*load_fabric(fabric)), gpus_per_node, nvlink_domain_size)
        if nvlink_domain_size and (warning := short_racks(cluster.nvlink, nvlink_domain_size)):
            _warn(warning)
        if left_out := len(cluster.graph.attachments) - cluster.size:
            _warn(f"hosts left out for having at most half the usual ports: {left_out}")
        make = partial(from_trace, _jobs_that_fit(trace, cluster)) if trace else reference
        workloads = {seed: make(cluster, mix, seed) for seed in seeds}
    except (DiscoveryError, SimulationError) as error:
        raise click.ClickException(str(error)) from None
    _check_policy(spec, cluster)
    _check_teams(spec, workloads[seeds[0]])
    if reserve_ahead and not spec.partition.is_set:
        _warn(
            "with whole leaf groups the peak is kept: --reserve-ahead needs a partition in --placement-policy"
        )
    setting = Setting(
        cluster=cluster,
        policy=policy,
        partition=spec.partition,
        reserve_ahead=reserve_ahead,
        transport=Transport(transport) if transport else None,
        oversubscription=oversubscription,
    )
    result = report(
        setting, workloads, _run(list(dict.fromkeys(names or NAMES)), setting, workloads, gpu_hour_cost)
    )
    click.echo(json.dumps(result, indent=2) if output == "json" else printable(as_table(result).split("\n")))
    if plot:
        _draw(result, plot)


def _warn(text: str) -> None:
    click.echo(f"Warning: {text}", err=True)


def _check_policy(spec: PlacementPolicySpec, cluster: Cluster) -> None:
    rails, devices = (
        spec.partition.latency_rails,
        compute_devices([replace(cluster.graph, role=Role.COMPUTE)]),
    )
    if rails and (max(rails) >= devices.rails or not spec.partition.split(devices.rails)[0]):
        raise click.ClickException(
            f"spec.partition.latencyRails must be some, but not all, of the fabric's {devices.rails} rails, "
            "counted from 0"
        )
    if rails and devices.problem:
        _warn(f"on a cluster the rails could not be split, because {devices.problem}")
    if spec.isolation == "Budgeted":
        _warn("Budgeted is simulated as Strict, which it is without measurements")


def _check_teams(spec: PlacementPolicySpec, workload: Workload) -> None:
    if not spec.teams:
        return
    known, named = {each.name for each in spec.teams}, {job.team for job in workload.jobs} - {""}
    if not named:
        _warn("every job is in no team: give a --trace with a column named team")
    elif named - known:
        _warn(f"the jobs of {listed(map(repr, sorted(named - known)))} are in no team of the policy")
    if workload.reserved and SERVING_TEAM not in known:
        _warn(f"the service is in no team: name one {SERVING_TEAM!r}, or leave it out with --serving 0 0")
    others = {resource for each in spec.teams for resource in (*each.guaranteed, *each.limit)} - {GPU}
    if others:
        _warn(f"the simulated nodes have only {GPU}, so {listed(sorted(others))} is ignored")


def _jobs_that_fit(path: Path, cluster: Cluster) -> list[Job]:
    trace = read_trace(path)
    jobs = [job for job in trace.jobs if job.gpus <= cluster.gpus]
    if not jobs:
        raise SimulationError(f"every job of {path} needs more than the fabric's {cluster.gpus} GPUs")
    first, last = min(job.submitted for job in jobs), max(job.submitted for job in jobs)
    if int(first) in _SPREADSHEET_DAYS and last - first < MOST_DAYS:
        _warn(f"submit times such as {first:g} are read as seconds; write a spreadsheet's dates as ISO 8601")
    if trace.skipped:
        _warn(f"jobs left out because they never ran or had no GPU: {trace.skipped}")
    if too_large := len(trace.jobs) - len(jobs):
        _warn(f"jobs left out because they need more than the fabric's {cluster.gpus} GPUs: {too_large}")
    return jobs


def _run(
    names: Sequence[str], setting: Setting, workloads: dict[int, Workload], gpu_hour_cost: float
) -> dict[str, list[Run]]:
    simulations = [
        Simulation(
            partial(scored_run, name, setting, workload, seed, gpu_hour_cost), rough_seconds(name, workload)
        )
        for name in names
        for seed, workload in workloads.items()
    ]
    try:
        with progress_bar() as progress:
            runs = iter(run_all(simulations, progress))
    except SimulationError as error:
        raise click.ClickException(str(error)) from None
    return {name: [next(runs) for _ in workloads] for name in names}


def _draw(result: Json, path: Path) -> None:
    from leafwise.simulation.plot import draw

    title = f"Simulated: {result['fabric']['nodes']} nodes at {result['realisedLoad']:.0%} load"
    try:
        draw(result["policies"], title, path)
    except OSError as error:
        raise click.ClickException(f"{path}: {error.strerror or error}") from None
