"""A node's InfiniBand ports: their state from sysfs, and their leaves by directed route.

Nothing here sweeps the subnet. A look costs three packets a port, one hop long. The leaf's own cables, which
give its spine, are read when the leaf is new, and rarely after that.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from leafwise.agent.tools import ProbeError, attribute, run_tool
from leafwise.api.fabric import Transport
from leafwise.api.link_report import MAX_UPLINKS, Port
from leafwise.discovery import iblinkinfo, infiniband
from leafwise.fabric.names import natural_key

_LOOKS_BETWEEN_UPLINK_READS = 60
_FIELD = re.compile(r"^([A-Za-z ]+):\.*(.*)$", re.MULTILINE)
_RATE = re.compile(r"\(([0-9]+)X ?(\w*)\)")
_HOST_ADAPTER = re.compile(r" (mlx[0-9]_|HCA-|ibp)[0-9]")


class _Uplinks(NamedTuple):
    switches: tuple[str, ...] | None
    gbps: int | None


class _LocalPort(NamedTuple):
    adapter: str
    number: str
    rate: str

    @property
    def device(self) -> str:
        return self.adapter if self.number == "1" else f"{self.adapter}:{self.number}"

    def ask(self, program: str, *arguments: str) -> str:
        return run_tool(program, "-C", self.adapter, "-P", self.number, *arguments)

    def query(self, what: str, *hops: int) -> dict[str, str]:
        """Of the node at the far end of the cable, or so many ports on from there."""
        route = ",".join(map(str, (0, self.number, *hops)))
        return dict(_FIELD.findall(self.ask("smpquery", "-D", what, route)))


class InfiniBandProbe:
    def __init__(self, sysfs: Path) -> None:
        self._adapters = sysfs / "class" / "infiniband"
        self._uplinks: dict[str, _Uplinks] = {}
        self._looks = 0

    def look(self) -> tuple[list[Port], list[str]]:
        """The ports that reach a switch, and what went wrong with the others."""
        if self._looks % _LOOKS_BETWEEN_UPLINK_READS == 0:
            self._uplinks.clear()
        self._looks += 1
        ports: list[Port] = []
        problems = []
        for local in self._linked_ports():
            try:
                ports += self._far_end(local)
            except ProbeError as error:
                problems.append(f"{local.device}: {error}")
        return ports, problems

    def _linked_ports(self) -> Iterator[_LocalPort]:
        for port in sorted(self._adapters.glob("*/ports/*")):
            adapter = port.parent.parent
            is_virtual = (adapter / "device" / "physfn").exists()
            is_infiniband = attribute(port / "link_layer") in ("InfiniBand", "")
            if is_infiniband and not is_virtual and "LinkUp" in attribute(port / "phys_state"):
                rate = _RATE.search(attribute(port / "rate"))
                yield _LocalPort(adapter.name, port.name, f"{rate[1]}x{rate[2] or 'SDR'}" if rate else "")

    def _far_end(self, local: _LocalPort) -> Iterator[Port]:
        info = local.query("nodeinfo")
        if info.get("NodeType") != "Switch":
            return
        leaf_id = _switch_id(info.get("Guid", ""))
        name = infiniband.switch_name(local.query("nodedesc").get("Node Description", ""))
        if leaf_id not in self._uplinks:
            self._uplinks[leaf_id] = _read_uplinks(local)
        gbps = infiniband.link_gbps(local.rate)
        yield Port(
            device=local.device,
            transport=Transport.INFINIBAND,
            leaf=name or leaf_id,
            leaf_id=leaf_id,
            gbps=round(gbps) if gbps else None,
            lanes=infiniband.lanes(local.rate),
            uplinks=self._uplinks[leaf_id].switches,
            uplink_gbps=self._uplinks[leaf_id].gbps,
        )


def _switch_id(guid: str) -> str:
    return f"S-{guid.lower().removeprefix('0x')}"


def _read_uplinks(local: _LocalPort) -> _Uplinks:
    lines = local.ask("iblinkinfo", "--line", "-D", f"0,{local.number}").splitlines()
    links = [
        link for link in map(iblinkinfo.parse_line, lines) if link and link.peer_guid not in ("", link.guid)
    ]
    one_to_each_peer = {link.peer_guid: link for link in links}
    switches = {guid for guid, link in one_to_each_peer.items() if _leads_to_a_switch(local, link)}
    uplinks = [link for link in links if link.peer_guid in switches]
    names = {infiniband.switch_name(link.peer_description) or _switch_id(link.peer_guid) for link in uplinks}
    rates = [infiniband.link_gbps(link.rate) or 0 for link in uplinks]
    listed = tuple(sorted(names, key=natural_key)[:MAX_UPLINKS])
    return _Uplinks(listed or None, round(sum(rates)) or None if all(rates) else None)


def _leads_to_a_switch(local: _LocalPort, link: iblinkinfo.LinkLine) -> bool:
    """It asks only where the line leaves a doubt. No adapter has a ninth port."""
    if _HOST_ADAPTER.search(link.peer_description) or infiniband.is_aggregation_node(link.peer_description):
        return False
    return link.peer_port > 8 or local.query("nodeinfo", link.port).get("NodeType") == "Switch"
