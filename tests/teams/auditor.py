"""Checks each plan against the teams' promises, from the pods alone, with sums."""

from collections import Counter

from leafwise.placement.snapshot.allocations import NOMINATED, RESERVED, TERMINATING
from tests.placement import auditor
from tests.placement.builders import GPU, LATENCY


def team_of(ref):
    return ref.split()[1].split("/")[0]


def gpus_of(gang):
    return sum(pods.size * pods.requirements.accelerators for pods in gang.pod_sets)


def settings(world, name):
    return next((each for each in world.policy.teams.listed if each.name == name), None)


def guarantee(world, name):
    promised = sum(each.guaranteed[GPU] for each in world.policy.teams.listed)
    capacity = auditor.GPUS * len(world.installed)
    own = settings(world, name).guaranteed[GPU] if settings(world, name) else 0
    return own if promised <= capacity else own * capacity // promised


def use_by_team(pods):
    used = Counter()
    for pod in pods:
        if pod.kind != TERMINATING:
            used[team_of(pod.ref)] += pod.requirements.accelerators
    return used


def audit(world, cycle):
    auditor.audit(world, cycle)
    plan, states = (
        cycle.result,
        [state for cell in cycle.snapshot.cells.values() for state in cell.nodes.values()],
    )
    set_aside = [pod for state in states for pod in state.allocations if pod.kind in (RESERVED, NOMINATED)]
    demands = {ref: job.gang for ref, job in world.jobs.items()}
    demands |= {ref: server.spec for ref, server in world.servers.items()}
    new = [pod for ref, nodes in plan.starts.items() for pod in demands[ref].allocations(nodes)]
    staying = [pod for pod in auditor.pods_of(world) if pod.ref not in plan.evictions]
    after = use_by_team(staying + new)
    for ref in plan.starts:
        team = settings(world, team_of(ref))
        if team and team.limit and not getattr(demands[ref], "nominated", ()):
            returned = sum(gpus_of(demands[each]) for each in _returning(world, plan, team.name))
            assert after[team.name] - returned <= team.limit[GPU], f"{ref} passes its team's limit"
    _check_evictions(world, plan, use_by_team(auditor.pods_of(world) + new + set_aside))
    for team in world.policy.teams.listed:
        if team.limit and any(pod.kind == RESERVED and team_of(pod.ref) == team.name for pod in set_aside):
            # A job that restarts keeps its share, whatever has been reserved meanwhile.
            restarts = {ref for ref, job in world.jobs.items() if job.gang.nominated}
            used = use_by_team(pod for pod in staying + new + set_aside if pod.ref not in restarts)[team.name]
            assert used <= team.limit[GPU], f"{team.name} reserves past its limit"


def _returning(world, plan, team):
    return [
        ref
        for ref in plan.starts
        if ref in world.jobs and world.jobs[ref].gang.nominated and team_of(ref) == team
    ]


def _check_evictions(world, plan, claimed):
    running = use_by_team(auditor.pods_of(world))
    for ref, eviction in plan.evictions.items():
        loser, winner = team_of(ref), team_of(eviction.for_ref)
        if eviction.reason == "Preempted":
            assert loser == winner or not settings(world, loser), f"{ref} is outranked by another team"
        elif eviction.reason != "RoomReclaimed" and loser != winner:
            assert claimed[loser] > guarantee(world, loser), f"{ref} is evicted from within its guarantee"
        if eviction.reason == "GuaranteeReclaimed":
            assert world.jobs[ref].gang.traffic_class is not LATENCY, f"{ref} serves, and is reclaimed"
            job = world.jobs.get(eviction.for_ref)
            asked = (
                gpus_of(job.gang) if job else world.servers[eviction.for_ref].spec.requirements.accelerators
            )
            lost = sum(gpus_of(world.jobs[each].gang) for each in plan.evictions if team_of(each) == winner)
            assert running[winner] - lost + asked <= guarantee(world, winner), f"{winner} reclaims too much"
