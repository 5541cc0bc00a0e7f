"""KubeRay, simulated as far as placement can tell: its pods' labels, how it replaces and scales them, and
what suspending each of its kinds does. No Ray process runs."""

import threading
from collections import defaultdict
from itertools import count
from random import Random

from leafwise.sandbox import ApiError, Json
from tests.integrations.builders import owned_by, pod, workload
from tests.integrations.ray import RAY, ray_labels
from tests.support.cluster import Cluster
from tests.support.workloads import pod_spec

RAY_KINDS = ("RayService", "RayJob", "RayCluster")
_REPLICA = RAY + "worker-group-replica-index"


class SimulatedRay:
    """Level-triggered: a change of anything of Ray's leads to one look at all of it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._random = Random(0)
        self._changed, self._stopped = threading.Event(), False
        for kind in (*RAY_KINDS, "Job", "Pod"):
            cluster.watch(kind, self._notice)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def check_running(self) -> None:
        if not self._thread.is_alive():
            raise RuntimeError("The simulated KubeRay has crashed")

    def stop(self) -> None:
        self._stopped = True
        self._changed.set()
        self._thread.join()

    def _notice(self, change: str, changed: Json) -> None:
        itself_and_owners = (changed, *changed["metadata"].get("ownerReferences", ()))
        if any(each.get("kind") in RAY_KINDS for each in itself_and_owners):
            self._changed.set()

    def _run(self) -> None:
        while self._changed.wait() and not self._stopped:
            self._changed.clear()
            for kind, step in zip(RAY_KINDS, (self._service, self._job, self._ray_cluster), strict=True):
                for owner in self._cluster.list(kind):
                    try:
                        step(owner, owner["metadata"]["name"], owner["spec"])
                    except ApiError as error:
                        if error.status not in (404, 409):
                            raise

    def _service(self, owner: Json, name: str, spec: Json) -> None:
        """It copies its flag to its cluster, over any other value."""
        made = owner.get("status", {}).get("pendingServiceStatus", {}).get("rayClusterName")
        if not made:
            self._set_status(owner, pendingServiceStatus={"rayClusterName": self._new_name(name)})
            return
        wanted = spec["rayClusterConfig"]
        found = self._keep_cluster(owner, made, wanted)
        if found["spec"].get("suspend", False) != wanted.get("suspend", False):
            self._cluster.patch("RayCluster", made, {"spec": {"suspend": wanted.get("suspend", False)}})

    def _job(self, owner: Json, name: str, spec: Json) -> None:
        status = owner.get("status", {})
        state, made = status.get("jobDeploymentStatus", ""), status.get("rayClusterName")
        submitter = self._cluster.find("Job", name)
        if spec.get("suspend") and not spec.get("shutdownAfterJobFinishes"):
            self._set_status(owner, jobDeploymentStatus="ValidationFailed")
        elif state == "" or (state == "Suspended" and not spec.get("suspend")):
            self._set_status(owner, jobDeploymentStatus="Initializing", rayClusterName=self._new_name(name))
        elif state in ("Initializing", "Running") and spec.get("suspend"):
            self._set_status(owner, jobDeploymentStatus="Suspending")
        elif state == "Initializing":
            if (
                self._keep_cluster(owner, made, spec["rayClusterSpec"]).get("status", {}).get("state")
                == "ready"
            ):
                self._submit(owner, exists=submitter is not None)
        elif state == "Running" and submitter and _has_failed(submitter):
            failed = status.get("failed", 0) + 1
            retries = failed <= spec.get("backoffLimit", 0)
            self._set_status(owner, jobDeploymentStatus="Retrying" if retries else "Failed", failed=failed)
        elif state in ("Suspending", "Retrying"):
            # It waits for these two to go, and not for their pods.
            left = [each for each in (self._cluster.find("RayCluster", made), submitter) if each]
            for each in left:
                self._cluster.delete(each["kind"], each["metadata"]["name"])
            if not left:
                then = "Suspended" if state == "Suspending" else ""
                self._set_status(owner, jobDeploymentStatus=then, rayClusterName="")

    def _submit(self, owner: Json, *, exists: bool) -> None:
        if not exists:
            retries = owner["spec"].get("submitterConfig", {}).get("backoffLimit", 2)
            made_from = {"spec": pod_spec(restartPolicy="Never")}
            job = workload("Job", owner["metadata"]["name"], template=made_from, backoffLimit=retries)
            job["metadata"] |= owned_by(owner)
            self._cluster.create(job)
        self._set_status(owner, jobDeploymentStatus="Running")

    def _ray_cluster(self, owner: Json, name: str, spec: Json) -> None:
        """A terminating pod still counts, so its replacement is made only once it is gone."""
        pods = self._cluster.list("Pod", labels=f"{RAY}cluster={name}")
        if spec.get("suspend"):
            self._delete(pods)
            self._set_status(owner, state="suspended")
            return
        by_group = defaultdict(list)
        for each in pods:
            by_group[each["metadata"]["labels"][RAY + "group"]].append(each)
        self._delete([each for each in by_group["headgroup"] if _has_ended(each)])
        if not by_group["headgroup"]:
            self._make(owner, f"{name}-head", spec["headGroupSpec"], ray_labels(name))
        groups = spec.get("workerGroupSpecs", ())
        for group in groups:
            self._worker_group(owner, group, by_group[group["groupName"]])
        wanted = 1 + sum(_replicas(group) * group.get("numOfHosts", 1) for group in groups)
        if [each["status"]["phase"] for each in pods] == ["Running"] * wanted:
            self._set_status(owner, state="ready")

    def _worker_group(self, owner: Json, group: Json, pods: list[Json]) -> None:
        """A replica goes whole if one of its hosts is lost. With autoscaling, only named pods are removed."""
        name, hosts = owner["metadata"]["name"], group.get("numOfHosts", 1)
        replicas = defaultdict(list)
        for each in pods:
            replicas[int(each["metadata"]["labels"][_REPLICA])].append(each)
        named = group.get("scaleStrategy", {}).get("workersToDelete", ())
        for its in replicas.values():
            if len(its) < hosts or any(_has_ended(each) or each["metadata"]["name"] in named for each in its):
                self._delete(its)
        if not owner["spec"].get("enableInTreeAutoscaling"):
            for index in sorted(replicas)[_replicas(group) :]:
                self._delete(replicas[index])
        free = (index for index in count() if index not in replicas)
        for _, index in zip(range(_replicas(group) - len(replicas)), free, strict=False):
            for host in range(hosts):
                labels = ray_labels(name, group["groupName"], index, host if hosts > 1 else None)
                self._make(owner, f"{name}-{group['groupName']}-worker", group, labels)

    def _keep_cluster(self, owner: Json, name: str, spec: Json) -> Json:
        made = workload("RayCluster", name, **spec)
        made["metadata"] |= owned_by(owner)
        return self._cluster.find("RayCluster", name) or self._cluster.create(made)

    def _make(self, owner: Json, prefix: str, group: Json, labels: dict[str, str]) -> None:
        self._cluster.create(pod(self._new_name(prefix), group["template"], labels, **owned_by(owner)))

    def _delete(self, pods: list[Json]) -> None:
        for each in pods:
            if "deletionTimestamp" not in each["metadata"]:
                self._cluster.delete("Pod", each["metadata"]["name"])

    def _set_status(self, owner: Json, **status) -> None:
        if not status.items() <= owner.get("status", {}).items():
            name = owner["metadata"]["name"]
            self._cluster.patch(owner["kind"], name, {"status": status}, subresource="status")

    def _new_name(self, prefix: str) -> str:
        return f"{prefix}-{''.join(self._random.choices('bcdfghjklmnpqrstvwxz2456789', k=5))}"


def _replicas(group: Json) -> int:
    return max(min(group["replicas"], group["maxReplicas"]), group.get("minReplicas", 0))


def _has_ended(its_pod: Json) -> bool:
    return its_pod["status"]["phase"] in ("Failed", "Succeeded")


def _has_failed(job: Json) -> bool:
    return any(each["type"] == "Failed" for each in job["status"].get("conditions", ()))
