"""A control plane with many nodes, and a stopwatch from apply until every pod is bound."""

import os
import threading
import time
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import click
import urllib3

from benchmarks.cluster import usage
from leafwise.fabric.graph import build_graph
from leafwise.fabric.labels import node_labels
from leafwise.fabric.synthetic import rail_optimised
from leafwise.sandbox import ControlPlane, Json, Watcher, gpu_node, wait_for
from leafwise.sandbox.operator_process import OperatorProcess
from tests.integrations.webhook import NAME, WebhookRelease
from tests.support.cluster import Cluster
from tests.support.paths import CHART

NODES_PER_GROUP = 8
GROUPS_PER_SPINE = 16
RAILS = 8
PATIENCE_SECONDS = 300

_QUIET_SHARES = {False: usage.QUIET_SHARE, True: 0.3}
_PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager")
# Owners come first, so that nothing is made again. The Services are all named run-N.
_WORK_IN_ETCD = [
    *(f"/registry/leafwise.dev/{plural}/" for plural in ("trainingjobs", "inferencejobs", "placements")),
    "/registry/kueue.x-k8s.io/workloads/",
    *(f"/registry/{plural}/default/run-" for plural in ("services/specs", "endpointslices")),
    *(f"/registry/{plural}/" for plural in ("deployments", "replicasets", "jobs", "pods")),
]


def template(app: str, gpus: int, restart: str = "Never") -> Json:
    container = {
        "name": "main",
        "image": "example.com/work",
        "resources": {"limits": {"nvidia.com/gpu": gpus}},
    }
    return {
        "metadata": {"labels": {"app": app}},
        "spec": {"containers": [container], "restartPolicy": restart},
    }


