"""Whether an nccl-tests log measured the fabric or an NVLink domain. Both print the same table."""

import re
from enum import StrEnum

from leafwise.api.traffic import Collective
from leafwise.traffic.collectives import ring_factor
from leafwise.traffic.nccl_log import Log, LogError

_RACK_GPUS = 72
_RACK_NODE_RATE = 4 * 800e9 / 8
"""The most that the NICs of a GB200 or GB300 node carry, in bytes a second."""

# With NCCL_DEBUG=INFO. Where MNNVL is 1, NCCL counts an NVLink domain as one node.
_COMMUNICATOR = re.compile(r" nRanks \d+ nNodes (\d{1,9}) localRanks \d+ localRank \d+ MNNVL ([01])")
_RACK_GPU = re.compile(r"\] NVIDIA (GB[23]00)\b")

_MIXED = (
    "so the test mixes NVLink and the fabric. Run it with NCCL_MNNVL_ENABLE=0 to measure the fabric, or "
    "inside one domain to measure NVLink"
)


class Medium(StrEnum):
    FABRIC = "fabric"
    NVLINK = "nvlink"


def medium_of(text: str, log: Log, nodes: int, given: Medium | None) -> tuple[Medium, list[str]]:
    """What carried the test's traffic, and any warning about that. Raises `LogError`."""
    shown, gpu = _as_nccl_says(text, nodes), _RACK_GPU.search(text)
    if shown and given and shown is not given:
        raise LogError(f"--over is {given}, but NCCL's own lines in the log show {shown}")
    if shown or not gpu:
        return shown or given or Medium.FABRIC, []
    fastest = ring_factor(Collective.ALL_REDUCE, log.ranks) * max(size / time for size, time in log.samples)
    took_nvlink = given is Medium.NVLINK if given else fastest > _RACK_NODE_RATE
    if took_nvlink and log.ranks > _RACK_GPUS:
        raise LogError(f"{log.ranks} {gpu[1]} GPUs are in several NVLink domains, {_MIXED}")
    if given is Medium.FABRIC and fastest > _RACK_NODE_RATE:
        return given, [f"a busbw of {fastest / 1e9:.0f} GB/s on {gpu[1]} nodes suggests that NVLink was on."]
    if given:
        return given, []
    if took_nvlink:
        raise LogError(
            f"a busbw of {fastest / 1e9:.0f} GB/s on {gpu[1]} nodes points to NVLink, not to their NICs. "
            "Add --over nvlink if they are in one domain, or --over fabric if it ran with NCCL_MNNVL_ENABLE=0"
        )
    return Medium.FABRIC, [
        f"{gpu[1]} nodes use NVLink within a rack, so this fit holds only if the test ran with "
        "NCCL_MNNVL_ENABLE=0. If it did, say so with --over fabric."
    ]


def _as_nccl_says(text: str, nodes: int) -> Medium | None:
    found = {(int(parts), on == "1") for parts, on in _COMMUNICATOR.findall(text)}
    if not found:
        return None
    if len({is_on for _, is_on in found}) > 1:
        raise LogError("it has runs with NVLink between nodes and without: give one run")
    domains, is_on = max(found)
    if not is_on or domains >= nodes:
        return Medium.FABRIC
    if domains > 1:
        raise LogError(f"it ran on {domains} NVLink domains, {_MIXED}")
    return Medium.NVLINK
