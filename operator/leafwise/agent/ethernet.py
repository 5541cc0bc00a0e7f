"""A node's Ethernet ports: their leaves from lldpd, and their rate and RDMA device from sysfs."""

from pathlib import Path

from leafwise.agent.tools import ProbeError, attribute, run_tool
from leafwise.api.fabric import MAX_NAME_LENGTH, Transport
from leafwise.api.link_report import Port
from leafwise.discovery import lldpctl
from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.lldp import host_links
from leafwise.discovery.sources import InputFile


class EthernetProbe:
    def __init__(self, node: str, sysfs: Path, lldpd_socket: str | None) -> None:
        self._node = node
        self._interfaces = sysfs / "class" / "net"
        self._socket = ("-u", lldpd_socket) if lldpd_socket else ()

    def look(self) -> tuple[list[Port], list[str]]:
        """The ports that hear a switch, and what went wrong."""
        try:
            text = run_tool("lldpcli", *self._socket, "-f", "json0", "show", "neighbors", "details")
            neighbours = lldpctl.parse(InputFile("the output of lldpcli", text)).neighbours
        except (ProbeError, DiscoveryError) as error:
            return [], [str(error)]
        return [self._port(device, each) for device, each in host_links(self._node, neighbours).items()], []

    def _port(self, device: str, switch: lldpctl.Neighbour) -> Port:
        interface = self._interfaces / switch.interface
        mbps = attribute(interface / "speed")
        has_rdma = (interface / "device" / "infiniband").exists()
        return Port(
            device=device,
            transport=Transport.ROCE if has_rdma else Transport.ETHERNET,
            leaf=(switch.name or switch.chassis_id)[:MAX_NAME_LENGTH],
            leaf_id=switch.chassis_id[:MAX_NAME_LENGTH],
            gbps=round(int(mbps) / 1000 if mbps.isdigit() else switch.gbps or 0) or None,
        )
