"""Where the cables that were found differ from the cables that were planned.

The two come from different tools, which seldom agree on names. Hosts are matched without regard to case or
domain, ports by name where both name them alike, and switches by name or else by the hosts that they serve.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from leafwise.api.fabric import MAX_MESSAGE_LENGTH, Finding
from leafwise.discovery.cables import CableSurvey, HostCable, SwitchCable
from leafwise.discovery.rails import position
from leafwise.discovery.selection import select_ports
from leafwise.fabric.audit import port_finding
from leafwise.fabric.names import natural_key, without_domain

Hosts = dict[str, list[HostCable]]


class Differences(NamedTuple):
    findings: list[Finding]
    warnings: list[str]
    """What was assumed in order to compare them, and what could not be compared."""


def compare(found: CableSurvey, plan: CableSurvey) -> Differences:
    found, plan = _without_other_networks(found, plan), _without_other_networks(plan, found)
    actual, listed = _by_host(found), _by_host(plan)
    host_names = _same_names(listed, actual)
    planned = {host_names.get(host, host): cables for host, cables in listed.items()}
    warnings = []

    switch_names = _same_names(_switches(plan), _switches(found))
    renamed = _by_shared_hosts(planned, actual, switch_names)
    if renamed:
        first = min(renamed, key=natural_key)
        warnings.append(
            f"matched {len(renamed)} of the plan's leaves by their hosts, as their names were not found: "
            f"{first} is taken to be {renamed[first]}"
        )
    switch_names |= renamed

    by_port = _ports_are_named_alike(found, plan)
    if not by_port:
        warnings.append("the plan names ports differently, so a swap between one host's ports does not show")
    findings: list[Finding] = []
    for host in sorted(actual.keys() | planned.keys(), key=natural_key):
        wanted = [
            (cable.device, switch_names.get(cable.switch, cable.switch)) for cable in planned.get(host, ())
        ]
        there = [(cable.device, cable.switch) for cable in actual.get(host, ())]
        findings += _host_differences(host, there, wanted, by_port=by_port)

    trunks, planned_trunks = _trunks(found, {}), _trunks(plan, switch_names)
    if trunks and planned_trunks:
        findings += _trunk_differences(trunks, planned_trunks)
    elif trunks or planned_trunks:
        warnings.append("cables between switches are not compared, as only one side lists them")
    return Differences(findings, warnings)


def _without_other_networks(survey: CableSurvey, other: CableSurvey) -> CableSurvey:
    """A plan often has the management switch, which no dump shows. One that both sides have is compared."""
    common = {c.switch for c in survey.host_cables} - {c.switch for c in select_ports(survey).host_cables}
    foreign = common - _same_names(_switches(survey), _switches(other)).keys()
    return replace(survey, cables=tuple(cable for cable in survey.cables if cable.switch not in foreign))


def _by_host(survey: CableSurvey) -> Hosts:
    hosts: Hosts = defaultdict(list)
    for cable in survey.host_cables:
        hosts[cable.host.lower()].append(cable)
    return hosts


def _switches(survey: CableSurvey) -> set[str]:
    peers = {cable.peer for cable in survey.cables if isinstance(cable, SwitchCable)}
    return peers | {cable.switch for cable in survey.cables}


def _same_names(planned: Iterable[str], found: Iterable[str]) -> dict[str, str]:
    """The found name of each planned one. Either may lack the domain, where that leaves no doubt."""
    short_names: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, names in enumerate((planned, found)):
        for name in names:
            short_names[without_domain(name.lower())][side].append(name)
    same: dict[str, str] = {}
    for short, (in_plan, in_fabric) in short_names.items():
        exact = {name.lower(): name for name in in_fabric}
        same |= {name: exact[name.lower()] for name in in_plan if name.lower() in exact}
        if len(in_plan) == len(in_fabric) == 1 and short in (in_plan[0].lower(), in_fabric[0].lower()):
            same[in_plan[0]] = in_fabric[0]
    return same


def _by_shared_hosts(planned: Hosts, actual: Hosts, known: Mapping[str, str]) -> dict[str, str]:
    """Pairs the leaves whose names only one side has. A port that both name alike counts double."""
    taken = set(known.values())
    votes: Counter[tuple[str, str]] = Counter()
    for host, cables in planned.items():
        for wanted in (cable for cable in cables if cable.switch not in known):
            for there in (cable for cable in actual.get(host, ()) if cable.switch not in taken):
                votes[wanted.switch, there.switch] += 1 + (position(wanted.device) == position(there.device))
    renamed: dict[str, str] = {}
    for name, found_name in sorted(votes, key=lambda pair: (-votes[pair], pair)):
        if name not in renamed and found_name not in taken:
            renamed[name] = found_name
            taken.add(found_name)
    return renamed


def _ports_are_named_alike(found: CableSurvey, plan: CableSurvey) -> bool:
    there, wanted = ({position(cable.device) for cable in survey.host_cables} for survey in (found, plan))
    return "" not in there | wanted and bool(there & wanted)


def _host_differences(
    host: str, there: Sequence[tuple[str, str]], wanted: Sequence[tuple[str, str]], *, by_port: bool
) -> Iterator[Finding]:
    """``there`` and ``wanted`` have each port's name and switch."""
    if not (there and wanted):
        leaves = ", ".join(dict.fromkeys(switch for _, switch in (*there, *wanted)))
        if there:
            kind, message = "NotInPlan", f"{host} is on {leaves}; the plan has no such host"
        else:
            kind, message = "NotCabled", f"{host} was not found; the plan has it on {leaves}"
        yield Finding(type=kind, host=host, message=message[:MAX_MESSAGE_LENGTH])
        return
    for port, switch, planned in _by_port(there, wanted) if by_port else _by_switch(there, wanted):
        if not switch:
            kind, text = "NotCabled", f"is not cabled; the plan has it on {planned}"
        elif not planned:
            kind, text = "NotInPlan", f"is on {switch}; the plan has no such cable"
        else:
            kind, text = "NotAsPlanned", f"is on {switch}; the plan has it on {planned}"
        yield port_finding(kind, host, port or "port", text, switch, planned)


