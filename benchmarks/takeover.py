"""How long the cluster is without a leader: `python -m benchmarks.takeover`.

Two replicas share a Lease on the real control plane. The leader gets a signal at a random moment between two
renewals, and a job is applied once it can no longer act. The clock runs from the signal until the job's pods
are bound.
"""

import os
import random
import signal
import statistics
import time

import click

from leafwise.api.crds import all_crds
from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised
from leafwise.sandbox import ControlPlane, add_nodes, wait_for
from leafwise.sandbox.operator_process import OperatorProcess
from tests.support.jobs import custom

LEASE = "--lease=default/leafwise"
NODES_PER_GROUP = 8
WORKERS = 2
RENEWAL_SECONDS = 2


def place(plane: ControlPlane, name: str) -> int:
    """Applies a job, waits until its pods are bound, and returns the term that placed it."""
    container = {"name": "main", "image": "example.com/work", "resources": {"limits": {"nvidia.com/gpu": 8}}}
    spec = {"workers": WORKERS, "template": {"spec": {"containers": [container]}}}
    plane.client.create(custom("TrainingJob", name, spec))
    bound = {"labels": f"leafwise.dev/training-job={name}", "fields": "spec.nodeName!="}
    while len(plane.client.list("Pod", **bound)) < WORKERS:
        plane.check_running()
        time.sleep(0.02)
    return plane.client.get("Placement", name)["spec"]["term"]


def standby(plane: ControlPlane) -> OperatorProcess:
    replica = OperatorProcess(plane)
    replica.start(LEASE, wait=False)
    wait_for(lambda: "Standing by" in replica.log(), "a replica to stand by")
    return replica


def take_over(plane: ControlPlane, leader: OperatorProcess, stop: signal.Signals, name: str) -> float:
    term = plane.client.get("Lease", "leafwise")["spec"]["leaseTransitions"]
    time.sleep(random.uniform(0, RENEWAL_SECONDS))
    started = time.monotonic()
    os.kill(leader.pid, stop)
    if stop is signal.SIGTERM:  # Until it lets go, it might place the job itself.
        holder = plane.client.get("Lease", "leafwise")["spec"].get("holderIdentity")
        while holder and plane.client.get("Lease", "leafwise")["spec"].get("holderIdentity") == holder:
            time.sleep(0.02)
    if place(plane, name) != term + 1:
        raise click.ClickException("the job was not placed by the next leader")
    return time.monotonic() - started


@click.command()
@click.option("--nodes", type=click.IntRange(NODES_PER_GROUP), default=256, show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--signal", "signals", type=click.Choice(["TERM", "KILL", "STOP"]), multiple=True)
def main(nodes: int, rounds: int, signals: tuple[str, ...]) -> None:
    fabric = rail_optimised(nodes // NODES_PER_GROUP, NODES_PER_GROUP, 2, 16)
    with ControlPlane(crds=all_crds()) as plane:
        add_nodes(plane.client, list(build_graph("compute", fabric).attachments))
        plane.client.create(custom("Fabric", "compute", fabric.to_json()))
        leader = OperatorProcess(plane)
        leader.start(LEASE)
        wait_for(lambda: not plane.client.list("Node", labels="!leafwise.dev/leaf"), "labels", timeout=600)
        place(plane, "first")
        click.echo("| signal | rounds | fastest | median | slowest |\n| --- | --- | --- | --- | --- |")
        for stop in (signal.Signals[f"SIG{name}"] for name in signals or ("TERM", "KILL", "STOP")):
            times = []
            for number in range(rounds):
                successor, name = standby(plane), f"{stop.name.lower()}-{number}"
                times.append(take_over(plane, leader, stop, name))
                leader.kill()
                leader = successor
                plane.client.delete("TrainingJob", name)
            figures = " | ".join(f"{each(times):.1f} s" for each in (min, statistics.median, max))
            click.echo(f"| {stop.name} | {rounds} | {figures} |")


if __name__ == "__main__":
    main()
