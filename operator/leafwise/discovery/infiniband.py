"""InfiniBand's conventions, whichever tool printed them: node descriptions and link rates."""

import re
from collections.abc import Mapping
from functools import lru_cache

from leafwise.fabric.hostlist import HOST_NAME
from leafwise.fabric.names import distinct_names, without_domain

LANE_GBPS = {
    "SDR": 2.5,
    "DDR": 5,
    "QDR": 10,
    "FDR10": 10,
    "FDR": 14,
    "EDR": 25,
    "HDR": 50,
    "NDR": 100,
    "XDR": 200,
}

_RATE = re.compile(r"([0-9]{1,2})X(\w+)")
_FACTORY_DESCRIPTION = re.compile(
    r"Mellanox Technologies|^(Mellanox|NVIDIA|QLogic|Intel|Voltaire) (?!mlx|HCA)"
    r"|^MT[0-9]+ (ConnectX|ConnectIB|InfiniHost|BlueField)|^(mlx[0-9]_[0-9]+|HCA-[0-9]+)$",
    re.IGNORECASE,
)
_MANAGED_SWITCH = re.compile(r"MF[0-9]+;([^:]+):[^/]*(.*)", re.IGNORECASE)


@lru_cache(maxsize=64)
def link_gbps(rate: str) -> float | None:
    """The nominal rate of a link such as ``4xHDR``."""
    match = _RATE.fullmatch(rate.upper())
    return int(match[1]) * LANE_GBPS[match[2]] if match and match[2] in LANE_GBPS else None


@lru_cache(maxsize=64)
def lanes(rate: str) -> int | None:
    match = _RATE.fullmatch(rate.upper())
    return int(match[1]) or None if match else None


def is_aggregation_node(description: str) -> bool:
    """SHARP's engine inside a switch, which shows as an adapter."""
    return "aggregation node" in description.lower()


def host_and_device(description: str) -> tuple[str, str] | None:
    """From ``gpu-01 mlx5_0``. None for an adapter that its host never named."""
    words = description.split()
    if not words or not HOST_NAME.fullmatch(words[0]) or _FACTORY_DESCRIPTION.search(" ".join(words)):
        return None
    if without_domain(words[0].lower()) == "localhost":
        return None
    return words[0], words[1] if len(words) > 1 else ""


def switch_names(descriptions: Mapping[str, str]) -> dict[str, str]:
    """A distinct name for each switch, by its ID: its own where it has one."""
    return distinct_names({node_id: switch_name(text) for node_id, text in descriptions.items()})


def switch_name(description: str) -> str:
    """Empty for a switch that has none of its own."""
    description = " ".join(description.split())
    if match := _MANAGED_SWITCH.fullmatch(description):
        # "/U1" is the only chip of a plain switch; "/L01/U1" is one of a director's many.
        return match[1] if match[2].upper() == "/U1" else match[1] + match[2].replace("/", "-")
    return "" if _FACTORY_DESCRIPTION.search(description) else description
