"""What each team of a trace got in a simulation. The names are keys of the JSON report."""

from collections import defaultdict

from leafwise.api.teams import NO_TEAM
from leafwise.placement.teams.model import Teams
from leafwise.simulation.cluster import GPU, Cluster
from leafwise.simulation.engine import JobHistory, Outcome
from leafwise.simulation.scores import Scores, gpus_of, mean, p95, wait_of
from leafwise.simulation.workload import SERVING_TEAM, Workload


def score_teams(
    outcome: Outcome, cluster: Cluster, workload: Workload, teams: Teams | None
) -> dict[str, Scores]:
    """By team of the policy. If that has none, by team of the trace, where it names several."""
    records: dict[str, list[JobHistory]] = defaultdict(
        list, {name: [] for name in guarantees(cluster, teams)}
    )
    for record in outcome.records:
        if record.job.submitted >= workload.start:
            is_known = record.job.team in teams.of_namespace if teams else bool(record.job.team)
            records[record.job.team if is_known else NO_TEAM].append(record)
    if len(records) < 2 and not teams:
        return {}
    seconds = {name: sum(each.ran * gpus_of(each) for each in its) for name, its in records.items()}
    if SERVING_TEAM in seconds:
        seconds[SERVING_TEAM] += outcome.served_replica_seconds * cluster.gpus_per_node
    due = _shares(cluster, teams, list(records)) if teams else {}
    scores: dict[str, Scores] = {}
    for name, its in records.items():
        waits = [wait_of(each, workload) for each in its]
        guaranteed = [wait for wait, each in zip(waits, its, strict=True) if each.is_guaranteed]
        scores[name] = {
            "jobs": len(its),
            "meanWaitSeconds": mean(waits),
            "p95WaitSeconds": p95(waits),
            "guaranteedJobs": len(guaranteed),
            "p95GuaranteedWaitSeconds": p95(guaranteed),
            "evictions": sum(each.evictions for each in its),
            "gpuHours": seconds[name] / 3600,
            "gpuTime": seconds[name] / (cluster.gpus * (workload.end - workload.start)),
            "share": due.get(name),
        }
    return scores


def guarantees(cluster: Cluster, teams: Teams | None) -> dict[str, int]:
    """The GPUs that each team of the policy is guaranteed on this cluster."""
    stated = {each.name: each.guaranteed.get(GPU, 0) for each in teams.listed} if teams else {}
    promised = max(sum(stated.values()), cluster.gpus)
    return {name: amount * cluster.gpus // promised for name, amount in stated.items()}


def _shares(cluster: Cluster, teams: Teams, names: list[str]) -> dict[str, float]:
    """Each one's part of the cluster if all wanted more: its guarantee, and the rest by weight."""
    due: dict[str, float] = {**dict.fromkeys(names, 0), **guarantees(cluster, teams)}
    limits = {name: teams.by_name[name].limit.get(GPU, cluster.gpus) for name in names}
    for _ in names:
        takers = {name: teams.by_name[name].weight for name in names if due[name] < limits[name]}
        rest = cluster.gpus - sum(due.values())
        for name, weight in takers.items():
            due[name] = min(due[name] + rest * weight / sum(takers.values()), limits[name])
    return {name: amount / cluster.gpus for name, amount in due.items()}
