"""How long the simulator takes: `python -m benchmarks.simulator_speed --selene selene.compute.txt`.

It times each policy on the reference workload, then Leafwise on 5,000 nodes, and then the command with
several seeds, on one core and on all. `bench.mk` says where Selene's dump is published.
"""

import argparse
import gc
import os
import subprocess
import sys
import time
from pathlib import Path

from leafwise.controllers.runner import GC_THRESHOLD
from leafwise.discovery.load import load_fabric
from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised
from leafwise.simulation.cluster import Cluster
from leafwise.simulation.cores import usable_cores
from leafwise.simulation.policies import LEAFWISE, NAMES, Setting, replay
from leafwise.simulation.workload import Mix, reference

POLICY_GOAL_SECONDS = 20
LARGE_GOAL_SECONDS = 120
PARTS = ("policies", "large", "cores")


def time_run(title: str, cluster: Cluster, mix: Mix, policy: str, seed: int, goal: float) -> None:
    """Making the workload and the warm-up both count."""
    gc.collect()
    started = time.process_time()
    outcome = replay(policy, Setting(cluster=cluster), reference(cluster, mix, seed), seed)
    seconds = time.process_time() - started
    print(
        f"{title}, {policy}, seed {seed}: {len(outcome.records):,} jobs in {seconds:.1f} s of CPU time. "
        f"The goal of {goal} s is {'met' if seconds <= goal else 'missed'}.",
        flush=True,
    )


def time_cores(selene: Path) -> None:
    """A shorter run of the whole command, by the clock."""
    command = [sys.executable, "-m", "leafwise", "simulate", f"--fabric={selene}", "--days=2", "-ojson"]
    command += [f"--seed={seed}" for seed in (1, 2, 3, 4)]
    every_core, seconds, outputs = os.sched_getaffinity(0), [], set()
    for cores in ({min(every_core)}, every_core):
        os.sched_setaffinity(0, cores)
        started = time.monotonic()
        outputs.add(subprocess.run(command, check=True, capture_output=True).stdout)
        seconds.append(time.monotonic() - started)
    print(
        f"Selene, 2 days, every policy, 4 seeds: {seconds[0]:.1f} s on one core, and {seconds[1]:.1f} s on "
        f"{usable_cores()} ({seconds[0] / seconds[1]:.2f}x). "
        f"The output {'is the same' if len(outputs) == 1 else 'DIFFERS'}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--selene", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    given = parser.parse_args()
    gc.set_threshold(GC_THRESHOLD)
    selene = Cluster(build_graph(*load_fabric(given.selene)))
    for policy in NAMES if "policies" in given.only else ():
        for seed in given.seeds:
            time_run("Selene, 30 days", selene, Mix(), policy, seed, POLICY_GOAL_SECONDS)
    for seed in given.seeds if "large" in given.only else ():
        large = Cluster(build_graph("compute", rail_optimised(250, 20, rails=8, groups_per_spine=10)))
        time_run("5,000 nodes, 1 day", large, Mix(days=1), LEAFWISE, seed, LARGE_GOAL_SECONDS)
    if "cores" in given.only:
        time_cores(given.selene)


if __name__ == "__main__":
    main()
