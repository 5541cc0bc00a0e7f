"""Kueue, simulated: a Workload for each job with a queue name, a quota of GPUs, admission checks, eviction,
and a suspend flag that it takes back from anyone else. It has no webhook, priorities or topology."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager

from leafwise.records.objects import seconds, timestamp
from leafwise.sandbox import Json
from tests.integrations.builders import API_VERSIONS
from tests.integrations.kueue import API_VERSION, QUEUE
from tests.support.cluster import Cluster

KINDS = {
    "Workload": True,
    "LocalQueue": True,
    "ClusterQueue": False,
    "ResourceFlavor": False,
    "AdmissionCheck": False,
}
"""With whether each is namespaced."""
_JOBS = ("Job", "JobSet", "TrainJob", "PyTorchJob", "MPIJob")
_REFUSAL = "couldn't assign flavors to pod set main: insufficient unused quota for nvidia.com/gpu"
WATCHED = (*_JOBS, "Workload", "LocalQueue", "AdmissionCheck")


class SimulatedKueue:
    def __init__(self, cluster: Cluster, unless_overtaken: Callable[[], AbstractContextManager]) -> None:
        self._unless_overtaken = unless_overtaken
        self._cluster = cluster
        self._used = Counter[str]()
        self._checks: dict[str, Json] = {}

    def look(self, seen: set[str]) -> bool:
        """One look at everything. Returns whether time alone will change something."""
        if "LocalQueue" not in seen:
            return False
        local_queues = self._by_name("LocalQueue")
        queues, workloads = self._by_name("ClusterQueue"), self._by_name("Workload")
        self._checks = self._by_name("AdmissionCheck")
        jobs = [
            each | {"kind": kind, "apiVersion": API_VERSIONS[kind]}
            for kind in seen.intersection(_JOBS)
            for each in self._cluster.list(kind, labels=QUEUE)
        ]
        self._used.clear()
        for each in workloads.values():
            if admission := each.get("status", {}).get("admission"):
                self._used[admission["clusterQueue"]] += _gpus(each)
        for job in sorted(jobs, key=lambda each: each["metadata"]["creationTimestamp"]):
            name = f"{job['kind'].lower()}-{job['metadata']['name']}-{job['metadata']['uid'][:5]}"
            queue = local_queues.get(job["metadata"]["labels"][QUEUE], {}).get("spec", {}).get("clusterQueue")
            with self._unless_overtaken():
                if name not in workloads:
                    self._create_workload(job, name)
                elif queue in queues:
                    self._advance(job, workloads[name], queues[queue])
        return any(map(_retry_of, workloads.values()))

    def _by_name(self, kind: str) -> dict[str, Json]:
        return {each["metadata"]["name"]: each for each in self._cluster.list(kind)}

    def _create_workload(self, job: Json, name: str) -> None:
        owner = {key: job[key] for key in ("apiVersion", "kind")} | {"controller": True}
        owner |= {key: job["metadata"][key] for key in ("name", "uid")}
        spec = {"queueName": job["metadata"]["labels"][QUEUE], "active": True, "podSets": self._pod_sets(job)}
        metadata = {"name": name, "ownerReferences": [owner]}
        self._cluster.create(
            {"apiVersion": API_VERSION, "kind": "Workload", "metadata": metadata, "spec": spec}
        )

    def _pod_sets(self, job: Json) -> list[Json]:
        spec = job["spec"]
        if job["kind"] == "TrainJob":
            spec = self._cluster.get("JobSet", job["metadata"]["name"])["spec"]
        if "replicatedJobs" in spec:
            jobs = {each["name"]: each["template"]["spec"] for each in spec["replicatedJobs"]}
        else:
            parts = spec.get("pytorchReplicaSpecs") or spec.get("mpiReplicaSpecs") or {"main": spec}
            jobs = {
                name.lower(): {"parallelism": each.get("replicas")} | each for name, each in parts.items()
            }
        return [
            {"name": name, "count": its["parallelism"], "template": its["template"]}
            for name, its in jobs.items()
        ]

    def _advance(self, job: Json, workload: Json, queue: Json) -> None:
        status, retry = workload.get("status", {}), _retry_of(workload)
        holds = {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}
        checks = status.get("admissionChecks", [])
        # Like the real one, it evicts for a Retry only once the delay is over.
        is_due = retry and time.time() >= seconds(retry["lastTransitionTime"]) + retry["requeueAfterSeconds"]
        self._set_suspended(job, "Admitted" not in holds or "Evicted" in holds)
        if "Evicted" not in holds and "QuotaReserved" in holds and (is_due or not workload["spec"]["active"]):
            pending = [_check(each["name"], each.get("retryCount", 0) + (each is retry)) for each in checks]
            self._write(workload, holds | {"Evicted"}, "The workload is evicted", admissionChecks=pending)
        elif "Evicted" in holds and "QuotaReserved" in holds:
            if _is_suspended(job) and not job.get("status", {}).get("active"):
                self._write(workload, {"Evicted"}, status["conditions"][0]["message"], admission=None)
        elif "QuotaReserved" not in holds:
            self._reserve(workload, queue, holds)
        elif "Admitted" not in holds and all(each["state"] == "Ready" for each in checks):
            self._write(workload, holds | {"Admitted"})

    def _reserve(self, workload: Json, queue: Json, holds: set[str]) -> None:
        if not workload["spec"]["active"]:
            return
        name, (flavor,) = queue["metadata"]["name"], queue["spec"]["resourceGroups"][0]["flavors"]
        checks = [
            each["name"]
            for each in queue["spec"].get("admissionChecksStrategy", {}).get("admissionChecks", ())
        ]
        conditions = (self._checks.get(each, {}).get("status", {}).get("conditions") for each in checks)
        if not all(conditions) or self._used[name] + _gpus(workload) > flavor["resources"][0]["nominalQuota"]:
            if _REFUSAL not in str(workload.get("status")):
                self._write(workload, holds, _REFUSAL)
            return
        self._used[name] += _gpus(workload)
        given = [
            {"name": each["name"], "count": each["count"], "flavors": {"nvidia.com/gpu": flavor["name"]}}
            for each in workload["spec"]["podSets"]
        ]
        self._write(
            workload,
            {"QuotaReserved"},
            admission={"clusterQueue": name, "podSetAssignments": given},
            admissionChecks=workload.get("status", {}).get("admissionChecks")
            or [_check(each, 0) for each in checks],
        )

    def _write(self, workload: Json, holds: set[str], message: str = "", **status: object) -> None:
        before = {each["type"]: each for each in workload.get("status", {}).get("conditions", ())}
        conditions = []
        for kind in ("Evicted", "QuotaReserved", "Admitted"):
            condition = {"type": kind, "status": str(kind in holds), "message": message}
            is_same = before.get(kind, {}).get("status") == condition["status"]
            moment = before[kind]["lastTransitionTime"] if is_same else timestamp(time.time())
            conditions.append(condition | {"lastTransitionTime": moment})
        meta = workload["metadata"]
        body = {
            "metadata": {"resourceVersion": meta["resourceVersion"]},
            "status": status | {"conditions": conditions},
        }
        self._cluster.patch("Workload", meta["name"], body, subresource="status")

    def _set_suspended(self, job: Json, suspend: bool) -> None:
        if _is_suspended(job) != suspend:
            flag = {"runPolicy": {"suspend": suspend}} if "runPolicy" in job["spec"] else {"suspend": suspend}
            self._cluster.patch(job["kind"], job["metadata"]["name"], {"spec": flag})


def _retry_of(workload: Json) -> Json | None:
    checks = workload.get("status", {}).get("admissionChecks", ())
    return next((each for each in checks if each["state"] == "Retry"), None)


def _is_suspended(job: Json) -> bool:
    return job["spec"].get("runPolicy", job["spec"]).get("suspend", False)


def _check(name: str, retries: int) -> Json:
    moment = timestamp(time.time())
    return {
        "name": name,
        "state": "Pending",
        "message": "",
        "lastTransitionTime": moment,
        "retryCount": retries,
    }


def _gpus(workload: Json) -> int:
    return sum(
        each["count"] * int(container["resources"].get("limits", {}).get("nvidia.com/gpu", 0))
        for each in workload["spec"]["podSets"]
        for container in each["template"]["spec"]["containers"]
    )
