"""Placement while Prometheus fails, on the local control plane: `python -m benchmarks.telemetry_outage`.

It times a gang of two from its creation until the operator has written its Placement. Polls are half a second
apart, 60 times as often as by default. The states take turns, so that a busy machine slows them alike.
"""

import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Iterator

import yaml

from leafwise.sandbox import ControlPlane
from leafwise.sandbox.operator_process import OperatorProcess
from tests.support.cluster import Cluster
from tests.support.jobs import says, training_job, wire
from tests.support.paths import CRDS
from tests.telemetry.servers import free_port, reply, serving

ROUNDS, GANGS = 2, 10


def admissions(cluster: Cluster, placed: dict[str, float]) -> Iterator[float]:
    for _ in range(GANGS):
        name, started = f"job-{len(placed)}", time.monotonic()
        cluster.create(training_job(name, 2))
        yield cluster.wait_for(lambda: placed[name]) - started  # noqa: B023
        cluster.delete("TrainingJob", name)
        cluster.wait_for(lambda: not cluster.list("Job") and not cluster.list("Pod"))


def main() -> None:
    crds = [crd for path in CRDS.glob("*.yaml") for crd in yaml.safe_load_all(path.read_text()) if crd]
    ended, placed, times = threading.Event(), {}, defaultdict(list)
    with (
        ControlPlane(crds=crds) as plane,
        serving(lambda _: ended.wait()) as hung,
        serving(lambda handler: reply(handler, "<html>" * 1000)) as rubbish,
    ):
        cluster, operator = Cluster(plane), OperatorProcess(plane)
        wire(cluster, 4, 4)
        cluster.watch(
            "Placement", lambda _, obj: placed.setdefault(obj["metadata"]["name"], time.monotonic())
        )
        states = {"not set": "", "down": f"127.0.0.1:{free_port()}", "hung": hung, "rubbish": rubbish}
        for state, address in list(states.items()) * ROUNDS:
            operator.start(
                *((f"--prometheus-url=http://{address}", "--prometheus-window=5") if address else ())
            )
            if address:
                says(cluster, "Fabric", "compute", "LinksHealthy", "PrometheusUnavailable")
            times[state] += admissions(cluster, placed)
            operator.kill()
        ended.set()
        cluster.stop_watching()
    for state, each in times.items():
        print(f"{state:8} median {statistics.median(each) * 1000:4.0f} ms, worst {max(each) * 1000:4.0f} ms")


if __name__ == "__main__":
    main()
