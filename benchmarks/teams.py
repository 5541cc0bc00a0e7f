"""Teams: `python -m benchmarks.teams flood` and `python -m benchmarks.teams decision`.

`flood` simulates five teams on 64 nodes. One offers more than the whole cluster can do, and the others stay
mostly within their guarantees. `decision` times one plan with a long queue, with teams and without.
"""

import argparse
import gc
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

from benchmarks.decision import Cluster as BusyCluster
from leafwise.api.partition import LaneMarks, Lanes, Partition
from leafwise.controllers.runner import GC_THRESHOLD
from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.planner import plan
from leafwise.placement.teams.model import Team, Teams
from leafwise.simulation.cluster import GPU, Cluster
from leafwise.simulation.engine import JobHistory
from leafwise.simulation.policies import LEAFWISE, Setting, replay
from leafwise.simulation.scores import gpus_of, p95, score, wait_of
from leafwise.simulation.workload import SERVING_TEAM, Mix, Workload, from_trace, reference

FLOODING, OTHERS = "flood", ("a", "b", "c", "d")
FLOOD_LOAD = 1.2
OTHERS_LOAD = 0.5
"""As a share of each one's guarantee."""
LANES = Partition(lanes=Lanes(latency=LaneMarks(service_level=1), bulk=LaneMarks(service_level=0)))
NO_SERVING = (0.0, 0.0)


def teams_of(listed: Sequence[Team]) -> Teams:
    return Teams(tuple(listed), {each.name: each.name for each in listed}, frozenset({GPU}))


def flooded(cluster: Cluster, guarantee: int, mix: Mix, seed: int) -> Workload:
    """Each team's jobs are a reference workload of its own, in gangs of up to 8 nodes."""
    small = Cluster(build_graph("compute", rail_optimised(1, 16, rails=8, groups_per_spine=2)))
    offered = {FLOODING: FLOOD_LOAD * cluster.gpus} | dict.fromkeys(OTHERS, OTHERS_LOAD * guarantee)
    jobs = [
        replace(job, team=team)
        for index, (team, gpus) in enumerate(offered.items())
        for job in reference(
            small, replace(mix, load=gpus / small.gpus, serving=NO_SERVING), 10 * seed + index
        ).jobs
    ]
    return from_trace(jobs, cluster, mix, seed)


def flood(seeds: Sequence[int], days: float) -> None:
    cluster = Cluster(build_graph("compute", rail_optimised(2, 32, rails=8, groups_per_spine=2)))
    print("| cluster | queue | p95 wait within a guarantee | utilisation | useful | evictions a day |")
    print("| --- | --- | --- | --- | --- | --- |")
    cases = (
        ("training only", 96, NO_SERVING, Partition()),
        ("with a service, lanes", 72, Mix.serving, LANES),
    )
    for title, guarantee, serving, partition in cases:
        listed = [Team(name, {GPU: guarantee}) for name in (FLOODING, *OTHERS)]
        listed += [Team(SERVING_TEAM, {GPU: int(serving[1] * cluster.gpus)})] * (serving != NO_SERVING)
        for teams in (None, teams_of(listed)):
            setting = Setting(cluster=cluster, policy=Policy(teams=teams), partition=partition)
            waits, figures = [], []
            for seed in seeds:
                workload = flooded(cluster, guarantee, Mix(days=days, serving=serving), seed)
                outcome = replay(LEAFWISE, setting, workload, seed)
                scores = score(outcome, cluster, workload, 0)
                waits += [wait_of(each, workload) for each in within(outcome.records, guarantee)]
                done = sum((each.job.duration - each.remaining) * gpus_of(each) for each in outcome.records)
                done += outcome.served_replica_seconds * cluster.gpus_per_node
                rate = (scores["evictions"] or 0) / workload.end * 86_400
                figures.append((scores["utilisation"] or 0, done / cluster.gpus / workload.end, rate))
            busy, useful, evictions = map(fmean, zip(*figures, strict=True))
            print(
                f"| {title} | {'teams' if teams else 'one'} | {p95(waits):,.0f} s | {busy:.1%} | "
                f"{useful:.1%} | {evictions:.0f} |",
                flush=True,
            )


def within(records: Sequence[JobHistory], guarantee: int) -> list[JobHistory]:
    """The other teams' jobs that arrived within a guarantee, whether or not the queue knows of teams."""
    unfinished: dict[str, list[JobHistory]] = {team: [] for team in OTHERS}
    found = []
    for record in records:
        team, now = record.job.team, record.job.submitted
        if team in unfinished:
            earlier = (each for each in unfinished[team] if each.finished is None or each.finished > now)
            unfinished[team] = [*earlier, record]
            if sum(map(gpus_of, unfinished[team])) <= guarantee:
                found.append(record)
    return found


def decision(nodes: int, team_count: int, waiting: int, rounds: int) -> None:
    """The cluster is full. Between two plans one job ends, and whatever the plan starts is started."""
    guarantee = nodes * 8 // team_count // 2
    names = [f"team-{number}" for number in range(team_count)]
    shared = teams_of([Team(name, {GPU: guarantee}, weight=1 + len(name) % 2) for name in names])
    times: dict[bool, list[float]] = {False: [], True: []}
    for has_teams in (False, True) * 2:
        chance, cluster = random.Random(1), BusyCluster(nodes, 1, 1)
        for ref in list(cluster.running):
            cluster.cluster_state.set_allocations(ref, ())
        cluster.running.clear()
        gangs = {}
        for number in range(waiting + nodes):
            ref = f"TrainingJob {chance.choice(names)}/job-{number}"
            gangs[ref] = replace(cluster.gang(ref, chance.choice([1, 2, 4, 8])), created=number)
        policy = Policy(teams=shared if has_teams else None)
        for number in range(rounds + 1):
            queue = list(gangs.values())[: waiting if number else nodes]
            inputs = SchedulingInput(
                gangs=queue, services=[cluster.service], running=list(cluster.running.values())
            )
            before = time.process_time()
            result = plan(cluster.cluster_state.snapshot(), inputs, policy, now=1000)
            times[has_teams] += [time.process_time() - before] * bool(number)
            for ref in result.starts.keys() & gangs.keys():
                cluster.start(gangs.pop(ref), result.starts[ref])
            for ref in {*result.evictions, chance.choice(list(cluster.running))}:
                cluster.cluster_state.set_allocations(ref, ())
                del cluster.running[ref]
    without, shared_out = (median(times[each]) * 1000 for each in (False, True))
    print(
        f"{nodes} nodes, {waiting} waiting jobs, median CPU time of a plan: {without:.0f} ms with no teams, "
        f"{shared_out:.0f} ms with {team_count} ({shared_out / without:.2f}x)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["flood", "decision"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--days", type=float, default=4, help="After the three that the generator adds.")
    parser.add_argument("--nodes", type=int, nargs="+", default=[120, 1000])
    arguments = parser.parse_args()
    gc.set_threshold(GC_THRESHOLD)
    if arguments.part == "flood":
        flood(arguments.seeds, arguments.days)
    for nodes in arguments.nodes if arguments.part == "decision" else ():
        decision(nodes, team_count=50, waiting=5000, rounds=10)


if __name__ == "__main__":
    main()
