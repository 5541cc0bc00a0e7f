"""A Fabric as network namespaces, bridges and shaped veth pairs.

The namespaces have no names and no way out. Only the lab's processes hold them, so the kernel removes
everything when those end, however they end.
"""

import ctypes
import json
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from leafwise.fabric.graph import FabricGraph

SCALE = 200
"""The lab's links are this many times slower than the Fabric's, so that moving packets takes little CPU."""
BUFFER_BYTES = 128 * 1024
CLIENT = "client"
"""A host on the top switch, where requests come into the cluster."""
DEVICE = "eth0"
"""The interface of a host whose Fabric names none."""

_SUBNETS = "198.18"  # Set aside for benchmarks by RFC 2544. Each rail has a /24 of it.
_CLONE_NEWNET = 0x40000000
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None, use_errno=True)


class LabError(Exception):
    pass


def bytes_per_second(fabric_gbps: float) -> float:
    return fabric_gbps * 1e9 / 8 / SCALE


def die_with_parent() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Network:
    """Making one moves this process into the switches' namespace, for good.

    With `first_dscp`, every port has a second queue for packets with that mark, which it always serves first.
    """

    def __init__(self, graph: FabricGraph, first_dscp: int | None = None, mtu: int = 1500) -> None:
        tops = [switch.name for switch in graph.switches.values() if switch.parent is None]
        if len(tops) > 1 or not graph.link_gbps or len(graph.attachments) > 250:
            raise LabError("the lab needs a Fabric with linkGbps, one top switch and 250 nodes at most")
        self._first_dscp, self._mtu = first_dscp, mtu
        self._namespaces = {host: _new_namespace() for host in (*graph.attachments, CLIENT)}
        self._switches = _new_namespace()
        self._numbers = {host: number for number, host in enumerate(self._namespaces, start=1)}
        self._bridges = {name: f"switch{index}" for index, name in enumerate(graph.switches)}
        self._uplinks = {name: f"up{index}" for index, name in enumerate(graph.switches)}
        for bridge in self._bridges.values():
            _run(f"ip link add name {bridge} up type bridge")
        for index, switch in enumerate(graph.switches.values()):
            if switch.parent:
                _run(f"ip link add name up{index} type veth peer name down{index}")
                self._plug(f"up{index}", switch.name, switch.uplink_gbps)
                self._plug(f"down{index}", switch.parent, switch.uplink_gbps)
        for host, attachment in graph.attachments.items():
            for rail, (device, leaf) in enumerate(zip(attachment.devices, attachment.leaves, strict=True)):
                self._cable(host, rail, device or DEVICE, leaf, graph.link_gbps)
        self._cable(CLIENT, 0, DEVICE, tops[0], graph.link_gbps)

    def address(self, host: str, rail: int = 0) -> str:
        return f"{_SUBNETS}.{rail}.{self._numbers[host]}"

    def enter(self, host: str) -> None:
        _join(self._namespaces[host])

    def sent_up(self, switch: str) -> int:
        """The bytes that have gone up its uplink so far, headers included, by the kernel's count."""
        return _sent(self._uplinks[switch])

    def sent_by(self, host: str, device: str) -> int:
        """The bytes that one interface of a host has sent so far."""
        with self._inside(host):
            return _sent(device)

    def forget_neighbours(self) -> None:
        """Empties the ARP caches. The kernel checks an entry seconds after its use, which could be on a rail
        that the next case leaves alone."""
        for host in self._namespaces:
            with self._inside(host):
                _run("ip neighbour flush all")

    def sent_up_first(self, switch: str) -> int:
        """The part of `sent_up` that took the queue which is served first."""
        queues = json.loads(_run(f"tc -statistics -json qdisc show dev {self._uplinks[switch]}"))
        return sum(queue["bytes"] for queue in queues if queue.get("parent") == "1:2")

    @contextmanager
    def _inside(self, host: str) -> Iterator[None]:
        self.enter(host)
        try:
            yield
        finally:
            _join(self._switches)

    def _cable(self, host: str, rail: int, device: str, leaf: str, gbps: int) -> None:
        namespace, port = (
            f"/proc/{os.getpid()}/fd/{self._namespaces[host]}",
            f"port{self._numbers[host]}-{rail}",
        )
        _run(f"ip link add name {port} type veth peer name {device} netns {namespace}")
        self._plug(port, leaf, gbps)
        with self._inside(host):
            _run("ip link set dev lo up")
            # An interface that no program uses must stay silent: no IPv6 discovery, and no answer to ARP for
            # another rail's address.
            _run(f"ip link set dev {device} addrgenmode none")
            Path(f"/proc/sys/net/ipv4/conf/{device}/arp_ignore").write_text("1")
            # Without segmentation offload, packets queue one by one, as they do on a wire.
            _run(f"ip link set dev {device} mtu {self._mtu} gso_max_segs 1 up")
            _run(f"ip address add {self.address(host, rail)}/24 dev {device} noprefixroute")
            _run(f"ip route add {_SUBNETS}.{rail}.0/24 dev {device} congctl cubic")
            self._shape(device, gbps)

    def _plug(self, device: str, switch: str, gbps: int | None) -> None:
        _run(f"ip link set dev {device} mtu {self._mtu} master {self._bridges[switch]} up")
        if gbps:
            self._shape(device, gbps)

    def _shape(self, device: str, gbps: int) -> None:
        rate = f"{round(bytes_per_second(gbps) * 8)}bit"
        if self._first_dscp is None:
            _run(f"tc qdisc add dev {device} root tbf rate {rate} burst 16384 limit {BUFFER_BYTES}")
            return
        # Strict priority from HTB: the first class is promised the whole link, and the other borrows the
        # rest.
        add_class = f"class add dev {device} parent"
        limits = f"ceil {rate} cburst 16384 quantum 16384"
        is_marked = f"ip tos {self._first_dscp << 2:#x} 0xfc"
        commands = (
            f"qdisc add dev {device} root handle 1: htb default 3",
            f"{add_class} 1: classid 1:1 htb rate {rate} burst 16384 {limits}",
            f"{add_class} 1:1 classid 1:2 htb prio 0 rate {rate} burst 16384 {limits}",
            f"{add_class} 1:1 classid 1:3 htb prio 1 rate 8kbit {limits}",
            f"qdisc add dev {device} parent 1:2 bfifo limit {BUFFER_BYTES}",
            f"qdisc add dev {device} parent 1:3 bfifo limit {BUFFER_BYTES}",
            f"filter add dev {device} parent 1: protocol ip u32 match {is_marked} flowid 1:2",
        )
        _run("tc -batch -", "".join(f"{command}\n" for command in commands))


def _sent(device: str) -> int:
    (link,) = json.loads(_run(f"ip -statistics -json link show dev {device}"))
    return int(link["stats64"]["tx"]["bytes"])


def _new_namespace() -> int:
    if _libc.unshare(_CLONE_NEWNET):
        reason = os.strerror(ctypes.get_errno())
        raise LabError(f"cannot make a network namespace ({reason}): run as root, or under `unshare -r`")
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _join(namespace: int) -> None:
    if _libc.setns(namespace, _CLONE_NEWNET):
        raise LabError(f"cannot enter a network namespace: {os.strerror(ctypes.get_errno())}")


def _run(command: str, lines: str = "") -> str:
    try:
        return subprocess.run(
            command.split(), input=lines, check=True, capture_output=True, text=True, timeout=20
        ).stdout
    except FileNotFoundError as error:
        raise LabError(f"{error.filename} was not found: install iproute2") from None
    except subprocess.CalledProcessError as error:
        raise LabError(f"`{command}` failed: {error.stderr.strip()}") from None