def _by_port(
    there: Iterable[tuple[str, str]], wanted: Iterable[tuple[str, str]]
) -> Iterator[tuple[str, str, str]]:
    """Each port that differs, with its switch and the planned one; "" where there is none."""
    actual, planned = ({position(port[0]): port for port in ports} for ports in (there, wanted))
    for key in sorted(actual.keys() | planned.keys(), key=natural_key):
        name, switch = actual.get(key, ("", ""))
        planned_name, planned_switch = planned.get(key, ("", ""))
        if switch != planned_switch:
            yield name or planned_name, switch, planned_switch


def _by_switch(
    there: Sequence[tuple[str, str]], wanted: Sequence[tuple[str, str]]
) -> Iterator[tuple[str, str, str]]:
    """The same, where only the number of cables to each switch can be compared."""
    extra, absent = _surplus(there, wanted), _surplus(wanted, there)
    for (name, switch), (planned_name, planned) in zip_longest(extra, absent, fillvalue=("", "")):
        yield name or planned_name, switch, planned


def _surplus(ports: Iterable[tuple[str, str]], others: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    left = Counter(switch for _, switch in others)
    # A side with no port names, such as Slurm's, names a leaf once for any number of cables.
    is_counted = any(name for name, _ in others)
    surplus = []
    for name, switch in ports:
        if not left[switch]:
            surplus.append((name, switch))
        elif is_counted:
            left[switch] -= 1
    return surplus


def _trunks(survey: CableSurvey, names: Mapping[str, str]) -> Counter[tuple[str, str]]:
    """How many cables join each pair of switches."""
    trunks: Counter[tuple[str, str]] = Counter()
    for cable in survey.cables:
        if isinstance(cable, SwitchCable):
            one, other = sorted(names.get(name, name) for name in (cable.switch, cable.peer))
            trunks[one, other] += 1
    return trunks


def _trunk_differences(
    found: Counter[tuple[str, str]], planned: Counter[tuple[str, str]]
) -> Iterator[Finding]:
    for pair in sorted(found.keys() | planned.keys()):
        if found[pair] != planned[pair]:
            kind = "NotCabled" if found[pair] < planned[pair] else "NotInPlan"
            message = f"{pair[0]} has {found[pair]} cable(s) to {pair[1]}; the plan has {planned[pair]}"
            yield Finding(type=kind, leaf=pair[0], message=message[:MAX_MESSAGE_LENGTH])
