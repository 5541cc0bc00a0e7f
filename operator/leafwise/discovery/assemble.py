"""From a list of cables to the most compact FabricSpec that says the same."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pydantic import ValidationError

from leafwise.api.fabric import MAX_HOSTLIST_LENGTH, FabricSpec, SwitchSpec, WiringEntry
from leafwise.api.network import MAX_RAILS
from leafwise.discovery.cables import CableSurvey, DiscoveryError, HostCable, SwitchCable, Uplink
from leafwise.discovery.rails import assign_rails
from leafwise.discovery.tiers import declared_tree, switch_tree
from leafwise.fabric import hostlist
from leafwise.fabric.names import natural_key

Row = tuple[str, ...]
"""One name for each rail."""


def fabric_spec(survey: CableSurvey, rails: Sequence[str] = ()) -> FabricSpec:
    """With ``rails``, the devices that have these names are on these rails."""
    host_cables = survey.host_cables
    if not host_cables:
        raise DiscoveryError("; ".join(["no named host is cabled to a switch", *survey.warnings]))
    hosts = assign_rails(host_cables, rails)
    if len(hosts) > hostlist.MAX_HOSTS:
        raise DiscoveryError(f"there are {len(hosts):,} hosts, and the limit is {hostlist.MAX_HOSTS:,}")
    widest = max(hosts, key=lambda host: max(hosts[host]))
    rail_count = max(max(hosts[widest]) + 1, len(rails))
    if rail_count > MAX_RAILS:
        raise DiscoveryError(f"host {widest} has {rail_count} ports, and the limit is {MAX_RAILS}")
    devices = _usual_devices(hosts, rail_count)
    rates = Counter(sorted(cable.gbps for cable in host_cables if cable.gbps))
    link_gbps = round(rates.most_common(1)[0][0]) or None if rates else None
    try:
        return FabricSpec(
            transport=survey.transport,
            link_gbps=link_gbps,
            rails=devices if any(devices) else None,
            wiring=tuple(_wiring(hosts, devices, link_gbps)),
            switches=tuple(_switches(survey, Counter(cable.switch for cable in host_cables))) or None,
        )
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise DiscoveryError(f"the cables do not fit in a Fabric: {place}: {first['msg']}") from None


def _switches(survey: CableSurvey, host_ports: Mapping[str, int]) -> list[SwitchSpec]:
    if uplinks := [cable for cable in survey.cables if isinstance(cable, Uplink)]:
        return declared_tree(uplinks, host_ports)
    return switch_tree((cable for cable in survey.cables if isinstance(cable, SwitchCable)), host_ports)


def _usual_devices(hosts: Mapping[str, Mapping[int, HostCable]], rail_count: int) -> Row:
    return tuple(
        Counter(sorted(own[rail].device for own in hosts.values() if rail in own) or [""]).most_common(1)[0][
            0
        ]
        for rail in range(rail_count)
    )


def _wiring(
    hosts: Mapping[str, Mapping[int, HostCable]], usual: Row, link_gbps: int | None
) -> Iterator[WiringEntry]:
    alike: dict[tuple[Row, Row, tuple[int, ...] | None], list[str]] = defaultdict(list)
    for host in sorted(hosts, key=natural_key):
        own = hosts[host]
        leaves = tuple(own[rail].switch if rail in own else "" for rail in range(len(usual)))
        devices = tuple(own[rail].device if rail in own else "" for rail in range(len(usual)))
        as_usual = all(cable.device == usual[rail] for rail, cable in own.items())
        rates = tuple(round(own[rail].gbps or 0) if rail in own else 0 for rail in range(len(usual)))
        odd_rates = None if set(rates) <= {0, link_gbps} else rates
        alike[leaves, usual if as_usual else devices, odd_rates].append(host)
    for (leaves, devices, odd_rates), names in alike.items():
        for nodes in hostlists(names):
            yield WiringEntry(
                nodes=nodes, leaves=leaves, rails=None if devices == usual else devices, port_gbps=odd_rates
            )


def hostlists(names: Sequence[str]) -> list[str]:
    """One, unless the names fold so badly that it would be too long for its field."""
    nodes = hostlist.compress(names)
    if len(nodes) <= MAX_HOSTLIST_LENGTH or len(names) == 1:
        return [nodes]
    return hostlists(names[: len(names) // 2]) + hostlists(names[len(names) // 2 :])
