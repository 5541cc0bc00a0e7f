"""From LLDP neighbours to cables, for captures that were made on hosts, on switches, or on both.

Capabilities alone do not tell a host from a switch: a Kubernetes node bridges and routes too.
"""

import re
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath

from leafwise.api.fabric import MAX_NAME_LENGTH, Transport
from leafwise.discovery import lldpctl
from leafwise.discovery.cables import Cable, CableSurvey, DiscoveryError, HostCable, SwitchCable
from leafwise.discovery.lldpctl import Neighbour
from leafwise.discovery.roles import HOST_PORT, SWITCH_PORT
from leafwise.discovery.sources import STANDARD_INPUT, InputFile
from leafwise.fabric.hostlist import HOST_NAME
from leafwise.fabric.names import distinct_names, natural_key, without_domain

_SWITCH_SYSTEM = re.compile(r"cumulus|sonic|arista|junos|cisco|onyx|comware|switch", re.IGNORECASE)
_BOND = re.compile(r"bond|team")
_FILE_TRIMMINGS = re.compile(
    r"^lldp(ctl|cli)?([-_]|$|(?=\.))|([-_.]lldp(ctl|cli)?)?(\.(json0?|txt|kv|keyvalue|out|log|gz))*$",
    re.IGNORECASE,
)

Captures = Mapping[str, Sequence[Neighbour]]
"""By the name of the machine that made each."""

_OTHER_PROTOCOLS = ("CDP", "EDP", "FDP", "SONMP")


def read(sources: Sequence[InputFile]) -> CableSurvey:
    captures, warnings = _captures(sources)
    on_switches = {name: found for name, found in captures.items() if _made_on_a_switch(name, found)}
    on_hosts = {name: host_links(name, found) for name, found in captures.items() if name not in on_switches}
    heard = [each for links in on_hosts.values() for each in links.values()]
    heard += (each for found in on_switches.values() for each in found if not _is_host(each, on_switches))
    names = _switch_names(heard, on_switches)

    cables: list[Cable] = [
        HostCable(host, device, names[_chassis(each)], each.gbps)
        for host, links in on_hosts.items()
        for device, each in links.items()
    ]
    cables += _seen_from_switches(on_switches, names, {_short(host) for host in on_hosts if on_hosts[host]})
    if silent := [host for host, links in on_hosts.items() if not links]:
        warnings.append(f"left out {len(silent)} host(s) that hear no switch, such as {silent[0]}")
    warnings += _guess_warnings({host: captures[host] for host in on_hosts})
    nameless = [
        e for found in on_switches.values() for e in found if _is_host(e, on_switches) and not _host(e)
    ]
    if nameless:
        warnings.append(
            f"left out {len(nameless)} port(s) with no host name, such as {_chassis(nameless[0])}"
        )
    if on_switches and not any(isinstance(cable, HostCable) for cable in cables):
        warnings.append(f"{next(iter(on_switches))} is a switch that hears no host: run lldpd on the hosts")
    return CableSurvey(cables=tuple(cables), transport=Transport.ETHERNET, warnings=tuple(warnings))


def host_links(host: str, neighbours: Iterable[Neighbour]) -> dict[str, Neighbour]:
    """The switch port that each of a host's devices is cabled to.

    A switch port counts once, however many devices hear it: the members of a bond, the bond, its VLANs.
    """
    return _pair_ports(host, neighbours)[0]


def _guess_warnings(captures: Captures) -> list[str]:
    guesses = [(host, device) for host, found in captures.items() for device in _pair_ports(host, found)[1]]
    if not guesses:
        return []
    host, device = guesses[0]
    return [
        f"on {len(dict(guesses))} host(s) a port hears several switch ports, as {host} {device} does, so the "
        "pairing of ports with switches is a guess; the members of a bond do this. Capture on the switches "
        "to be sure"
    ]


def _pair_ports(host: str, neighbours: Iterable[Neighbour]) -> tuple[dict[str, Neighbour], list[str]]:
    """The switch port of each device, and the devices that had more than one to choose from."""
    heard: dict[str, list[Neighbour]] = defaultdict(list)
    for each in neighbours:
        if not _is_echo(host, each):
            heard[each.interface].append(each)
    candidates = {device: _likely_switches(found) for device, found in heard.items()}

    def precedence(device: str) -> tuple[object, ...]:
        return bool(_BOND.match(device)), "." in device, len(candidates[device]), natural_key(device)

    links = {}
    guessed = []
    taken: set[tuple[str, str]] = set()
    for device in sorted(candidates, key=precedence):
        free = [each for each in candidates[device] if (_chassis(each), each.port_id) not in taken]
        if len({(_chassis(each), each.port_id) for each in free}) > 1 and not _BOND.match(device):
            guessed.append(device)
        for index, each in enumerate(free if _BOND.match(device) else free[:1]):
            links[f"{device}:{index + 1}" if index else device] = each
            taken.add((_chassis(each), each.port_id))
    return links, guessed


