"""The part of the audit that needs the cables: a Fabric keeps neither widths nor single uplinks."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from leafwise.api.fabric import Finding
from leafwise.discovery.cables import CableSurvey, HostCable, SwitchCable
from leafwise.discovery.rails import position
from leafwise.fabric.audit import port_finding
from leafwise.fabric.capacity import usual


def weak_links(survey: CableSurvey) -> list[Finding]:
    trunks = [
        cable for cable in survey.cables if isinstance(cable, SwitchCable) and cable.switch != cable.peer
    ]
    return [*_narrow_ports(survey.host_cables), *_weak_trunks(trunks)]


def _narrow_ports(cables: list[HostCable]) -> Iterator[Finding]:
    """Held against the same device of the leaf's other hosts, since split cables are narrow by design."""
    peers: dict[tuple[str, str], list[HostCable]] = defaultdict(list)
    if len({cable.lanes for cable in cables}) > 1:
        for cable in cables:
            if cable.lanes:
                peers[cable.switch, position(cable.device)].append(cable)
    for _, alike in sorted(peers.items()):
        wanted = usual(cable.lanes or 0 for cable in alike)
        for cable in alike:
            if cable.lanes and cable.lanes < wanted:
                rate = f" ({cable.gbps:g} Gb/s)" if cable.gbps else ""
                text = f"on {cable.switch} is {cable.lanes}x wide{rate}; its neighbours are {wanted}x"
                yield port_finding("NarrowLink", cable.host, cable.device or "port", text, cable.switch)


def _weak_trunks(cables: list[SwitchCable]) -> Iterator[Finding]:
    """Weak only if it is below the usual at both ends: an older switch is slow on all its links."""
    rates: dict[str, list[float]] = defaultdict(list)
    widths: dict[str, list[float]] = defaultdict(list)
    for cable in cables:
        for end in (cable.switch, cable.peer):
            rates[end].append(cable.gbps or 0)
            widths[end].append(cable.lanes or 0)
    usual_rate = {switch: usual(own) for switch, own in rates.items()}
    usual_width = {switch: usual(own) for switch, own in widths.items()}
    for cable, count in Counter(cables).items():
        rate = min(usual_rate[cable.switch], usual_rate[cable.peer])
        width = min(usual_width[cable.switch], usual_width[cable.peer])
        which = f"{count} link(s) between {cable.switch} and {cable.peer}"
        if cable.lanes and cable.lanes < width:
            text = f"{which}: {cable.lanes}x wide, where their other links are {width}x"
            yield Finding(type="NarrowLink", leaf=cable.switch, message=text)
        elif cable.gbps and cable.gbps < rate:
            text = f"{which}: {cable.gbps:g} Gb/s, where their other links run at {rate:g}"
            yield Finding(type="SlowLink", leaf=cable.switch, message=text)
