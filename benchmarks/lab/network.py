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

from leafwise.fabric.graph import FabricGraph

SCALE = 200
"""The lab's links are this many times slower than the Fabric's, so that moving packets takes little CPU."""
BUFFER_BYTES = 128 * 1024
CLIENT = "client"
"""A host on the top switch, where requests come into the cluster."""
DEVICE = "eth0"

_SUBNET = "198.18.0"  # Set aside for benchmarks by RFC 2544.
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
    """Making one moves this process into the switches' namespace, for good."""

    def __init__(self, graph: FabricGraph) -> None:
        tops = [switch.name for switch in graph.switches.values() if switch.parent is None]
        if len(graph.rails) > 1 or len(tops) > 1 or not graph.link_gbps or len(graph.attachments) > 250:
            raise LabError(
                "the lab needs a Fabric with linkGbps, one rail, one top switch and 250 nodes at most"
            )
        self._namespaces = {host: _new_namespace() for host in (*graph.attachments, CLIENT)}
        self._switches = _new_namespace()
        self.addresses = {host: f"{_SUBNET}.{index}" for index, host in enumerate(self._namespaces, start=1)}
        self._bridges = {name: f"switch{index}" for index, name in enumerate(graph.switches)}
        self._uplinks = {name: f"up{index}" for index, name in enumerate(graph.switches)}
        for bridge in self._bridges.values():
            _run(f"ip link add name {bridge} up type bridge")
        for index, switch in enumerate(graph.switches.values()):
            if switch.parent:
                _run(f"ip link add name up{index} type veth peer name down{index}")
                self._plug(f"up{index}", switch.name, switch.uplink_gbps)
                self._plug(f"down{index}", switch.parent, switch.uplink_gbps)
        for index, host in enumerate(self._namespaces):
            leaf = tops[0] if host == CLIENT else graph.attachments[host].leaves[0]
            self._cable(host, f"port{index}", leaf, graph.link_gbps)

    def enter(self, host: str) -> None:
        _join(self._namespaces[host])

    def sent_up(self, switch: str) -> int:
        """The bytes that have gone up its uplink so far, headers included, by the kernel's count."""
        (link,) = json.loads(_run(f"ip -statistics -json link show dev {self._uplinks[switch]}"))
        return int(link["stats64"]["tx"]["bytes"])

    @contextmanager
    def _inside(self, host: str) -> Iterator[None]:
        self.enter(host)
        try:
            yield
        finally:
            _join(self._switches)

    def _cable(self, host: str, port: str, leaf: str, gbps: int) -> None:
        namespace = f"/proc/{os.getpid()}/fd/{self._namespaces[host]}"
        _run(f"ip link add name {port} type veth peer name {DEVICE} netns {namespace}")
        self._plug(port, leaf, gbps)
        with self._inside(host):
            _run("ip link set dev lo up")
            # Without segmentation offload, packets queue one by one, as they do on a wire.
            _run(f"ip link set dev {DEVICE} gso_max_segs 1 up")
            _run(f"ip address add {self.addresses[host]}/24 dev {DEVICE} noprefixroute")
            _run(f"ip route add {_SUBNET}.0/24 dev {DEVICE} congctl cubic")
            _shape(DEVICE, gbps)

    def _plug(self, device: str, switch: str, gbps: int | None) -> None:
        _run(f"ip link set dev {device} master {self._bridges[switch]} up")
        if gbps:
            _shape(device, gbps)


def _shape(device: str, gbps: int) -> None:
    rate = round(bytes_per_second(gbps) * 8)
    _run(f"tc qdisc add dev {device} root tbf rate {rate}bit burst 16384 limit {BUFFER_BYTES}")


def _new_namespace() -> int:
    if _libc.unshare(_CLONE_NEWNET):
        reason = os.strerror(ctypes.get_errno())
        raise LabError(f"cannot make a network namespace ({reason}): run as root, or under `unshare -r`")
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _join(namespace: int) -> None:
    if _libc.setns(namespace, _CLONE_NEWNET):
        raise LabError(f"cannot enter a network namespace: {os.strerror(ctypes.get_errno())}")


def _run(command: str) -> str:
    try:
        return subprocess.run(command.split(), check=True, capture_output=True, text=True, timeout=20).stdout
    except FileNotFoundError as error:
        raise LabError(f"{error.filename} was not found: install iproute2") from None
    except subprocess.CalledProcessError as error:
        raise LabError(f"`{command}` failed: {error.stderr.strip()}") from None
