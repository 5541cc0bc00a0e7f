"""What the name of a device or of a port suggests: a host, or a switch."""

import re
from enum import Enum
from functools import lru_cache

SWITCH_PORT = re.compile(r"swp[0-9]|[a-z-]*ethernet ?[0-9]|[a-z-]+[0-9]+/[0-9]", re.IGNORECASE)
HOST_PORT = re.compile(r"(eth|em|ib|bond|rdma|mlx[0-9]_)[0-9]|en[opsx][0-9a-f]|p[0-9]+p[0-9]", re.IGNORECASE)

# Names that people write in a plan, and that no machine announces.
_PLANNED_HOST_PORT = re.compile(r"(hca|nic|rail|roce|hsn)[-_ ]?[0-9]|ib[pso][0-9]", re.IGNORECASE)
_SWITCH_WORD = re.compile(r"leaf|spine|switch|^(ib|eth|oob|[apd])?(sw|tor|core|agg|lf|fanout)$")
_HOST_WORD = re.compile(r"gpu|node|host|server|compute|worker|login|[dh]gx|^(srv|cn|nid|n)$")


class DeviceRole(Enum):
    HOST = "host"
    SWITCH = "switch"


def role_by_port(port: str) -> DeviceRole | None:
    if SWITCH_PORT.match(port):
        return DeviceRole.SWITCH
    return DeviceRole.HOST if HOST_PORT.match(port) or _PLANNED_HOST_PORT.match(port) else None


@lru_cache(maxsize=4096)
def role_by_name(name: str) -> DeviceRole | None:
    """None where it has words for both, as ``leaf1-gpu3`` and ``gpu-leaf1`` have, or for neither."""
    words = re.findall(r"[a-z]+", name.lower().partition(".")[0])
    is_switch = any(map(_SWITCH_WORD.search, words))
    if is_switch == any(map(_HOST_WORD.search, words)):
        return None
    return DeviceRole.SWITCH if is_switch else DeviceRole.HOST


def name_pattern(name: str) -> str:
    """The name without its numbers, which devices of one kind tend to share."""
    return re.sub(r"[0-9]+", "", name.lower())
