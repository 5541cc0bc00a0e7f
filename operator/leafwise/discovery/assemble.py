"""From a list of cables to the most compact FabricSpec that says the same."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pydantic import ValidationError

from leafwise.api.fabric import MAX_HOSTLIST_LENGTH, FabricSpec, Wiring
from leafwise.api.network import MAX_RAILS
from leafwise.discovery.cables import DiscoveryError, HostCable, Survey, SwitchCable
from leafwise.discovery.rails import assign_rails
from leafwise.discovery.tiers import switch_tree
from leafwise.fabric import hostlist
from leafwise.fabric.names import natural_key

Row = tuple[str, ...]
"""One name for each rail."""


def fabric_spec(survey: Survey) -> FabricSpec:
    host_cables = [cable for cable in survey.cables if isinstance(cable, HostCable)]
    if not host_cables:
        raise DiscoveryError("; ".join(["no named host is cabled to a switch", *survey.warnings]))
    hosts = assign_rails(host_cables)
    widest = max(hosts, key=lambda host: max(hosts[host]))
    rail_count = max(hosts[widest]) + 1
    if rail_count > MAX_RAILS:
        raise DiscoveryError(f"host {widest} has {rail_count} ports, and the limit is {MAX_RAILS}")
    devices = _usual_devices(hosts, rail_count)
    rates = Counter(sorted(cable.gbps for cable in host_cables if cable.gbps))
    switch_cables = [cable for cable in survey.cables if isinstance(cable, SwitchCable)]
    try:
        return FabricSpec(
            transport=survey.transport,
            link_gbps=round(rates.most_common(1)[0][0]) if rates else None,
            rails=devices if any(devices) else None,
            wiring=tuple(_wiring(hosts, devices)),
            switches=tuple(switch_tree(switch_cables, Counter(c.switch for c in host_cables))) or None,
        )
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise DiscoveryError(f"the cables do not fit in a Fabric: {place}: {first['msg']}") from None


def _usual_devices(hosts: Mapping[str, Mapping[int, HostCable]], rail_count: int) -> Row:
    return tuple(
        Counter(sorted(own[rail].device for own in hosts.values() if rail in own)).most_common(1)[0][0]
        for rail in range(rail_count)
    )


def _wiring(hosts: Mapping[str, Mapping[int, HostCable]], usual: Row) -> Iterator[Wiring]:
    alike: dict[tuple[Row, Row], list[str]] = defaultdict(list)
    for host in sorted(hosts, key=natural_key):
        own = hosts[host]
        leaves = tuple(own[rail].switch if rail in own else "" for rail in range(len(usual)))
        devices = tuple(own[rail].device if rail in own else "" for rail in range(len(usual)))
        as_usual = all(cable.device == usual[rail] for rail, cable in own.items())
        alike[leaves, usual if as_usual else devices].append(host)
    for (leaves, devices), names in alike.items():
        for nodes in _hostlists(names):
            yield Wiring(nodes=nodes, leaves=leaves, rails=None if devices == usual else devices)


def _hostlists(names: Sequence[str]) -> list[str]:
    """One, unless the names fold so badly that it would be too long for its field."""
    nodes = hostlist.compress(names)
    if len(nodes) <= MAX_HOSTLIST_LENGTH or len(names) == 1:
        return [nodes]
    return _hostlists(names[: len(names) // 2]) + _hostlists(names[len(names) // 2 :])
