"""The settings of the subnet manager, or of the NICs and switches, that a policy's lanes assume.

Each text can be loaded as it is, so all that it has to say is in comments.
"""

import textwrap

from leafwise.api.partition import Lanes
from leafwise.views.errors import ViewError

_DISCLAIMER = (
    "Leafwise cannot set a switch or a NIC, and cannot check that this was applied. It only marks the pods' "
    "traffic. Until the network serves these marks as below, a lane protects nothing."
)

# OpenSM folds a lane that a port lacks onto a lower one, and every port with more than one has these two.
_LATENCY_VL, _BULK_VL = 0, 1
# In units of 4 KB. At 255 there is no limit, and bulk could starve.
_HIGH_LIMIT = 32
# A weight counts 64 bytes, so this is one packet of the largest MTU.
_PACKET = 64

# NVIDIA's defaults put RoCE on 3 and its congestion notices on 6. Latency goes between them.
_BULK_PRIORITY, _LATENCY_PRIORITY, _CNP_PRIORITY = 3, 4, 6
_CNP_DSCPS = (48, 49, 50)
_UNMARKED_DSCPS = {0: "Unmarked traffic", 26: "UCX, where it is given no traffic class,"}


def opensm_settings(lanes: Lanes) -> str:
    """Options for opensm.conf. Raises ViewError unless the service levels tell the classes apart."""
    levels = lanes.latency.service_level, lanes.bulk.service_level
    latency, bulk = _marks(*levels, "serviceLevel", "InfiniBand")
    if latency == 0:
        unmarked = (
            "Unmarked traffic, such as storage and pods that Leafwise does not place, uses SL 0, so it "
            "shares the latency lane. To keep it out, give latency another serviceLevel."
        )
    else:
        unmarked = "Unmarked traffic uses SL 0, so it shares the bulk lane."
    options = {
        "max_vls": 2,
        "sl2vl": ",".join(str(_LATENCY_VL if level == latency else _BULK_VL) for level in range(16)),
        "vlarb_high": f"{_LATENCY_VL}:{3 * _PACKET}",
        "vlarb_low": f"{_BULK_VL}:{_PACKET}",
        "high_limit": _HIGH_LIMIT,
    }
    comments = _comments(
        _DISCLAIMER,
        f"Latency is SL {latency}, on VL {_LATENCY_VL}, which is served first. Bulk is SL {bulk}, on "
        f"VL {_BULK_VL} with every other SL. Bulk gets a turn after each {4 * _HIGH_LIMIT} KB of latency "
        "traffic, so it cannot starve.",
        unmarked,
        "Put these options at the end of opensm.conf on every subnet manager, and restart them. They "
        "replace any QoS tables that you have. max_op_vls must be 2 or more, and the routing engine must not "
        "be one that assigns lanes itself: lash, dfsssp, nue or torus-2QoS.",
    )
    lines = [f"qos_{ports}_{name} {value}" for ports in ("ca", "swe") for name, value in options.items()]
    return "\n".join([*comments, "qos TRUE", *lines])


def roce_settings(lanes: Lanes) -> str:
    """A shell script for the NICs, whose comments give the switches' settings. Raises ViewError unless the
    DSCPs tell the classes apart."""
    latency, bulk = _marks(lanes.latency.dscp, lanes.bulk.dscp, "trafficClass", "RoCE")
    cnp = next(dscp for dscp in _CNP_DSCPS if dscp not in (latency, bulk))
    rows = [
        ("traffic", "DSCP", "priority", "queue", "scheduling", "PFC and ECN"),
        ("congestion notices", cnp, _CNP_PRIORITY, _CNP_PRIORITY, "strict, first", "off"),
        ("latency", latency, _LATENCY_PRIORITY, _LATENCY_PRIORITY, "strict, second", "on"),
        ("bulk", bulk, _BULK_PRIORITY, _BULK_PRIORITY, "weighted, 50%", "on"),
        ("all else", "", 0, 0, "weighted, 50%", "off"),
    ]
    shared = [
        f"{sender} has DSCP {dscp}, so it shares the latency lane. To keep it out, give latency another "
        "trafficClass."
        for dscp, sender in _UNMARKED_DSCPS.items()
        if dscp == latency
    ]
    return "\n".join(
        [
            "#!/bin/sh",
            *_comments(_DISCLAIMER, "On every switch port of the Compute fabric, trust DSCP and set:"),
            *("#   {:<20}{:<6}{:<10}{:<7}{:<16}{}".format(*row) for row in rows),
            "#",
            *_comments(
                "Give latency and bulk a lossless buffer each, on switches and NICs, or a pause for one "
                "stops both. Strict priority has no limit: latency traffic can starve bulk on a full link.",
                *shared,
                "A class that is forced in /sys/class/infiniband/*/tc/*/traffic_class overrules the pods' "
                "marks. Write -1 there, once no running job depends on it.",
                "The rest sets NVIDIA NICs with NVIDIA's driver. Run it as root on every node after each "
                "boot, with the Compute fabric's interfaces as its arguments.",
            ),
            "set -eu",
            ': "${1:?name the interfaces, such as ens1f0np0}"',
            "for nic; do",
            *(f"  {command}" for command in _nic_commands(latency, bulk, cnp)),
            "done",
        ]
    )


def _nic_commands(latency: int, bulk: int, cnp: int) -> list[str]:
    """mlnx_qos refuses --trust together with --dscp2prio. Its lists have one item for each of 0 to 7."""
    lossless, strict = (_BULK_PRIORITY, _LATENCY_PRIORITY), (_LATENCY_PRIORITY, _CNP_PRIORITY)
    queues = ",".join(str(each if each in lossless + strict else 0) for each in range(8))
    algorithms = ",".join("strict" if each in strict else "ets" for each in range(8))
    shares = ",".join("50" if each in (0, _BULK_PRIORITY) else "0" for each in range(8))
    pauses = ",".join("1" if each in lossless else "0" for each in range(8))
    priorities = {latency: _LATENCY_PRIORITY, bulk: _BULK_PRIORITY, cnp: _CNP_PRIORITY}
    flags = [
        "--trust dscp",
        *(f"--dscp2prio set,{dscp},{priority}" for dscp, priority in priorities.items()),
        f"--prio_tc {queues} --tsa {algorithms} --tcbw {shares}",
        f"--pfc {pauses}",
    ]
    congestion_control = {
        **{f"{side}/enable/{priority}": 1 for side in ("roce_np", "roce_rp") for priority in lossless},
        "roce_np/cnp_dscp": cnp,
        "roce_np/cnp_802p_prio": _CNP_PRIORITY,
    }
    return [
        *(f'mlnx_qos -i "$nic" {each}' for each in flags),
        *(f'echo {value} > "/sys/class/net/$nic/ecn/{name}"' for name, value in congestion_control.items()),
    ]


def _marks(latency: int | None, bulk: int | None, field: str, transport: str) -> tuple[int, int]:
    """A valid policy need only tell the classes apart on one of the two transports."""
    if latency is None or bulk is None:
        raise ViewError(f"the lanes have no {field}, which {transport} needs: set it for latency and bulk")
    if latency == bulk:
        mark = "DSCP, the upper six bits of trafficClass" if field == "trafficClass" else field
        raise ViewError(f"{transport} cannot tell the lanes apart: latency and bulk have the same {mark}")
    return latency, bulk


def _comments(*paragraphs: str) -> list[str]:
    """Each paragraph ends with an empty comment."""
    wrapped = (textwrap.wrap(each, 98, break_on_hyphens=False) for each in paragraphs)
    return [f"# {line}".rstrip() for lines in wrapped for line in (*lines, "")]