def _likely_switches(heard: list[Neighbour]) -> list[Neighbour]:
    """Several hosts on one port are heard through a switch that is silent itself."""
    heard = [each for each in heard if not each.protocol.startswith(_OTHER_PROTOCOLS)] or heard
    switches = [each for each in heard if not _looks_like_host(each)]
    if not switches:
        switches = [each for each in heard if not HOST_PORT.match(each.port_name)] or heard[: len(heard) == 1]
    return sorted(switches, key=lambda each: (natural_key(each.name[:MAX_NAME_LENGTH]), each.port_id))


def _is_echo(host: str, each: Neighbour) -> bool:
    """A NIC's own switch, or a bridge, can hand a host its own frames."""
    same_port = each.port_id_type == "mac" and each.port_description == each.interface
    return _short(each.name) == _short(host) or (same_port and _looks_like_host(each))


def _looks_like_host(each: Neighbour) -> bool:
    if SWITCH_PORT.match(each.port_name) or _SWITCH_SYSTEM.search(each.description):
        return False
    return (
        "station" in each.capabilities or "Linux" in each.description or bool(HOST_PORT.match(each.port_name))
    )


def _is_host(each: Neighbour, switches: Captures) -> bool:
    return _looks_like_host(each) and each.name not in switches and _short(each.name) not in switches


def _host(each: Neighbour) -> str:
    return each.name if HOST_NAME.fullmatch(each.name) and _short(each.name) != "localhost" else ""


def _made_on_a_switch(name: str, neighbours: Sequence[Neighbour]) -> bool:
    if any(SWITCH_PORT.match(each.interface) for each in neighbours):
        return True
    links = host_links(name, neighbours).values()
    hosts = [each for each in links if _looks_like_host(each) and HOST_PORT.match(each.port_name)]
    return len({_chassis(each) for each in hosts}) > 1 and 2 * len(hosts) >= len(links)


def _short(name: str) -> str:
    return without_domain(name.lower())


def _chassis(each: Neighbour) -> str:
    return each.chassis_id or each.name


def _switch_names(heard: Iterable[Neighbour], captured: Captures) -> dict[str, str]:
    """By chassis. A switch that made a capture goes by that name, with or without its domain."""
    own = {_short(name): name for name in captured}
    names: dict[str, str] = {}
    for each in heard:
        names[_chassis(each)] = names.get(_chassis(each)) or own.get(_short(each.name), each.name)
    return distinct_names(names)


def _seen_from_switches(captures: Captures, names: Mapping[str, str], known: set[str]) -> Iterator[Cable]:
    trunks: dict[tuple[str, str], list[SwitchCable]] = defaultdict(list)
    ports: dict[tuple[str, str], HostCable] = {}
    for switch, neighbours in captures.items():
        front_panel = [each for each in neighbours if SWITCH_PORT.match(each.interface)]
        # Its other ports are for its own management.
        for each in front_panel or neighbours:
            if not _is_host(each, captures):
                peer = names[_chassis(each)]
                trunks[switch, peer].append(SwitchCable(switch, peer, each.gbps))
            elif (host := _host(each)) and _short(host) not in known:
                cable = HostCable(host, each.port_name, switch, each.gbps)
                ports.setdefault((switch, each.interface), cable)
    yield from sorted(ports.values(), key=lambda cable: natural_key(cable.switch))
    for (switch, peer), cables in trunks.items():
        if (len(cables), switch) > (len(trunks.get((peer, switch), ())), peer):
            yield from cables


def _captures(sources: Sequence[InputFile]) -> tuple[dict[str, list[Neighbour]], list[str]]:
    captures: dict[str, list[Neighbour]] = {}
    files: dict[str, str] = {}
    warnings = []
    for source in sources:
        name, neighbours = lldpctl.parse(source)
        if not name and source.name == STANDARD_INPUT:
            name = socket.gethostname()
            warnings.append(f"took standard input to be from this host, {name}; else save it as HOST.json")
        path = PurePath(source.name)
        name = name or _FILE_TRIMMINGS.sub("", path.name) or path.parent.name
        if not HOST_NAME.fullmatch(name):
            raise DiscoveryError(f"{source.name} does not say which host it is from: save it as HOST.json")
        if (other := files.setdefault(name.lower(), source.name)) != source.name:
            raise DiscoveryError(f"{other} and {source.name} are both from {name}: give one for each host")
        longest = max((len(t) for e in neighbours for t in (e.name, e.interface, e.port_name)), default=0)
        if max(longest, len(name)) > 4 * MAX_NAME_LENGTH:
            raise DiscoveryError(f"{source.name} has a name of {longest:,} characters")
        captures[name] = neighbours
    return captures, warnings
