"""Which rail each host port is on.

A rail is a position on the node, so device names decide it and the cabling does not: swapped cables must
show as swapped. Only a host that is built unlike any other takes its rails from the leaves it is cabled to.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from leafwise.discovery.cables import HostCable
from leafwise.fabric.names import natural_key

Layout = tuple[str, ...]
"""A host's cabled devices in order, under names that do not depend on who described them."""

_HCA = re.compile(r"HCA-([0-9]{1,4})(.*)", re.IGNORECASE)
_MLX = re.compile(r"mlx[0-9]_([0-9]{1,4})(.*)", re.IGNORECASE)


def assign_rails(cables: Iterable[HostCable], given: Sequence[str] = ()) -> dict[str, dict[int, HostCable]]:
    """Each host's cables, by rail. ``given`` is the usual device on each, where someone has said so."""
    ports = _ports_by_host(cables)
    layouts = {
        host: tuple(position(cable.device) or f"#{index}" for index, cable in enumerate(own))
        for host, own in ports.items()
    }
    hosts_by_layout = Counter(layouts.values())
    usual = tuple(map(position, given)) or _usual_layout(hosts_by_layout)
    complete = [usual, *sorted(layout for layout in hosts_by_layout if len(layout) == len(usual))]
    rails_of = {layout: _rails_by_device(layout, complete) for layout in hosts_by_layout}

    by_rail = {
        host: dict(zip(rails, ports[host], strict=True))
        for host, layout in layouts.items()
        # With no device names, a short host does not show which of its ports is missing.
        if (rails := rails_of[layout]) is not None and (ports[host][0].device or len(layout) >= len(usual))
    }
    rail_of_leaf = _rail_of_each_leaf(by_rail.values())
    for host, own in ports.items():
        if host not in by_rail:
            by_leaf = {rail_of_leaf[cable.switch]: cable for cable in own if cable.switch in rail_of_leaf}
            by_rail[host] = by_leaf if len(by_leaf) == len(own) else dict(enumerate(own))
    return by_rail


def _ports_by_host(cables: Iterable[HostCable]) -> dict[str, list[HostCable]]:
    ports: dict[str, list[HostCable]] = defaultdict(list)
    for cable in cables:
        ports[cable.host.lower()].append(cable)
    order = {
        device: natural_key(position(device)) for device in {c.device for own in ports.values() for c in own}
    }
    return {min(c.host for c in own): sorted(own, key=lambda c: order[c.device]) for own in ports.values()}


def position(device: str) -> str:
    """``HCA-1`` and ``mlx5_0`` are one port: the OFED scripts count from one, and the kernel from zero."""
    if match := _HCA.fullmatch(device):
        return f"#{int(match[1]) - 1}{match[2]}"
    if match := _MLX.fullmatch(device):
        return f"#{int(match[1])}{match[2]}"
    return device.lower()


def _usual_layout(hosts_by_layout: Mapping[Layout, int]) -> Layout:
    """The one with the most ports in all, or a fuller one that is common too, as when a leaf is down."""
    busiest = max(hosts_by_layout, key=lambda layout: (hosts_by_layout[layout] * len(layout), layout))
    fuller = (
        layout
        for layout, hosts in hosts_by_layout.items()
        if set(busiest) <= set(layout) and 4 * hosts >= hosts_by_layout[busiest]
    )
    return max(fuller, key=lambda layout: (len(layout), hosts_by_layout[layout], layout))


def _rails_by_device(layout: Layout, complete: Sequence[Layout]) -> Sequence[int] | None:
    usual = complete[0]
    if (len(layout) == len(usual) and set(layout) != set(usual)) or len(set(layout)) < len(layout):
        return range(len(layout))
    if set(layout) > set(usual):
        # Extra ports go last, so that one odd host does not renumber everybody's rails.
        extended = [*usual, *(device for device in layout if device not in usual)]
        return [extended.index(device) for device in layout]
    for full in complete:
        if set(layout) <= set(full):
            return [full.index(device) for device in layout]
    return None


def _rail_of_each_leaf(hosts: Iterable[Mapping[int, HostCable]]) -> dict[str, int]:
    votes: dict[str, list[int]] = defaultdict(list)
    for by_rail in hosts:
        for rail, cable in by_rail.items():
            votes[cable.switch].append(rail)
    return {leaf: Counter(sorted(rails)).most_common(1)[0][0] for leaf, rails in votes.items()}
