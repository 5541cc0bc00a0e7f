"""Each test that a verdict can rest on, with its threshold. A test answers in words, or with None."""

from collections.abc import Callable, Mapping
from statistics import median
from typing import NamedTuple

from leafwise.telemetry.evidence import Evidence, Peak
from leafwise.telemetry.survey import BYTES_PER_GBIT

# A GPU that spins in NCCL is "utilised", but keeps few SMs and no tensor core active.
WORKING = {"gpu_sm_active": 0.7, "gpu_tensor_active": 0.35}
# Models differ, above all in their use of tensor cores. Below these, a measured fault outweighs the activity.
SURELY_WORKING = {"gpu_sm_active": 0.8, "gpu_tensor_active": 0.6}
ACTIVITY_NAMES = {"gpu_sm_active": "SM activity", "gpu_tensor_active": "tensor core activity"}
TENSOR_AT_FULL_WORK = 0.5
SPINNING = 0.8
SATURATED = 0.8
WIRE_SHARE_OF_WAIT = 0.6
# A tick's length is not exported. At 4 ns this is a tenth of the time.
WAIT_TICKS_PER_SECOND = 2.5e7
PAUSED_SHARE = 0.05
SLOWDOWNS_PER_SECOND = 1000
IO_STALL_SHARE = 0.25
STRAGGLER_ACTIVITY_RATIO = 1.3
STRAGGLER_CLOCK_RATIO = 0.8
STRAGGLER_UTILISATION_GAP = 0.25
TCP_BYTES_PER_SECOND = 1e8
SURPLUS_SHARE = 0.15


class Activity(NamedTuple):
    signal: str
    mean: float
    idles: bool
    """No kernel at all runs for a good part of the time."""

    @property
    def working(self) -> bool:
        return self.mean >= WORKING[self.signal] and not self.idles

    @property
    def surely_working(self) -> bool:
        return self.mean >= SURELY_WORKING[self.signal] and not self.idles

    @property
    def waiting_share(self) -> float:
        """For GPUs that are not working, which wait at least as long as those at the threshold."""
        full = TENSOR_AT_FULL_WORK if self.signal == "gpu_tensor_active" else 1
        return max(1 - self.mean / full, 1 - WORKING["gpu_sm_active"])

    def __str__(self) -> str:
        return f"{ACTIVITY_NAMES[self.signal]} is {self.mean:.0%}"


def activity(evidence: Evidence) -> Activity | None:
    utilisation = evidence.gpu_mean("gpu_utilisation")
    for signal in WORKING:
        if (mean := evidence.gpu_mean(signal)) is not None:
            return Activity(signal, mean, utilisation is not None and utilisation < SPINNING)
    return None


def gbps(bytes_per_second: float) -> str:
    return f"{bytes_per_second / BYTES_PER_GBIT:.1f} Gb/s"


def straggler(evidence: Evidence) -> tuple[str, str] | None:
    """The node, and how it stands out. Where all wait for one, that one is the busiest, or the stalled."""
    if evidence.nodes < 2:
        return None
    gpus, active = evidence.gpus, activity(evidence)
    if active and (odd := _odd_one(gpus[active.signal], max)):
        floor = WORKING[active.signal]
        if odd.value >= max(STRAGGLER_ACTIVITY_RATIO * odd.others, floor) and odd.rival < odd.middle:
            name = ACTIVITY_NAMES[active.signal]
            return odd.node, f"{name} is {odd.value:.0%} on its GPU {odd.gpu} and {odd.others:.0%} elsewhere"
    busy = gpus.get("gpu_utilisation", {})
    # An idle GPU lowers its clock too.
    clocks = {gpu: clock for gpu, clock in gpus.get("gpu_clock", {}).items() if busy.get(gpu, 0) >= SPINNING}
    odd = _odd_one(clocks, min)
    if odd and odd.value <= STRAGGLER_CLOCK_RATIO * odd.others and odd.rival > odd.middle:
        return odd.node, f"its GPU {odd.gpu} runs at {odd.value:.0f} MHz and others at {odd.others:.0f} MHz"
    odd = _odd_one(busy, min)
    stalled = odd and odd.others >= SPINNING and odd.others - odd.value >= STRAGGLER_UTILISATION_GAP
    if odd and stalled and odd.rival > odd.middle and not (active and active.working):
        return (
            odd.node,
            f"its GPU {odd.gpu} is utilised {odd.value:.0%} while others spin at {odd.others:.0%}",
        )
    return None


