"""Short ways to write teams. A team's only namespace has its name, and ``job("a/x")`` is job x of team a."""

from leafwise.placement.inputs import Policy
from leafwise.placement.teams.model import Team, Teams
from tests.placement.builders import GPU


def team(name, guaranteed=0, limit=None, weight=1):
    return Team(name, {GPU: guaranteed}, {} if limit is None else {GPU: limit}, weight)


def teams(*listed):
    return Teams(listed, {each.name: each.name for each in listed}, frozenset({GPU}))


def policy(*listed, **fields):
    return Policy(teams=teams(*listed), **fields)


def job(name):
    return f"Job {name}"
