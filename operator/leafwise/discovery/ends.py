"""Cables of which either end may be the host, as inventories and cable plans list them.

Such a file rarely says what a device is. It is worked out from the surest evidence first: what the user or
the file declares, the names of the device and its ports, what it is cabled to, and the devices that it
resembles. What is left is a guess, and is reported as one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from leafwise.api.fabric import MAX_NAME_LENGTH
from leafwise.discovery import infiniband
from leafwise.discovery.cables import Cable, CableSurvey, DiscoveryError, HostCable, SwitchCable
from leafwise.discovery.paths import is_placeholder
from leafwise.discovery.roles import DeviceRole, name_pattern, role_by_name, role_by_port
from leafwise.fabric.hostlist import HOST_NAME
from leafwise.fabric.names import natural_key, without_domain

HOST, SWITCH = DeviceRole.HOST, DeviceRole.SWITCH
Roles = dict[str, DeviceRole]

_SERVICE_PORT = re.compile(
    r"(mgmt|management|bmc|ipmi|idrac|ilo|oob|fxp|psu|power|pwr|outlet|console|serial|ttys)(?![a-z])",
    re.IGNORECASE,
)
_LOCALHOST = re.compile(r"localhost([. ]|$)", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")
_PORT_NUMBER = re.compile(r"(?:port ?)?([0-9]{1,4})", re.IGNORECASE)


class End(NamedTuple):
    device: str
    port: str
    role: DeviceRole | None = None
    """Only where the file says so."""


class Link(NamedTuple):
    near: End
    far: End
    place: str


class LeftOut:
    """Counts the cables that are left out, by reason, so that each reason makes one warning."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = defaultdict(list)

    def add(self, reason: str, place: str) -> None:
        self._places[reason].append(place)

    def warnings(self) -> list[str]:
        return [
            f"left out {len(at)} cable(s) {reason}, such as {at[0]}" for reason, at in self._places.items()
        ]


def survey(
    listed: Iterable[Link], left_out: LeftOut, hosts: Sequence[str] = (), *, host_first: bool = False
) -> CableSurvey:
    """``hosts`` are patterns that match every host. With ``host_first``, the near end usually is one."""
    links = _distinct(listed, left_out)
    ends: dict[str, list[tuple[End, End]]] = defaultdict(list)
    for link in links:
        ends[link.near.device].append((link.near, link.far))
        ends[link.far.device].append((link.far, link.near))
    warnings = []
    if hosts:
        roles = {name: HOST if _matches(name, hosts) else SWITCH for name in ends}
        if links and HOST not in roles.values():
            raise DiscoveryError(f"no device matches {', '.join(hosts)}; the plan has {_some(ends)}")
    else:
        roles = _roles(ends, _only_near(links) if host_first else set())
        guessed = {name: role_by_name(name) or SWITCH for name in ends if name not in roles}
        roles |= guessed
        if links and HOST not in roles.values():
            raise DiscoveryError(
                f"{links[0].place}: no name of a device or a port shows which of {_some(ends)} are hosts: "
                "name them with --hosts PATTERN"
            )
        for role in DeviceRole:
            names = [name for name in guessed if guessed[name] is role]
            if names:
                warnings.append(
                    f"guessed that {len(names)} device(s) are each a {role.value}: {_some(names)}; "
                    "name the hosts with --hosts PATTERN to be sure"
                )
    cables = _cables(links, roles, ends, left_out)
    return CableSurvey(cables=tuple(cables), warnings=(*left_out.warnings(), *warnings))


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names, key=natural_key)
    return ", ".join(ordered[:5]) + (", ..." if len(ordered) > 5 else "")


def _only_near(links: Sequence[Link]) -> set[str]:
    return {link.near.device for link in links} - {link.far.device for link in links}


def _distinct(listed: Iterable[Link], left_out: LeftOut) -> list[Link]:
    """The data cables, each once, with one spelling for each device."""
    data: list[Link] = []
    for link in listed:
        if max(map(len, (*link.near[:2], *link.far[:2]))) > MAX_NAME_LENGTH:
            raise DiscoveryError(f"{link.place} has a name of over {MAX_NAME_LENGTH} characters")
        if any(map(_CONTROL.search, (*link.near[:2], *link.far[:2]))):
            raise DiscoveryError(f"{link.place} has a control character in a name")
        if is_placeholder(link.near.device) or is_placeholder(link.far.device):
            left_out.add("with no device at one end", link.place)
            continue
        near, far = _normalised(link.near), _normalised(link.far)
        if near is None or far is None:
            left_out.add("whose device has only a factory description or `localhost` for a name", link.place)
        elif _SERVICE_PORT.match(near.port) or _SERVICE_PORT.match(far.port):
            left_out.add("for management, power or a console", link.place)
        else:
            data.append(Link(near, far, link.place))
    spellings = _spellings([end.device for link in data for end in (link.near, link.far)])
    links: dict[frozenset[tuple[str, str]], Link] = {}
    for link in data:
        near, far = (end._replace(device=spellings[end.device]) for end in (link.near, link.far))
        key = frozenset((end.device, end.port.lower()) for end in (near, far))
        links.setdefault(key, Link(near, far, link.place))
    return list(links.values())


