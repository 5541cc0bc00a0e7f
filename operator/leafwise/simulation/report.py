"""The simulation report: scores averaged over seeds, as JSON and as a table."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from leafwise.api.base import Json
from leafwise.simulation.parallel import Progress
from leafwise.simulation.policies import Setting, replay
from leafwise.simulation.scores import Scores, score
from leafwise.simulation.team_scores import score_teams
from leafwise.simulation.workload import DAY, Workload


def over_seeds(runs: Sequence[Scores]) -> Json:
    """Each figure's mean, and under `spread` its least and greatest."""
    known = {name: [value for run in runs if (value := run[name]) is not None] for name in runs[0]}
    means: Json = {name: fmean(values) if values else None for name, values in known.items()}
    return means | {"spread": {name: [min(values), max(values)] for name, values in known.items() if values}}


class Run(NamedTuple):
    """The scores of one policy on one seed."""

    scores: Scores
    teams: Mapping[str, Scores]


def scored_run(
    name: str, setting: Setting, workload: Workload, seed: int, gpu_hour_cost: float, progress: Progress
) -> Run:
    outcome = replay(name, setting, workload, seed, progress)
    teams = score_teams(outcome, setting.cluster, workload, setting.policy.teams)
    return Run(score(outcome, setting.cluster, workload, gpu_hour_cost), teams)


def report(setting: Setting, workloads: Mapping[int, Workload], runs: Mapping[str, Sequence[Run]]) -> Json:
    cluster = setting.cluster
    return {
        "fabric": {
            "name": cluster.graph.name,
            "nodes": cluster.size,
            "gpus": cluster.gpus,
            "leafGroups": len(cluster.groups),
            "nvlinkDomains": len(set(cluster.nvlink.values())),
            "transport": setting.transport or cluster.graph.transport,
            "oversubscription": setting.oversubscription,
        },
        "seeds": list(workloads),
        "days": fmean((each.end - each.start) / DAY for each in workloads.values()),
        "realisedLoad": fmean(each.offered_load(cluster) for each in workloads.values()),
        "policies": {name: _of_policy(its) for name, its in runs.items()},
    }


def _of_policy(runs: Sequence[Run]) -> Json:
    teams = {name: over_seeds([run.teams[name] for run in runs]) for name in runs[0].teams}
    return over_seeds([run.scores for run in runs]) | ({"teams": teams} if teams else {})


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.2f}"


_Column = tuple[str, str, Callable[[float], str]]
_OVERVIEW: tuple[_Column, ...] = (
    ("EXPOSURE", "exposure", "{:.1%}".format),
    ("LANE SHARED", "laneShared", "{:.1%}".format),
    ("UNSERVED", "unserved", "{:.3%}".format),
    ("UTILISATION", "utilisation", "{:.1%}".format),
    ("IDLE GPU-H", "idleGpuHours", "{:,.0f}".format),
    ("IDLE COST", "idleCost", "{:,.0f}".format),
    ("EVICTIONS", "evictions", "{:,.0f}".format),
    ("UNFINISHED", "unfinishedJobs", "{:,.0f}".format),
)


def _times(jobs: str) -> tuple[_Column, ...]:
    return tuple(
        (f"{statistic} {figure}".upper(), f"{statistic}{jobs}{figure}Seconds", _hours)
        for figure in ("Jct", "Wait")
        for statistic in ("mean", "p95")
    )


_SECTIONS = (
    ("POLICY", _OVERVIEW),
    ("BULK JOBS (HOURS)", (*_times("Bulk"), ("WEIGHTED JCT", "weightedBulkJctSeconds", _hours))),
    ("LARGEST JOBS (HOURS)", _times("Largest")),
    ("ALL JOBS (HOURS)", _times("")),
)
_TEAMS: tuple[_Column, ...] = (
    ("JOBS", "jobs", "{:,.0f}".format),
    ("MEAN WAIT", "meanWaitSeconds", _hours),
    ("P95 WAIT", "p95WaitSeconds", _hours),
    ("P95 IF GUARANTEED", "p95GuaranteedWaitSeconds", _hours),
    ("EVICTIONS", "evictions", "{:,.0f}".format),
    ("GPU TIME", "gpuTime", "{:.1%}".format),
    ("SHARE", "share", "{:.1%}".format),
)
_MOST_TEAMS = 20


def as_table(report: Json) -> str:
    fabric, seeds = report["fabric"], report["seeds"]
    domains = f" and {fabric['nvlinkDomains']} NVLink domains" if fabric["nvlinkDomains"] else ""
    lines = [
        f"Simulated: {fabric['nodes']} nodes in {fabric['leafGroups']} leaf groups{domains}, "
        f"{report['days']:.3g} days, realised load {report['realisedLoad']:.1%}, "
        f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
    ]
    has_lanes = any(scores["laneShared"] for scores in report["policies"].values())
    for title, all_columns in _SECTIONS:
        columns = [column for column in all_columns if has_lanes or column[1] != "laneShared"]
        lines += _section(title, columns, report["policies"], len(seeds) > 1)
    for name, scores in report["policies"].items():
        teams = sorted(scores.get("teams", {}).items(), key=lambda pair: -pair[1]["gpuTime"])
        if teams:
            lines += _section(f"TEAMS: {name} (HOURS)", _TEAMS, dict(teams[:_MOST_TEAMS]), with_spread=False)
        if len(teams) > _MOST_TEAMS:
            lines.append(f"and {len(teams) - _MOST_TEAMS} more, which -o json lists")
    return "\n".join(lines)


def _section(
    title: str, columns: Sequence[_Column], scored: Mapping[str, Json], with_spread: bool
) -> list[str]:
    rows = [[title, *(heading for heading, _, _ in columns)]]
    rows += (
        [name[:63], *(_cell(scores, column, with_spread) for column in columns)]
        for name, scores in scored.items()
    )
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["", *("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)]


def _cell(scores: Json, column: _Column, with_spread: bool) -> str:
    _, name, show = column
    if scores[name] is None:
        return "-"
    if with_spread and name.startswith(("mean", "exposure", "unserved")):
        return f"{show(scores[name])} ({'-'.join(map(show, scores['spread'][name]))})"
    return show(scores[name])
