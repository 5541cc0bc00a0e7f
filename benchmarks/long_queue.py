"""python -m benchmarks.long_queue, on an otherwise idle Linux machine.

The operator starts on a cluster where six one-GPU pods run on each node, so that thousands of whole-node jobs
wait. It does so twice: when no job has a status yet, and again when all have.
"""

import re
import threading
import time
import uuid
from base64 import b64decode, b64encode
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from itertools import count, groupby

import click
import urllib3

from benchmarks.cluster import usage
from benchmarks.cluster.bench import PATIENCE_SECONDS, Bench, gang, manifest, template
from leafwise.api.crds import all_crds
from leafwise.sandbox import ControlPlane, Json, Watcher, wait_for
from leafwise.sandbox.control_plane import free_ports

_PODS_PER_NODE = 6
_SIZES = range(2, 65)
_PUTS_AT_ONCE = 100
_FITTING_JOBS = 5
_IDLE_SECONDS = 30
_WAITS = ": InsufficientCapacity: "
_PLANS = re.compile(r"^leafwise_decision_seconds_count (\S+)", re.MULTILINE)


def fill(bench: Bench, jobs: int) -> None:
    """The API server makes a few pods and one job of each size. The others are copies of those, put straight
    into etcd, since creating them would take longer than all that is measured."""
    bench.plane.kubelet.stop()
    bench.stop()
    for _, same_length in groupby(sorted(bench.nodes, key=len), len):
        places = [(f"{node}-{n}", node) for node in same_length for n in range(_PODS_PER_NODE)]
        name, node = places[0]
        pod = manifest("v1", "Pod", name, template("filler", 1)["spec"] | {"nodeName": node})
        _create_many(bench, "pods", pod, places)
    names = [(f"waits-{n:0{len(str(jobs))}}",) for n in range(jobs)]
    for first, size in enumerate(_SIZES):
        job = gang(names[first][0], "waits", size, plain=False)
        _create_many(bench, "leafwise.dev/trainingjobs", job, names[first :: len(_SIZES)])


def _create_many(bench: Bench, folder: str, original: Json, rows: Sequence[Sequence[str]]) -> None:
    """A row has an object's name, and any other words in which it differs. The first is the original's.

    A word has the same length in every row, so it can be replaced in the stored protobuf or JSON.
    """

    def key(name: str) -> str:
        return b64encode(f"/registry/{folder}/default/{name}".encode()).decode()

    def etcd(call: str, body: Json) -> Json:
        answer = urllib3.request("POST", f"{bench.plane.etcd}/v3/kv/{call}", json=body, timeout=60)
        assert answer.status == HTTPStatus.OK, answer.data
        return answer.json()

    uid = bench.client.create(original)["metadata"]["uid"]
    stored = b64decode(etcd("range", {"key": key(rows[0][0])})["kvs"][0]["value"])
    puts = []
    for row in rows[1:]:
        value = stored
        for old, new in zip((*rows[0], uid), (*row, str(uuid.uuid4())), strict=True):
            value = value.replace(old.encode(), new.encode())
        puts.append({"request_put": {"key": key(row[0]), "value": b64encode(value).decode()}})
    for first in range(0, len(puts), _PUTS_AT_ONCE):
        etcd("txn", {"success": puts[first : first + _PUTS_AT_ONCE]})


