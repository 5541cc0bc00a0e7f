"""One kind's job in a leaf group of its own. The kinds are tried side by side, under one operator."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from leafwise.sandbox import ApiError, Json
from tests.conformance.kinds import KINDS, WORKERS, Kind, Wanted
from tests.integrations.builders import pod, template, uids
from tests.integrations.kueue import queued, queues
from tests.support.cluster import Cluster
from tests.support.jobs import custom, live_pods, running

PATIENCE = 120
_ONLY = os.environ.get("LEAFWISE_KINDS", "")


class Trial:
    def __init__(self, cluster: Cluster, title: str, kind: Kind, zone: str) -> None:
        self.cluster, self.kind, self.zone = cluster, kind, zone
        self.api_kind = title.split()[0]
        self.name = f"{self.api_kind.lower()}-{zone}"
        self.nodes = [f"{zone}-{number}" for number in range(WORKERS + 1)]
        self.size = WORKERS
        self.needs = {self.api_kind, *(["Workload"] if kind.queue else [])}

    def submit(self, retries: int, **pod_spec) -> None:
        wanted = Wanted(self.name, {"nodeSelector": {"zone": self.zone}, **pod_spec}, retries)
        *before, itself = self.kind.manifests(wanted)
        if self.kind.queue:
            queued(itself, self.kind.queue)
        for each in before:
            self.cluster.create(each)

        def is_created():
            try:
                return self.cluster.create(itself)
            except ApiError as error:
                # A webhook may look in its cache for what came before.
                if not before or "not found" not in error.message:
                    raise
                return None

        self.until(is_created)

    def until(self, condition, what=None):
        __tracebackhide__ = True
        return self.cluster.wait_for(condition, what, timeout=PATIENCE)

    def runs(self, without: list[Json] = ()) -> list[Json]:
        """Waits until the whole gang runs, with none of these pods. Returns its workers, by node."""
        self.until(lambda: uids(self.pods()).isdisjoint(uids(without)), "the old pods to go")
        pods = running(self.cluster, self.name, self.size + self.kind.helpers, timeout=PATIENCE)
        return sorted(filter(is_worker, pods), key=lambda each: each["spec"]["nodeName"])

    def pods(self) -> list[Json]:
        return live_pods(self.cluster, self.name)

    def placement(self) -> Json:
        return [
            each for each in self.cluster.list("Placement") if self.name in each["metadata"]["name"]
        ].pop()

    def start_rival(self, name: str, **pod_spec) -> None:
        selector = {"zone": self.zone} | pod_spec.pop("nodeSelector", {})
        made_from = template(name, nodeSelector=selector, restartPolicy="Never", **pod_spec)
        self.cluster.create(pod(name, made_from))

    def failures(self) -> list[str]:
        """Whatever the job and its Jobs have counted against it."""
        owners = [self.cluster.get(self.api_kind, self.name)]
        if self.api_kind != "TrainingJob":
            owners += (each for each in self.cluster.list("Job") if self.name in each["metadata"]["name"])
        found = []
        for each in owners:
            name, status = each["metadata"]["name"], each.get("status") or {}
            counters = [status, *(status.get("replicaStatuses") or {}).values()]
            found += (f"{name}: {key}" for key in ("failed", "restarts") for its in counters if its.get(key))
            holding = (its["type"] for its in status.get("conditions") or () if its["status"] == "True")
            found += (f"{name}: {its}" for its in holding if its in ("Failed", "FailureTarget", "Restarting"))
        return found


def is_worker(its_pod: Json) -> bool:
    return any(
        "nvidia.com/gpu" in (each["resources"].get("limits") or {}) for each in its_pod["spec"]["containers"]
    )


def try_each(cluster: Cluster, scenario: Callable[[Trial], None], kinds: dict[str, Kind] = KINDS) -> None:
    """Fails with every kind that failed. If all pass but the cluster lacks some, it skips, and names them."""
    served = cluster.resources()
    chosen = {
        title: kind for title, kind in kinds.items() if not _ONLY or title.split()[0] in _ONLY.split(",")
    }
    trials = {
        title: Trial(cluster, title, kind, f"z{n:02}") for n, (title, kind) in enumerate(chosen.items())
    }
    missing = [title for title, trial in trials.items() if not trial.needs <= served.keys()]
    trials = {title: trial for title, trial in trials.items() if title not in missing}
    for trial in trials.values():
        cluster.add_nodes(trial.nodes, labels={"zone": trial.zone})
    wiring = [{"nodes": node, "leaves": [each.zone]} for each in trials.values() for node in each.nodes]
    cluster.apply(custom("Fabric", "compute", {"rails": ["mlx5_0"], "wiring": wiring}))
    is_queued = any(trial.kind.queue for trial in trials.values())
    with queues(cluster) if is_queued else nullcontext(), ThreadPoolExecutor(len(trials) or 1) as pool:
        outcomes = {title: pool.submit(scenario, trial) for title, trial in trials.items()}
    errors = {title: each.exception() for title, each in outcomes.items() if each.exception()}
    for title, error in errors.items():
        error.add_note(f"The kind is {title}.")
    if errors:
        raise BaseExceptionGroup(f"Failed: {', '.join(errors)}", list(errors.values()))
    if missing:
        pytest.skip(f"{len(trials)} kinds passed, but the cluster has no {', '.join(missing)}")
