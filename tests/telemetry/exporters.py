"""Series as node_exporter, dcgm-exporter, infiniband_exporter, vLLM and Triton write them.

A level is a gauge's value, or a counter's growth each second. `history` plays levels into the past,
with the flaws of real scrapes, and `Live` serves them as time passes.
"""

import json
import math
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.telemetry.backfill import Samples
from tests.telemetry.servers import Handler, reply

LINE_RATE = 50e9
END = 1_700_002_800
SENTINEL = 9223372036854775794
VLLM_BUCKETS = (0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, math.inf)
SPELLINGS = ("address", "uname", "relabelled", "domain", "pod")
"""How series name their node. Each also has its own spelling of dcgm-exporter's labels."""


class Series(NamedTuple):
    name: str
    labels: Mapping[str, str]
    level: float
    counts: bool = False

    def text(self) -> str:
        pairs = (f"{key}={json.dumps(value)}" for key, value in self.labels.items())
        return f"{self.name}{{{','.join(pairs)}}}"


@dataclass
class Machine:
    """A node whose GPUs are hard at work. None is a metric that is not exported."""

    sm: float | None = 0.88
    tensor: float | None = 0.5
    utilisation: float | None = 0.99
    clock: float = 1980
    first_gpu: Mapping[str, float] = field(default_factory=dict)
    """Where GPU 0 differs, by the fields above."""
    nic: float | None = 0.1
    """Of the line rate, each way."""
    second_nic: float | None = None
    """Where mlx5_1 differs."""
    upload: float = 0
    """Of the line rate, sent and not received."""
    wait: float = 1e5
    cnps: float = 0
    paused: float | None = None
    errors: float = 0
    """This and the next three are about mlx5_1 alone."""
    flaps: float = 0
    state: int = 4
    rate: float = LINE_RATE
    tcp: float = 1e6
    download: float = 0
    disk: float | None = 0.05
    stall: float | None = 0.01
    storage_nic: float | None = None
    nfs_written: float | None = None


def address(number: int) -> str:
    return f"192.0.2.{number + 1}"


def node_series(
    node: str, number: int, machine: Machine, spelling: str = "relabelled", pod: tuple[str, str] = ("", "")
) -> Iterator[Series]:
    host = {
        "address": {"instance": f"{address(number)}:9100"},
        "uname": {"instance": f"198.51.100.{number}:9100"},
        "relabelled": {"instance": f"[2001:db8::{number}]:9100", "node": node},
        "domain": {"instance": f"{node.upper()}.example.com:9100"},
        "pod": {"instance": f"198.51.100.{number}:9100", "namespace": "system", "pod": f"exporter-{node}"},
    }[spelling]
    if spelling == "uname":
        yield Series("node_uname_info", {**host, "nodename": node}, 1)
    for name, labels, level in _node_exporter(machine):
        if level is not None:
            yield Series(name, host | labels, level, name.endswith(("_total", "_duration")))
    own, exported = (dict(zip((f"{p}namespace", f"{p}pod"), pod, strict=True)) for p in ("", "exported_"))
    target = {"namespace": "system", "pod": f"exporter-{node}"}
    dcgm = {"instance": f"203.0.113.{number}:9400"} | {
        "address": {"instance": f"{address(number)}:9400"},
        "uname": {"Hostname": node, **own},
        "relabelled": {"hostname": node, **target, **exported},
        "domain": {"Hostname": f"{node}.example.com"},
        "pod": {"Hostname": f"exporter-{node}", **target, **exported},
    }[spelling]
    for gpu in range(4):
        levels = vars(machine) | (machine.first_gpu if gpu == 0 else {})
        for key, name in _DCGM.items():
            if levels[key] is not None and machine.utilisation is not None:
                yield Series(
                    name, {**dcgm, "gpu": str(gpu)}, levels[key] * (100 if key == "utilisation" else 1)
                )


_DCGM = {
    "sm": "DCGM_FI_PROF_SM_ACTIVE",
    "tensor": "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE",
    "utilisation": "DCGM_FI_DEV_GPU_UTIL",
    "clock": "DCGM_FI_DEV_SM_CLOCK",
}


