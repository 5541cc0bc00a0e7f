"""The document behind `leafwise teams` and the page's list of teams."""

from leafwise.api.base import Json
from leafwise.api.teams import NO_TEAM
from leafwise.controllers.status.teams import is_worth_listing, team_conditions, team_status
from leafwise.placement.fit.gpus import shown
from leafwise.placement.pending.reasons import listed
from leafwise.placement.teams.borrowing import borrowed_jobs
from leafwise.placement.teams.fencing import fenced_by_service
from leafwise.placement.teams.meters import Meter
from leafwise.placement.teams.queue import borrowing_rank
from leafwise.placement.teams.shares import shares_in
from leafwise.placement.teams.usage import usage_by_team
from leafwise.records.meters import stored_meters
from leafwise.views.report import Report, WorkloadReport
from leafwise.views.splits import least_bulk_use


def teams_document(report: Report) -> Json:
    conditions = team_conditions(report.cache, report.cycle)
    return {
        "teams": team_rows(report),
        "services": fencing_rows(report),
        "problems": [each.message for each in conditions if not each.holds],
    }


def team_rows(report: Report) -> list[Json]:
    """Each has what the policy's status has, with its settings, its namespaces and its borrowed jobs."""
    teams, meters, rows = report.policy.teams, stored_meters(report.cache), []
    for name, usage in usage_by_team(report.cycle).items():
        assert teams is not None
        status = team_status(usage, meters.get(name, Meter()))
        if is_worth_listing(status):
            jobs = (each.gang.ref for each in borrowed_jobs(report.cycle))
            namespaces = (each for each, team in teams.of_namespace.items() if team == name != NO_TEAM)
            rows.append(
                status.model_dump(mode="json", by_alias=True)
                | {"limit": dict(usage.team.limit) or None, "weight": usage.team.weight}
                | {"namespaces": sorted(namespaces)}
                | {"borrowedJobs": sorted(ref for ref in jobs if teams.name_of(ref) == name)}
            )
    return rows


def fencing_rows(report: Report) -> list[Json]:
    """The services that keep the most idle accelerators from training come first."""
    teams, fenced = report.policy.teams, fenced_by_service(report.cycle.snapshot, least_bulk_use(report))
    return [
        {
            "name": ref,
            "team": teams.name_of(ref) if teams else None,
            "idleReserved": shown(each.reserved),
            "idleClosed": shown(each.closed),
            "idleClosedAlone": shown(each.closed_alone),
        }
        for ref, each in sorted(fenced.items(), key=lambda pair: -pair[1].reserved - pair[1].closed)
    ]


def share_note(report: Report, workload: WorkloadReport) -> str:
    """The figures behind a waiting workload's place among the teams. Empty if they have no bearing."""
    teams, demand = report.policy.teams, workload.demand
    if teams is None or demand is None or workload.pending is None:
        return ""
    asked, team = teams.asked_by(demand.pod_sets), teams.by_name[teams.name_of(demand.ref)]
    if not asked or demand.ref in report.plan.nominations:
        return ""
    shares, resource = shares_in(report.cycle.snapshot, teams), asked[0][0]
    used, guaranteed = shares.used(team.name)[resource], shares.guaranteed(team.name)[resource]
    if team.name == NO_TEAM:
        text = f"The namespaces in no team use {used} of {resource}, with no guarantee."
    else:
        limit = f" and a limit of {team.limit[resource]}" if resource in team.limit else ""
        text = f"Team {team.name} uses {used} of {resource}, with a guarantee of {guaranteed}{limit}."
    if demand.ref in report.cycle.within_guarantee or not workload.pending.position:
        return text

    def rank(name: str) -> float:
        return borrowing_rank(shares, name, report.inputs.recently_borrowed.get(name, 0))

    queued = {teams.name_of(ref) for ref, pending in report.plan.pending.items() if pending.position}
    ahead = sorted(
        (name for name in queued if rank(name) < rank(team.name)), key=lambda name: (rank(name), name)
    )
    if ahead:
        text += (
            f" Ahead of it, for having borrowed less for their weight, now and recently: {listed(ahead, 6)}."
        )
    return text
