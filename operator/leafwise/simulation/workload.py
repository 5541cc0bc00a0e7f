"""The input of a simulation: jobs, and the desired number of inference replicas over time."""

import math
import random
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise, takewhile
from statistics import fmean

from leafwise.simulation.cluster import Cluster
from leafwise.simulation.errors import SimulationError

DAY = 86_400
WARM_UP = 3 * DAY
SCALE_SECONDS = 300
MOST_JOBS = 2_000_000
MOST_DAYS = 1000
GANG_SIZES = (1, 2, 4, 8, 16, 32, 64)
ALL_TO_ALL_SHARE = 0.25
SERVING_TEAM = "serving"
"""The team of the service, if the policy has one of this name."""

_NOISE = 0.03
_NOISE_MEMORY = 0.7

# Quantiles of the seconds that jobs of ten minutes or more ran, capped at a day, in Microsoft's Philly trace
# (Jeon et al., USENIX ATC 2019; github.com/msr-fiddle/philly-traces, CC BY 4.0).
_DURATIONS = (
    (0.0, 600), (0.1, 901), (0.2, 1280), (0.3, 1623), (0.4, 2069), (0.5, 2549), (0.6, 3356), (0.7, 5152),
    (0.8, 8963), (0.85, 13_146), (0.9, 28_397), (0.92, 47_356), (0.94, 71_634), (0.947, DAY), (1.0, DAY),
)  # fmt: skip
MEAN_DURATION = sum(
    (q1 - q0) * ((d1 - d0) / math.log(d1 / d0) if d1 > d0 else d0)
    for (q0, d0), (q1, d1) in pairwise(_DURATIONS)
)


@dataclass(frozen=True, slots=True)
class Job:
    """One training job, generated or read from a trace."""

    submitted: float
    duration: float
    """Its run time in seconds, on a fabric that does not slow it."""
    gpus: int
    preemptible: bool | None = None
    """None where a trace does not say."""
    all_to_all: bool = False
    team: str = ""