def _node_exporter(m: Machine) -> Iterator[tuple[str, dict[str, str], float | None]]:
    def port(device: str, received: float, sent: float, **levels: float) -> Iterator:
        usual = {
            "port_data_received_bytes_total": received * LINE_RATE,
            "port_data_transmitted_bytes_total": sent * LINE_RATE,
            "rate_bytes_per_second": LINE_RATE,
            "state_id": 4,
            "symbol_error_total": 0,
            "link_downed_total": 0,
        }
        for name, level in (usual | levels).items():
            yield f"node_infiniband_{name}", {"device": device, "port": "1"}, level

    if m.nic is not None:
        busy = {"port_transmit_wait_total": m.wait, "rp_cnp_packets_handled_total": m.cnps}
        sick = {"symbol_error_total": m.errors, "link_downed_total": m.flaps, "state_id": m.state}
        yield from port("mlx5_0", m.nic, m.nic + m.upload, **busy)
        second = m.nic if m.second_nic is None else m.second_nic
        yield from port("mlx5_1", second, second + m.upload, **busy, **sick, rate_bytes_per_second=m.rate)
        yield from port("mlx5_7", 0, 0, state_id=1, rate_bytes_per_second=1.25e9)  # Never cabled.
    if m.storage_nic is not None:
        yield from port("mlx5_8", m.storage_nic, 0.01)
    for device, scale in (("eth0", 1), ("lo", 1e4)):
        yield "node_network_transmit_bytes_total", {"device": device}, m.tcp * scale
        yield "node_network_receive_bytes_total", {"device": device}, m.tcp * scale + m.download
    yield "node_network_speed_bytes", {"device": "eth0"}, 3.125e9
    yield "node_ethtool_received_prio3_pause_duration", {"device": "ens1"}, m.paused and m.paused * 1e6
    yield "node_disk_io_time_seconds_total", {"device": "nvme0n1"}, m.disk
    yield "node_pressure_io_waiting_seconds_total", {}, m.stall
    yield "node_mountstats_nfs_total_write_bytes_total", {"export": "files:/runs"}, m.nfs_written


def uplink_series(leaf: str, load: float, errors: float = 0, ports: int = 2) -> Iterator[Series]:
    """The leaf's uplinks, and a full port towards a host, which is an "uplink" to the exporter too."""
    guid = "0x" + leaf.encode().hex()[-16:]
    for number in range(ports + 1):
        port = {"guid": guid, "port": str(number + 1), "instance": "192.0.2.200:9315"}
        kind, peer = ("SW", "spine") if number < ports else ("CA", "elsewhere HCA-1")
        info = {"switch": leaf, "uplink": peer, "uplink_type": kind, "uplink_port": "1"}
        yield Series("infiniband_switch_uplink_info", port | info, 1)
        yield Series("infiniband_switch_port_rate_bytes_per_second", port, LINE_RATE)
        for way in ("transmit", "receive"):
            level = LINE_RATE * (load if kind == "SW" else 1)
            yield Series(f"infiniband_switch_port_{way}_data_bytes_total", port, level, True)
        yield Series("infiniband_switch_port_symbol_error_total", port, errors if number == 0 else 0, True)


def latency_series(
    pod: tuple[str, str],
    requests: Mapping[float, float],
    metric: str = "vllm:time_to_first_token_seconds",
    buckets: Iterable[float] = VLLM_BUCKETS,
) -> Iterator[Series]:
    """`requests` is how many a second take each time."""
    for bound in buckets:
        labels = {
            "namespace": pod[0],
            "pod": pod[1],
            "model_name": "a/b",
            "le": str(bound).replace("inf", "+Inf"),
        }
        yield Series(
            f"{metric}_bucket", labels, sum(n for took, n in requests.items() if took <= bound), True
        )


def history(
    series: Iterable[Series], case: str, seed: object = 0, seconds: int = 360, noise: float = 0.08
) -> Iterator[Samples]:
    """A scrape every 15 s until END. With `noise` come missed scrapes, restarts, NaNs and sentinels."""
    chance = random.Random(f"{case} {seed}")
    times = range(END - seconds, END + 1, 15)
    gaps: dict[str, range] = {}
    for each in series:
        start = chance.randrange(len(times) * 2)
        gap = gaps.setdefault(each.labels.get("instance", ""), range(start, start + 3) if noise else range(0))
        reset, blank = (chance.randrange(len(times) * 6) if noise else -1 for _ in range(2))
        steady = each.name.endswith(("_info", "_id", "_per_second", "speed_bytes", "_CLOCK"))
        points, total = [], 1e4 + each.level * 1e4
        for index, moment in enumerate(times):
            value = each.level * (1 if steady else max(chance.gauss(1, noise), 0))
            if each.counts:
                total = value * 15 + (0 if index == reset else total)
                value = math.floor(total) if each.name.endswith(("error_total", "downed_total")) else total
            elif each.name.startswith("DCGM") and not steady:
                value = min(value, 100 if each.name.endswith("UTIL") else 1)
            if index == blank:
                value = SENTINEL if each.name.startswith("DCGM") and index % 2 else math.nan
            if index not in gap:
                points.append((moment, value))
        yield Samples({"__name__": each.name, **each.labels, "case": case}, points)


class Live:
    """An exporter of whatever `series` returns at each scrape."""

    def __init__(self, series: Callable[[], Iterable[Series]]) -> None:
        self._series = series
        self._totals: dict[str, float] = {}
        self._scraped = time.monotonic()

    def __call__(self, handler: Handler) -> None:
        before, self._scraped = self._scraped, time.monotonic()
        lines = []
        for each in self._series():
            text, value = each.text(), each.level
            if each.counts:
                value = self._totals[text] = self._totals.get(text, 0) + value * (self._scraped - before)
            lines.append(f"{text} {value}\n")
        reply(handler, "".join(lines))