def _spellings(names: Sequence[str]) -> dict[str, str]:
    """The first spelling of each name, with its domain if it has just one. Two would split the device."""
    first: dict[str, str] = {}
    qualified: dict[str, set[str]] = defaultdict(set)
    for name in names:
        spelling = first.setdefault(name.casefold(), name)
        if without_domain(name) != name:
            qualified[without_domain(name).casefold()].add(spelling)
    first |= {short: min(whole) for short, whole in qualified.items() if len(whole) == 1}
    return {name: first[name.casefold()] for name in names}


def _normalised(end: End) -> End | None:
    """UFM names an end by its InfiniBand description, in the device's cell or in the port's.

    None for a factory description, which many devices share.
    """
    device, port, role = end
    name = infiniband.switch_name(device)
    if not name or infiniband.is_aggregation_node(device) or _LOCALHOST.match(device):
        return None
    if device.upper().startswith("MF") and ";" in device:
        return End(name, port, SWITCH)
    host, _, adapter = device.partition(" ")
    number = _PORT_NUMBER.fullmatch(port)
    if role_by_port(adapter) is HOST and (number or not port):
        second_port = f":{int(number[1])}" if number and int(number[1]) > 1 else ""
        return End(host, adapter + second_port, HOST)
    owner, _, rest = port.partition(" ")
    if rest and without_domain(owner.lower()) == without_domain(device.lower()):
        return End(device, rest, role)
    return end


def _roles(ends: Mapping[str, list[tuple[End, End]]], listed_first: set[str]) -> Roles:
    """The role of each device for which there is evidence."""
    roles: Roles = {}
    for name, own in ends.items():
        role = _own_role(name, [end for end, _ in own])
        if role:
            roles[name] = role
    _infer(ends, roles)
    roles |= dict.fromkeys(listed_first - roles.keys(), HOST)
    _infer(ends, roles)
    return roles


def _own_role(name: str, own: Sequence[End]) -> DeviceRole | None:
    """None if nothing shows it, or if the device's name and its ports' disagree."""
    declared = next((end.role for end in own if end.role), None)
    by_port = {role_by_port(end.port) for end in own} - {None}
    # A switch has an eth0 too, for its own management.
    suggested = {SWITCH} if SWITCH in by_port else by_port
    suggested = (suggested | {role_by_name(name)}) - {None}
    return declared or (suggested.pop() if len(suggested) == 1 else None)


def _infer(ends: Mapping[str, list[tuple[End, End]]], roles: Roles) -> None:
    """Adds the devices that a host is cabled to, and those that are named like others of one role."""
    # The second round finds the leaves of the hosts that the first one added.
    for _round in range(2):
        for name, own in ends.items():
            if name not in roles and any(roles.get(peer.device) is HOST for _, peer in own):
                roles[name] = SWITCH
        by_name: dict[str, set[DeviceRole]] = defaultdict(set)
        by_port: dict[str, set[DeviceRole]] = defaultdict(set)
        for name, role in roles.items():
            by_name[name_pattern(name)].add(role)
            for end, _ in ends[name]:
                by_port[name_pattern(end.port)].add(role)
        both_known = len(set(roles.values())) == 2
        for name in ends.keys() - roles.keys():
            alike = by_name[name_pattern(name)]
            # Ports tell nothing until both roles have shown theirs.
            if len(alike) != 1 and both_known:
                alike = {role for end, _ in ends[name] for role in by_port[name_pattern(end.port)]}
            if len(alike) == 1 and role_by_name(name) in (None, *alike):
                roles[name] = next(iter(alike))


def _cables(
    links: Sequence[Link], roles: Roles, ends: Mapping[str, list[tuple[End, End]]], left_out: LeftOut
) -> list[Cable]:
    has_front_panel = {
        name for name, own in ends.items() if any(role_by_port(e.port) is SWITCH for e, _ in own)
    }
    trunks: list[Cable] = []
    ports: dict[tuple[str, str], tuple[HostCable, str]] = {}
    for link in links:
        near, far = sorted((link.near, link.far), key=lambda end: roles[end.device] is SWITCH)
        switches = [end for end in (near, far) if roles[end.device] is SWITCH]
        if not switches:
            left_out.add("between two hosts", link.place)
        elif any(end.port.lower() == "eth0" and end.device in has_front_panel for end in switches):
            left_out.add("for management, power or a console", link.place)
        elif len(switches) == 2:
            trunks.append(SwitchCable(near.device, far.device))
        elif not HOST_NAME.fullmatch(near.device):
            raise DiscoveryError(f"{link.place}: {near.device!r} is not a host name")
        else:
            cable = HostCable(near.device, near.port, far.device)
            first, place = ports.setdefault(
                (near.device, near.port.lower() or far.device), (cable, link.place)
            )
            if first.switch != cable.switch:
                raise DiscoveryError(
                    f"{link.place}: {cable.host} {cable.device} is on {cable.switch}, "
                    f"but on {first.switch} at {place}"
                )
    # Where ports have no names, the order of the rows must not decide the rails.
    return [*sorted((cable for cable, _ in ports.values()), key=lambda c: natural_key(c.switch)), *trunks]