class _Odd(NamedTuple):
    node: str
    gpu: str
    value: float
    others: float
    """The median on other nodes."""
    rival: float
    """The most extreme on other nodes."""

    @property
    def middle(self) -> float:
        return (self.value + self.others) / 2


def _odd_one(values: Mapping[tuple[str, str], float], extreme: Callable[..., float]) -> _Odd | None:
    if len({node for node, _ in values}) < 2:
        return None
    value = extreme(values.values())
    node, gpu = min(key for key, each in values.items() if each == value)
    others = [each for (other, _), each in values.items() if other != node]
    return _Odd(node, gpu, value, median(others), extreme(others))


def congestion(evidence: Evidence) -> str | None:
    """The absence of all of these proves nothing: counters stick, and fabrics run without ECN."""
    if not evidence.uses_nics:
        return None
    if peak := _reaches(evidence.uplink, SATURATED):
        return f"the uplinks of leaf {peak.where} are {peak.value:.0%} full"
    if peak := _reaches(evidence.paused, PAUSED_SHARE):
        return f"PFC pauses {peak.where} for {peak.value:.0%} of the time"
    if peak := _reaches(evidence.transmit_wait, WAIT_TICKS_PER_SECOND):
        return f"{peak.where} waits to transmit for {peak.value:,.0f} ticks a second"
    if peak := _reaches(evidence.slowdowns, SLOWDOWNS_PER_SECOND):
        return f"ECN slows {peak.where} {peak.value:,.0f} times a second"
    return None


def full_nics(evidence: Evidence) -> str | None:
    """A mean hides bursts: NICs that are full whenever the GPUs wait show only that share of their rate."""
    share, active = evidence.nic_share, activity(evidence)
    if share is None or not evidence.uses_nics:
        return None
    if share >= (WIRE_SHARE_OF_WAIT * active.waiting_share if active and not active.working else SATURATED):
        return f"the NICs carry {share:.0%} of their line rate"
    return None


def slow_storage(evidence: Evidence) -> str | None:
    if peak := _reaches(evidence.storage_share, SATURATED):
        return f"the storage NIC of {peak.where} carries {peak.value:.0%} of its line rate"
    if peak := _reaches(evidence.disk_busy, SATURATED):
        return f"a disk of {peak.where} is busy {min(peak.value, 1):.0%} of the time"
    if peak := _reaches(evidence.io_stall, IO_STALL_SHARE):
        return f"tasks on {peak.where} wait for I/O {peak.value:.0%} of the time"
    return None


def tcp_fallback(evidence: Evidence) -> str | None:
    """IP over InfiniBand shows in both counters, so TCP need not be the larger."""
    tcp, rdma = evidence.tcp, evidence.rdma_sent
    if evidence.nodes < 2 or tcp is None or rdma is None or tcp < max(TCP_BYTES_PER_SECOND, rdma / 2):
        return None
    return f"each node exchanges {gbps(tcp)} over TCP, while its RDMA ports send {gbps(rdma)}"


def shared_checkpoints(evidence: Evidence) -> str | None:
    """What one worker of a collective sends, another receives. A surplus goes to something else."""
    sent, received, written = evidence.sent, evidence.received, evidence.storage_written
    if not evidence.uses_nics or not sent or not received or not evidence.line_rate:
        return None
    surplus = sent - received
    if surplus < max(SURPLUS_SHARE * sent, 0.01 * evidence.line_rate) or received < 0.01 * evidence.line_rate:
        return None
    text = f"each node sends {gbps(surplus)} more than it receives on the NICs that its collectives use"
    if written is not None and written >= surplus / 2:
        return f"{text}, and writes up to {gbps(written)} to network storage"
    return text


def _reaches(peak: Peak | None, threshold: float) -> Peak | None:
    return peak if peak and peak.value >= threshold else None