def manifest(api_version: str, kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def gang(name: str, app: str, workers: int, *, plain: bool) -> Json:
    if plain:
        spec = {"completionMode": "Indexed", "completions": workers, "parallelism": workers}
        return manifest("batch/v1", "Job", name, spec | {"template": template(app, 8)})
    return manifest(
        "leafwise.dev/v1alpha1", "TrainingJob", name, {"workers": workers, "template": template(app, 8)}
    )


def service(name: str, *, plain: bool) -> Json:
    spec: Json = {"replicas": 1, "template": template(name, 1, "Always")}
    if plain:
        return manifest("apps/v1", "Deployment", name, spec | {"selector": {"matchLabels": {"app": name}}})
    return manifest("leafwise.dev/v1alpha1", "InferenceJob", name, spec | {"slo": {"latency": "1s"}})


def _delete_keys(etcd: str, prefix: str) -> int:
    """One by one. A watch that resumes would miss the rest of the deletions that share a revision."""
    first, end = (b64encode(key.encode()).decode() for key in (prefix, f"{prefix}~"))
    found = urllib3.request(
        "POST", f"{etcd}/v3/kv/range", json={"key": first, "range_end": end, "keys_only": True}
    )
    rows = found.json().get("kvs", ())
    for row in rows:
        urllib3.request("POST", f"{etcd}/v3/kv/deleterange", json={"key": row["key"]})
    return len(rows)


class Bench:
    def __init__(self, plane: ControlPlane, *, details: bool, bare: bool) -> None:
        self.plane, self.client = plane, plane.client
        self.operator = OperatorProcess(plane, None if bare else plane.folder / "operator.kubeconfig")
        self.nodes: list[str] = []
        self.others: dict[str, int] = {}
        """By name, the process ids of more programs whose CPU time counts."""
        self.stock_limits = False
        self.title = ""
        """What the details are of."""
        self._details, self._bare = details, bare
        self._bound = Counter[str]()
        self._seen: set[str] = set()
        self._changed = threading.Condition()
        self._watcher = Watcher(self.client, "Pod", self._on_pod, fields="spec.nodeName!=")

    @property
    def pids(self) -> dict[str, int]:
        operator = {"leafwise": self.operator.pid} if self.operator.running else {}
        programs = {name: self.plane.pid(name) for name in _PROGRAMS}
        return programs | {"simulated kubelet": os.getpid()} | operator | self.others

    def stop(self) -> None:
        self._watcher.stop()

    def set_limits(self, *, stock: bool) -> None:
        """With Kubernetes' stock rate limits, simulated pods also take seconds to become ready."""
        self.stock_limits = stock
        self.plane.set_harsh(stock)

    def grow(self, count: int) -> None:
        """Nodes come with their fabric labels, so that both sides see the same objects."""
        if count <= len(self.nodes):
            return
        spec = rail_optimised(-(-count // NODES_PER_GROUP), NODES_PER_GROUP, RAILS, GROUPS_PER_SPINE)
        graph, before = build_graph("compute", spec), set(self.nodes)
        self.nodes = list(graph.attachments)[:count]
        self.create(
            [gpu_node(name, labels=node_labels(graph, name)) for name in self.nodes if name not in before]
        )
        self.client.apply(manifest("leafwise.dev/v1alpha1", "Fabric", "compute", spec.to_json()))

    def create(self, objects: Sequence[Json]) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.client.create, objects))

    def until_bound(self, app: str, pods: int) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._bound[app] >= pods, PATIENCE_SECONDS):
                raise TimeoutError(f"only {self._bound[app]} of {pods} pods of {app} were bound")

    def until_quiet(self) -> None:
        """A controller that waits for its rate limit uses little CPU time, so writes count as well.

        Events do not. After a restart, the node controller trickles out one for each node.
        """

        def writes() -> int:
            made = usage.writes(self.client)
            return made.total() - made["events"]

        before, written = None, writes()
        while before != written:
            usage.wait_until_quiet(self.pids, share=_QUIET_SHARES[self.stock_limits])
            before, written = written, writes()

    def time_to_bind(self, objects: Sequence[Json], app: str, pods: int) -> float:
        with self._itemised() if self._details else nullcontext():
            started = time.monotonic()
            self.create(objects)
            self.until_bound(app, pods)
            return time.monotonic() - started

    @contextmanager
    def installed(self) -> Iterator[list[str]]:
        """The chart's rights, Lease, stamp guard and webhook, with a local process in place of its pods.
        Gives that process's flags."""
        if self._bare:
            yield []
            return
        release = WebhookRelease(Cluster(self.plane), self.plane.folder)
        self.plane.run(
            "helm",
            "--namespace",
            release.namespace,
            "install",
            "hooked",
            CHART,
            "--skip-crds",
            release.values,
        )
        release.route_here()
        self.plane.write_kubeconfig("operator", self.plane.service_account_token(release.namespace, NAME))
        yield [
            "--listen-address=127.0.0.1",
            f"--webhook-port={release.port}",
            f"--webhook-configuration={NAME}",
            f"--lease={release.namespace}/{NAME}",
        ]
        release.uninstall()

    def empty(self) -> None:
        """Straight in etcd: through the API, finalizers make this take longer than the run itself."""

        def delete() -> int:
            return sum(_delete_keys(self.plane.etcd, prefix) for prefix in _WORK_IN_ETCD)

        def emptied() -> bool:
            deleted = delete()
            self.until_quiet()
            return not deleted

        if self.stock_limits:
            # Its queue would take minutes to drain.
            self.plane.crash("kube-controller-manager", meanwhile=delete)
        wait_for(emptied, "the work to go", timeout=PATIENCE_SECONDS)

    @contextmanager
    def _itemised(self) -> Iterator[None]:
        written = usage.writes(self.client)
        used = {name: usage.cpu_seconds(pid) for name, pid in self.pids.items()}
        yield
        spent = (f"{name} {usage.cpu_seconds(pid) - used[name]:.1f}" for name, pid in self.pids.items())
        click.echo(f"    {self.title}, CPU seconds: {', '.join(spent)}")
        made = usage.writes(self.client) - written
        click.echo(f"    {made.total()} writes: {', '.join(f'{n} {what}' for what, n in made.most_common())}")

    def _on_pod(self, change: str, pod: Json) -> None:
        if pod["metadata"]["uid"] not in self._seen:
            self._seen.add(pod["metadata"]["uid"])
            with self._changed:
                self._bound[pod["metadata"].get("labels", {}).get("app", "")] += 1
                self._changed.notify_all()
