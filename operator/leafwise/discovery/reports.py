"""Cables from the agents' reports."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from leafwise.api.fabric import Transport
from leafwise.api.link_report import Port
from leafwise.discovery.cables import CableSurvey, HostCable, SwitchCable
from leafwise.fabric.names import distinct_names

_ETHERNET = {Transport.ROCE, Transport.ETHERNET}


def read(
    reports: Mapping[str, Sequence[Port]], transport: Transport | None, *, by_device: bool
) -> CableSurvey:
    """With ``by_device`` the caller goes on to choose devices, so RDMA or none does not narrow them."""
    present = {port.transport for ports in reports.values() for port in ports}
    if transport is None:
        wanted = present if by_device else {next((each for each in Transport if each in present), None)}
    elif transport in _ETHERNET and (by_device or transport not in present):
        wanted = set(_ETHERNET)
    else:
        wanted = {transport}
    ports = [(node, port) for node in sorted(reports) for port in reports[node] if port.transport in wanted]
    names = distinct_names({port.leaf_id or port.leaf: port.leaf for _, port in ports})
    on_leaf: dict[str, list[Port]] = defaultdict(list)
    cables = []
    for node, port in ports:
        leaf = names[port.leaf_id or port.leaf]
        on_leaf[leaf].append(port)
        cables.append(HostCable(node, port.device, leaf, port.gbps, port.lanes))
    only = next(iter(wanted)) if len(wanted) == 1 else None
    return CableSurvey(cables=(*cables, *_uplinks(on_leaf)), transport=transport or only)


def _uplinks(on_leaf: Mapping[str, Sequence[Port]]) -> Iterator[SwitchCable]:
    """A leaf's uplinks are what most of its nodes say, since none of them speaks for the others."""
    listed: set[tuple[str, str]] = set()
    for leaf, ports in on_leaf.items():
        votes = Counter((port.uplinks, port.uplink_gbps) for port in ports if port.uplinks)
        for (peers, gbps), _ in votes.most_common(1):
            for peer in peers:
                if (peer, leaf) not in listed:
                    listed.add((leaf, peer))
                    yield SwitchCable(leaf, peer, gbps / len(peers) if gbps else None)