@dataclass(frozen=True, kw_only=True)
class Mix:
    """The parameters from which a workload is generated."""

    load: float | None = None
    """Offered GPU time, serving included, as a share of the cluster's. None leaves a trace's as it is."""
    days: float = 30
    preemptible: float = 0.5
    serving: tuple[float, float] = (0.10, 0.25)
    """The share of the GPUs that serving wants at night and at its peak."""
    demand: Sequence[float] = ()
    """A recorded demand for each period, from 0 to 1, in place of the daily wave. It is repeated if need
    be."""


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The jobs and the inference demand that one simulation replays."""

    jobs: Sequence[Job]
    """In order of submission."""
    replicas: Sequence[int]
    """The desired inference replicas, of a whole node each, in each period of SCALE_SECONDS."""
    reserved: int
    start: float
    """When measurement starts. What comes before is warm-up."""
    end: float

    def offered_load(self, cluster: Cluster) -> float:
        gpu_seconds = sum(
            job.duration * gpus_taken(job, cluster) for job in self.jobs if job.submitted >= self.start
        )
        wanted = self.measured_replicas
        return gpu_seconds / (self.end - self.start) / cluster.gpus + sum(wanted) / len(wanted) / cluster.size

    @property
    def measured_replicas(self) -> Sequence[int]:
        return self.replicas[int(self.start // SCALE_SECONDS) :]


def pods_of(job: Job, cluster: Cluster) -> tuple[int, int]:
    """How many pods, of how many GPUs. A job that outgrows one node takes whole nodes."""
    return -(-job.gpus // cluster.gpus_per_node), min(job.gpus, cluster.gpus_per_node)


def gpus_taken(job: Job, cluster: Cluster) -> int:
    return math.prod(pods_of(job, cluster))


def reference(cluster: Cluster, mix: Mix, seed: int) -> Workload:
    """The synthetic workload: Poisson arrivals of whole-node gangs, each size with an equal share of GPU
    time.
    """
    chance = random.Random(f"jobs {seed}")
    sizes = [size for size in GANG_SIZES if size <= max(cluster.size // 2, min(cluster.size, 2))]
    busy_nodes = _training_share(mix, mix.load or 0.85) * cluster.size
    rates = [busy_nodes / len(sizes) / size / MEAN_DURATION for size in sizes]
    end = WARM_UP + mix.days * DAY
    if sum(rates) * end > MOST_JOBS:
        raise SimulationError(f"this would take over {MOST_JOBS:,} jobs: simulate fewer --days")
    jobs, now = [], 0.0
    while (now := now + chance.expovariate(sum(rates))) < end:
        gpus = chance.choices(sizes, rates)[0] * cluster.gpus_per_node
        duration = _duration(chance.random())
        jobs.append(
            Job(now, duration, gpus, chance.random() < mix.preemptible, chance.random() < ALL_TO_ALL_SHARE)
        )
    return _with_serving(jobs, cluster, mix, seed, WARM_UP, end)


def from_trace(trace: Sequence[Job], cluster: Cluster, mix: Mix, seed: int) -> Workload:
    """A workload from a trace, shifted to time 0. With `mix.load`, its arrivals are compressed or stretched
    to offer that load.
    """
    chance = random.Random(f"jobs {seed}")
    first = min(job.submitted for job in trace)
    span = max(job.submitted for job in trace) - first
    stretch = 1.0
    if mix.load is not None:
        if not span:
            raise SimulationError("the trace's jobs all arrive at once, so --load cannot space them out")
        gpu_seconds = sum(job.duration * gpus_taken(job, cluster) for job in trace)
        stretch = gpu_seconds / (_training_share(mix, mix.load) * cluster.gpus) / span
    jobs = [
        replace(
            job,
            submitted=(job.submitted - first) * stretch,
            preemptible=chance.random() < mix.preemptible if job.preemptible is None else job.preemptible,
        )
        for job in sorted(trace, key=lambda job: job.submitted)
    ]
    # A short trace is given time to drain. A long one ends with its arrivals, or the load would be diluted.
    end = span * stretch + 1
    if end < WARM_UP:
        end += min(sum(job.duration for job in jobs), WARM_UP)
    if end > MOST_DAYS * DAY:
        raise SimulationError(
            f"the trace's arrivals span {end / DAY:,.0f} days, and at most {MOST_DAYS} can be simulated"
        )
    return _with_serving(jobs, cluster, mix, seed, 0, end)


def _training_share(mix: Mix, load: float) -> float:
    low, high = mix.serving
    serving = fmean(max(high * each, low) for each in mix.demand) if mix.demand else (low + high) / 2
    if load <= serving:
        raise SimulationError(f"a load of {load:g} leaves nothing for jobs: serving alone offers {serving:g}")
    return load - serving


def _duration(quantile: float) -> float:
    index = bisect_right(_DURATIONS, quantile, key=lambda row: row[0])
    (q0, d0), (q1, d1) = _DURATIONS[index - 1 : index + 1]
    return d0 * math.pow(d1 / d0, (quantile - q0) / (q1 - q0))


def _with_serving(
    jobs: Sequence[Job], cluster: Cluster, mix: Mix, seed: int, start: float, end: float
) -> Workload:
    chance = random.Random(f"serving {seed}")
    low, high = (share * cluster.size for share in mix.serving)
    least, peak = (1, max(round(high), 1)) if high else (0, 0)
    replicas: list[int] = []
    noise = 0.0
    for now in takewhile(lambda now: now < end, count(0, SCALE_SECONDS)):
        if mix.demand:
            load = mix.demand[len(replicas) % len(mix.demand)]
            replicas.append(min(max(math.ceil(load * peak), round(low), least), peak))
            continue
        noise = _NOISE_MEMORY * noise + chance.gauss(0, _NOISE * math.sqrt(1 - _NOISE_MEMORY**2))
        wave = low + (high - low) * (1 - math.cos(math.tau * now / DAY)) / 2
        replicas.append(min(max(round(wave * (1 + noise)), least), peak))
    return Workload(jobs=jobs, replicas=replicas, reserved=peak, start=start, end=end)