class LongQueue:
    def __init__(self, bench: Bench, flags: Sequence[str], jobs: int) -> None:
        self._bench, self._operator, self._jobs = bench, bench.operator, jobs
        (self._port,) = free_ports(1)
        self._flags = [*flags, f"--metrics-port={self._port}"]
        self._numbers = count()
        self._admitted = defaultdict[str, threading.Event](threading.Event)
        self._watcher = Watcher(bench.client, "Placement", self._on_placement)

    def stop(self) -> None:
        self._watcher.stop()

    def run(self, *, has_statuses: bool) -> None:
        """The first decision is the admission of a job that fits, and is the last in the queue."""
        operator, admitted = self._operator, self._submit()
        self._rest()
        written, told, started = self._writes(), operator.log().count(_WAITS), time.monotonic()
        operator.start(*self._flags, wait=False)
        _await(admitted)
        _say("first decision", f"{time.monotonic() - started:.1f} s")
        if not has_statuses:
            _say("a job that fits, while statuses are written", f"{self._time_to_admit():.2f} s")
            wait_for(lambda: operator.log().count(_WAITS) >= told + self._jobs, timeout=3 * PATIENCE_SECONDS)
            _say("every job's reason", f"{time.monotonic() - started:.1f} s")
        self._rest()
        _say("the start in all", f"{usage.cpu_seconds(operator.pid):.1f} s of CPU, {self._since(written)}")
        with self._itemised(f"idle for {_IDLE_SECONDS} s"):
            time.sleep(_IDLE_SECONDS)
        times = []
        for _ in range(_FITTING_JOBS):
            times.append(self._time_to_admit())
            self._rest()
        _say("a job that fits", f"{', '.join(f'{each:.2f}' for each in times)} s")
        with self._itemised("a policy edit"):
            # Every job's class is worked out again, and stays as it is.
            spec = {"bulkAccelerators": 10 if has_statuses else 12}
            self._bench.client.apply(manifest("leafwise.dev/v1alpha1", "PlacementPolicy", "default", spec))
            self._rest()
        _say("peak memory", f"{usage.peak_megabytes(operator.pid):.0f} MB")
        operator.stop()

    def _submit(self) -> threading.Event:
        """A job that fits, with a template of its own, so that it needs a dry run."""
        name = f"fits-{next(self._numbers)}"
        job, admitted = gang(name, name, 2, plain=False), self._admitted[name]
        job["spec"]["template"] = template(name, 1)
        self._bench.client.create(job)
        return admitted

    def _time_to_admit(self) -> float:
        started = time.monotonic()
        _await(self._submit())
        return time.monotonic() - started

    def _on_placement(self, change: str, placement: Json) -> None:
        if placement["spec"]["state"] != "Waiting":
            self._admitted[placement["metadata"]["name"]].set()

    def _rest(self) -> None:
        """A job's status follows its start by a second, so one quiet moment is not enough."""
        for _ in range(3):
            usage.wait_until_quiet(self._bench.pids)

    @contextmanager
    def _itemised(self, what: str) -> Iterator[None]:
        plans, written, used = self._plans(), self._writes(), usage.cpu_seconds(self._operator.pid)
        yield
        used = usage.cpu_seconds(self._operator.pid) - used
        _say(what, f"{used:.2f} s of CPU, {self._plans() - plans} plans, {self._since(written)}")

    def _plans(self) -> int:
        metrics = urllib3.request("GET", f"http://127.0.0.1:{self._port}/metrics", timeout=60).data.decode()
        return int(float(_PLANS.findall(metrics)[0]))

    def _writes(self) -> Counter[str]:
        return usage.writes(self._bench.client)

    def _since(self, before: Counter[str]) -> str:
        """By every client. A dry run counts as a write of a pod."""
        made = self._writes() - before
        return ", ".join([f"{made.total()} writes", *(f"{n} {what}" for what, n in made.most_common())])


def _await(admitted: threading.Event) -> None:
    if not admitted.wait(PATIENCE_SECONDS):
        raise TimeoutError("a job that fits was not admitted")


def _say(what: str, figure: str) -> None:
    click.echo(f"  {what}: {figure}")


@click.command()
@click.option("--nodes", default=5000, show_default=True, type=click.IntRange(max(_SIZES)))
@click.option("--jobs", default=10_000, show_default=True, type=click.IntRange(len(_SIZES)))
def main(nodes: int, jobs: int) -> None:
    started = time.monotonic()
    with ControlPlane(crds=all_crds()) as plane:
        bench = Bench(plane, details=False, bare=False)
        bench.grow(nodes)
        fill(bench, jobs)
        with bench.installed() as flags:
            queue = LongQueue(bench, flags, jobs)
            sizes = f"{nodes} nodes, {nodes * _PODS_PER_NODE} pods and {jobs} waiting jobs"
            click.echo(f"{sizes}, set up in {time.monotonic() - started:.0f} s")
            for title, has_statuses in (("A first start", False), ("A restart", True)):
                click.echo(title)
                queue.run(has_statuses=has_statuses)
            queue.stop()


if __name__ == "__main__":
    main()
