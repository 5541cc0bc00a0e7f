"""The random workloads of the open zone, which give the operator something to do when a fault lands."""

import random
from contextlib import suppress

from leafwise.sandbox.client import NotFound
from tests.chaos.zones import bulk_gang, mounts, within
from tests.integrations.builders import replicated, template
from tests.support.cluster import Cluster
from tests.support.jobs import inference_job, live_pods

JOBS = dict.fromkeys(["job-0", "job-1", "job-2", "job-3"], "TrainingJob") | dict.fromkeys(
    ["batch-0", "batch-1"], "Job"
)
GANGS = JOBS | {"ring": "StatefulSet"}
SERVICES = {"chat": "InferenceJob", "search": "InferenceJob", "web": "Deployment", "shards": "StatefulSet"}
CLASSES = dict.fromkeys(GANGS, "bulk") | dict.fromkeys(SERVICES, "latency")
# Only one, because a pod with a volume is not pinned, and so the auditor learns its node later.
WITH_VOLUME = "job-1"
# At times these have more pods than the Job controller makes at once, so that faults land in between.
_SLOW_TO_MAKE = ("job-2", "batch-1")
LABELLED_GANGS = [name for name, kind in GANGS.items() if kind != "TrainingJob"]


def placement_name(gang: str) -> str:
    return f"{GANGS[gang].lower()}.{gang}" if gang in LABELLED_GANGS else gang


class Workloads:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self._cluster, self._random = cluster, random.Random(seed)

    def stir(self) -> None:
        """Rolls out or scales one service, or takes one gang a step through its life."""
        if self._random.random() < 0.3:
            self._change_service(self._random.choice(list(SERVICES)))
        else:
            self._advance(self._random.choice(list(GANGS)))

    def make_again(self, name: str, pods: int = 0) -> None:
        with suppress(NotFound):
            self._cluster.delete(GANGS[name], name)
        self._create(name, pods)

    def delete_all(self) -> None:
        for name, kind in (GANGS | SERVICES).items():
            with suppress(NotFound):
                self._cluster.delete(kind, name)

    def _change_service(self, name: str) -> None:
        pick, kind = self._random, SERVICES[name]
        replicas, gpus = pick.randint(0, 4), pick.choice((2, 4))
        if kind == "InferenceJob":
            reserved = pick.choice((None, replicas + pick.randint(1, 6)))
            self._cluster.apply(
                inference_job(name, replicas, gpus, within("open"), reservedReplicas=reserved)
            )
        else:
            self._cluster.apply(
                replicated(kind, name, replicas, template(name, "latency", gpus, **within("open")))
            )

    def _advance(self, name: str) -> None:
        cluster, kind = self._cluster, GANGS[name]
        found, pods = cluster.find(kind, name), live_pods(cluster, name)
        if found is None:
            self._create(name)
        elif any(
            each["type"] in ("Complete", "Failed") and each["status"] == "True"
            for each in found.get("status", {}).get("conditions", ())
        ):
            cluster.delete(kind, name)
        elif {pod["status"]["phase"] for pod in pods} == {"Running"}:
            if kind == "StatefulSet":
                cluster.delete(kind, name)
            else:
                cluster.kubelet.succeed(*pods)

    def _create(self, name: str, pods: int = 0) -> None:
        pick, kind = self._random, GANGS[name]
        pods, preemptible = pods or pick.randint(2, 6), pick.random() < 0.4
        if kind == "StatefulSet":
            made_from = template(name, "bulk", 8, {"preemptible": str(preemptible).lower()}, **within("open"))
            order = pick.choice(("Parallel", "OrderedReady"))
            self._cluster.create(replicated(kind, name, min(pods, 3), made_from, podManagementPolicy=order))
        else:
            retries = 1 if kind == "TrainingJob" else 3
            pod = within("open", volumes=mounts("scratch") if name == WITH_VOLUME else [])
            pods, gpus = (48, 1) if name in _SLOW_TO_MAKE and pick.random() < 0.25 else (pods, 8)
            self._cluster.create(
                bulk_gang(kind, name, pods, gpus, pod, preemptible=preemptible, retries=retries)
            )
