"""A Kueue that the caller provides, set up for topology-aware scheduling by Leafwise's node labels."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.cluster.bench import PATIENCE_SECONDS, Bench, gang, manifest
from leafwise.sandbox import ApiError, wait_for

_API = "kueue.x-k8s.io/v1beta2"
_LEVELS = ("leafwise.dev/spine", "leafwise.dev/leaf", "kubernetes.io/hostname")
JOB_LABELS = {"kueue.x-k8s.io/queue-name": "all"}
POD_ANNOTATIONS = {"kueue.x-k8s.io/podset-preferred-topology": "leafwise.dev/leaf"}


@contextmanager
def running(bench: Bench, command: str) -> Iterator[None]:
    """Afterwards its webhooks are removed, or the other sides would pay for them."""
    plane, client = bench.plane, bench.client
    process = plane.processes.start("kueue", shlex.split(command), plane.environment())
    bench.others["kueue"] = process.popen.pid

    def suspends_jobs() -> bool:
        process.check_running()
        probe = gang("probe", "probe", 1, plain=True)
        probe["metadata"]["labels"] = JOB_LABELS
        return bool(
            client.request("POST", client.path("Job"), probe, query={"dryRun": "All"})["spec"]["suspend"]
        )

    wait_for(suspends_jobs, "Kueue", timeout=PATIENCE_SECONDS, not_yet=(ApiError,))
    _make_queue(bench)
    yield
    del bench.others["kueue"]
    process.popen.terminate()
    process.popen.wait()
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        for each in client.list(kind):
            if "kueue" in each["metadata"]["name"]:
                client.delete(kind, each["metadata"]["name"])


def _make_queue(bench: Bench) -> None:
    quota = {"name": "nvidia.com/gpu", "nominalQuota": 8 * len(bench.nodes)}
    group = {"coveredResources": ["nvidia.com/gpu"], "flavors": [{"name": "all", "resources": [quota]}]}
    specs = {
        "Topology": {"levels": [{"nodeLabel": each} for each in _LEVELS]},
        "ResourceFlavor": {"nodeLabels": {"kubernetes.io/os": "linux"}, "topologyName": "all"},
        "ClusterQueue": {"namespaceSelector": {}, "resourceGroups": [group]},
        "LocalQueue": {"clusterQueue": "all"},
    }
    for kind, spec in specs.items():
        bench.client.apply(manifest(_API, kind, "all", spec))
