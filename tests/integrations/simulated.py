"""The controllers of JobSet, Kubeflow and LeaderWorkerSet, simulated as far as placement can tell: the names
and labels of their pods, the order in which those appear, and what suspending does. Their Jobs are real."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy

from leafwise.records.objects import digest
from leafwise.sandbox import ApiError, Json
from tests.integrations import kueue, simulated_kueue
from tests.integrations.builders import API_VERSIONS, owned_by, pod, workload
from tests.integrations.simulated_exclusive import awaits_leader
from tests.integrations.simulated_ray import RAY_KINDS
from tests.support.cluster import Cluster

JOBSET = "jobset.sigs.k8s.io/"
KUBEFLOW = "training.kubeflow.org/"
LWS = "leaderworkerset.sigs.k8s.io/"
REVISION = LWS + "template-revision-hash"
KINDS = ("TrainJob", "JobSet", "PyTorchJob", "MPIJob", "LeaderWorkerSet", "TFJob", "JAXJob")

# The part of Kubeflow's torch-distributed runtime that becomes a JobSet, for nodes of eight GPUs.
_NODE = {"name": "node", "image": "pytorch/pytorch", "resources": {"limits": {"nvidia.com/gpu": 8}}}
RUNTIMES = {"torch-distributed": {"spec": {"restartPolicy": "Never", "containers": [_NODE]}}}
_FAILED = {"conditions": [{"type": "Failed", "status": "True"}]}


def install_kinds(cluster: Cluster, *, again: bool = False) -> None:
    """With no schema. They stay, as the garbage collector is slow to forget a kind.

    `again` also replaces those that are there, for a test that has given them their real schemas.
    """
    kinds = {kind: API_VERSIONS[kind] for kind in (*KINDS, *RAY_KINDS, "TrainingRuntime")}
    kinds |= dict.fromkeys(simulated_kueue.KINDS, kueue.API_VERSION)
    for kind in kinds if again else kinds.keys() - cluster.resources().keys():
        group, version = kinds[kind].split("/")
        scope = "Namespaced" if simulated_kueue.KINDS.get(kind, True) else "Cluster"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        served = {"served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
        if kind == "LeaderWorkerSet":
            scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
            served["subresources"] = {"status": {}, "scale": scale}
        spec = {"group": group, "scope": scope, "versions": [{"name": version, **served}]}
        cluster.apply(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{kind.lower()}s.{group}"},
                "spec": {**spec, "names": {"kind": kind, "plural": f"{kind.lower()}s"}},
            }
        )
    cluster.wait_for(lambda: kinds.keys() <= cluster.resources().keys())


class Controller:
    """Level-triggered: a change of one of its kinds leads to one look at the test's namespace.

    `look` is given the kinds that have had an object, and returns whether time alone will change something.
    """

    def __init__(self, cluster: Cluster, kinds: Iterable[str], look: Callable[[set[str]], object]) -> None:
        self._changed, self._stopped, self._look = threading.Event(), threading.Event(), look
        self._seen: set[str] = set()
        for kind in kinds:
            cluster.watch(kind, lambda *_, kind=kind: self._note(kind), namespace=cluster.namespace)
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._changed.set()
        self.thread.join()

    def _note(self, kind: str) -> None:
        self._seen.add(kind)
        self._changed.set()

    def _run(self) -> None:
        has_timer = False
        while (self._changed.wait(1 if has_timer else None) or has_timer) and not self._stopped.wait(0.02):
            self._changed.clear()
            has_timer = bool(self._look(set(self._seen)))


class SimulatedControllers:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._pods: dict[str, Json] = {}
        self._jobs: dict[str, Json] = {}
        self._revisions: dict[str, Json] = {}
        self._rolling: dict[str, bool] = {}
        self._applied: dict[str, Json] = {}
        self._workers: dict[str, set[str]] = defaultdict(set)
        """By the uid of a group's leader, the uids of the workers that it has had."""
        queue = simulated_kueue.SimulatedKueue(cluster, _unless_overtaken)
        self._controllers = [
            Controller(cluster, (*KINDS, "Job", "Pod"), self._look),
            Controller(cluster, simulated_kueue.WATCHED, queue.look),
        ]

    def check_running(self) -> None:
        if not all(each.thread.is_alive() for each in self._controllers):
            raise RuntimeError("A simulated controller has crashed")

    def stop(self) -> None:
        for each in self._controllers:
            each.stop()

    def _look(self, seen: set[str]) -> None:
        steps = {
            "TrainJob": self._train_job,
            "JobSet": self._job_set,
            "MPIJob": self._mpi_job,
            "LeaderWorkerSet": self._leader_worker_set,
        }
        owners = {kind: self._cluster.list(kind) for kind in KINDS if kind in seen}
        self._pods, self._jobs = (
            {each["metadata"]["name"]: each for each in self._cluster.list(kind)} for kind in ("Pod", "Job")
        )
        for kind, its_owners in owners.items():
            for owner in its_owners:
                with _unless_overtaken():
                    steps.get(kind, self._pytorch_job)(owner, owner["metadata"]["name"], owner["spec"])

    def _train_job(self, owner: Json, name: str, spec: Json) -> None:
        if self._applied.get(owner["metadata"]["uid"]) == spec:
            return
        if spec["runtimeRef"].get("kind") == "TrainingRuntime":
            runtime = self._cluster.get("TrainingRuntime", spec["runtimeRef"]["name"])["spec"]["template"][
                "spec"
            ]
        else:
            made_from = deepcopy(RUNTIMES[spec["runtimeRef"]["name"]])
            runtime = {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": made_from}}}]}
        job = runtime["replicatedJobs"][0]["template"]["spec"]
        for patch in spec.get("runtimePatches", ()):
            (target,) = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
            given = target["template"]["spec"]["template"]
            merged = job["template"]["spec"] | given.get("spec", {})
            job["template"] = {"metadata": given["metadata"], "spec": merged}
        job |= dict.fromkeys(("parallelism", "completions"), spec["trainer"]["numNodes"])
        job_set = workload("JobSet", name, **runtime, suspend=spec.get("suspend", False))
        job_set["metadata"] |= owned_by(owner)
        self._cluster.apply(job_set)
        self._applied[owner["metadata"]["uid"]] = spec

    def _job_set(self, owner: Json, name: str, spec: Json) -> None:
        if self._restart_job_set(owner):
            return
        in_order = spec.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder"
        exclusive = "alpha.jobset.sigs.k8s.io/exclusive-topology" in owner["metadata"].get("annotations", {})
        reached: dict[str, set[str]] = {}
        for part in spec["replicatedJobs"]:
            jobs = [f"{name}-{part['name']}-{index}" for index in range(part.get("replicas", 1))]
            awaited = [(each["name"], each["status"]) for each in part.get("dependsOn", ())]
            awaited += [(earlier, "Ready") for earlier in reached if in_order]
            reached[part["name"]] = set.intersection(*(_reached(self._jobs.get(job)) for job in jobs))
            for index, job in enumerate(jobs):
                is_due = all(status in reached[each] for each, status in awaited)
                if job not in self._jobs and not is_due:
                    continue
                wanted = {"completionMode": "Indexed", **part["template"]["spec"]}
                # JobSet's webhook refuses a Job's other pods until its first has a node.
                if exclusive and not self._is_scheduled(f"{job}-0-"):
                    wanted["parallelism"] = 1
                labels = {"jobset-name": name, "replicatedjob-name": part["name"], "job-index": str(index)}
                labels["jobset-uid"] = owner["metadata"]["uid"]
                labels["restart-attempt"] = str(owner.get("status", {}).get("restarts", 0))
                stays_suspended = not is_due and self._jobs[job]["spec"]["suspend"]
                suspend = spec.get("suspend", False) or stays_suspended
                self._keep_job(owner, job, wanted, _prefixed(JOBSET, labels), suspend)

    def _restart_job_set(self, owner: Json) -> bool:
        """A failed Job has all replaced, and the new ones are made only once the old pods are gone. Returns
        whether that is under way, or the JobSet has failed."""
        name, restarts = owner["metadata"]["name"], owner.get("status", {}).get("restarts", 0)
        labels = {job: each["metadata"].get("labels", {}) for job, each in self._jobs.items()}
        jobs = [job for job in labels if labels[job].get(JOBSET + "jobset-name") == name]
        old = [job for job in jobs if labels[job][JOBSET + "restart-attempt"] != str(restarts)]
        for job in old:
            if "deletionTimestamp" not in self._jobs[job]["metadata"]:
                options = {"propagationPolicy": "Foreground"}
                self._cluster.request("DELETE", self._cluster.path("Job", job), options)
        if old or not any(_holds(self._jobs[job], "Failed") for job in jobs):
            return bool(old) or _holds(owner, "Failed")
        may_restart = restarts < owner["spec"].get("failurePolicy", {}).get("maxRestarts", 0)
        self._set_status(owner, {"restarts": restarts + 1} if may_restart else _FAILED)
        return True

    def _pytorch_job(self, owner: Json, name: str, spec: Json) -> None:
        """Any failed pod counts, even one that it has deleted itself for a suspension that is now over."""
        if _holds(owner, "Failed"):
            return
        for kind, part in spec[owner["kind"].removesuffix("Job").lower() + "ReplicaSpecs"].items():
            for index in range(part.get("replicas", 1)):
                labels = {"job-name": name, "replica-type": kind.lower(), "replica-index": str(index)}
                replica = f"{name}-{kind.lower()}-{index}"
                self._keep_replica(owner, replica, part, labels)
                if (
                    _is_suspended(owner)
                    or self._pods.get(replica, {}).get("status", {}).get("phase") != "Failed"
                ):
                    continue
                if part.get("restartPolicy") == "ExitCode":
                    self._cluster.delete("Pod", replica)
                else:
                    self._set_status(owner, _FAILED)

    def _set_status(self, owner: Json, status: Json) -> None:
        self._cluster.patch(
            owner["kind"], owner["metadata"]["name"], {"status": status}, subresource="status"
        )

    def _mpi_job(self, owner: Json, name: str, spec: Json) -> None:
        launcher, workers = (spec["mpiReplicaSpecs"][kind] for kind in ("Launcher", "Worker"))
        names = [f"{name}-worker-{index}" for index in range(workers["replicas"])]
        for index, worker in enumerate(names):
            labels = {"job-name": name, "job-role": "worker", "replica-index": str(index)}
            self._keep_replica(owner, worker, workers, labels)
        waits = spec.get("launcherCreationPolicy") == "WaitForWorkersReady"
        if f"{name}-launcher" in self._jobs or not waits or all(map(self._is_ready, names)):
            made_from = deepcopy(launcher["template"])
            made_from["spec"]["restartPolicy"] = "OnFailure"
            labels = _prefixed(KUBEFLOW, {"job-name": name, "job-role": "launcher"})
            self._keep_job(owner, f"{name}-launcher", {"template": made_from}, labels, _is_suspended(owner))

    def _leader_worker_set(self, owner: Json, name: str, spec: Json) -> None:
        """The real one makes its pods through StatefulSets, and labels them in a webhook. It replaces or
        removes a group by deleting its leader, and the garbage collector then deletes the workers."""
        group, wanted = spec["leaderWorkerTemplate"], spec.get("replicas", 1)
        revision = digest(group)[:10]
        self._revisions[revision] = group
        pace = spec.get("rolloutStrategy", {}).get("rollingUpdateConfiguration", {})
        surge, unavailable = min(pace.get("maxSurge", 0), wanted), pace.get("maxUnavailable", 1)
        leaders = {
            int(labels[LWS + "group-index"]): labels[REVISION]
            for labels in (each["metadata"].get("labels", {}) for each in self._pods.values())
            if (labels.get(LWS + "name"), labels.get(LWS + "worker-index")) == (name, "0")
        }
        ready = {number for number in leaders if self._is_group_ready(f"{name}-{number}")}
        outdated = [number for number in range(wanted) if leaders.get(number, revision) != revision]
        unready = sum(number in outdated or number not in ready for number in range(wanted))
        self._rolling[name] = bool(outdated or (unready and self._rolling.get(name)))
        extra = surge if unready > surge else max(unready - unavailable, 0)
        count = wanted + (extra if self._rolling[name] else 0)
        for number in range(count):
            self._keep_group(owner, number, leaders.get(number, revision))
        going = [number for number in leaders if number >= count]
        if outdated and len(ready.difference(going, outdated[-1:])) >= wanted - unavailable:
            going.append(outdated[-1])
        for leader in (f"{name}-{number}" for number in going):
            if "deletionTimestamp" not in self._pods[leader]["metadata"]:
                self._cluster.delete("Pod", leader)

    def _keep_group(self, owner: Json, number: int, revision: str) -> None:
        group, name = self._revisions[revision], owner["metadata"]["name"]
        leader = f"{name}-{number}"
        labels = {LWS + "name": name, LWS + "group-index": str(number), REVISION: revision}
        made_from = group.get("leaderTemplate") or group["workerTemplate"]
        self._keep_pod(owner, leader, made_from, labels | {LWS + "worker-index": "0"})
        if leader not in self._pods or "deletionTimestamp" in self._pods[leader]["metadata"]:
            return
        uid = self._pods[leader]["metadata"]["uid"]
        its = (
            each["metadata"] for each in self._pods.values() if "deletionTimestamp" not in each["metadata"]
        )
        alive = {each["uid"] for each in its if each.get("ownerReferences", [{}])[0].get("uid") == uid}
        self._workers[uid] |= alive
        if self._workers[uid] != alive:
            self._cluster.delete("Pod", leader)  # The default restart policy makes the whole group again.
        elif awaits_leader(owner, self._pods[leader]):
            return
        elif owner["spec"].get("startupPolicy") != "LeaderReady" or self._is_ready(leader):
            above = {"apiVersion": "v1", "kind": "Pod", **self._pods[leader]}
            for index in range(1, group["size"]):
                its = labels | {LWS + "worker-index": str(index)}
                self._keep_pod(above, f"{leader}-{index}", group["workerTemplate"], its)

    def _is_group_ready(self, leader: str) -> bool:
        revision = self._pods[leader]["metadata"]["labels"][REVISION]
        names = [leader, *(f"{leader}-{index}" for index in range(1, self._revisions[revision]["size"]))]
        return all(map(self._is_ready, names)) and all(
            "deletionTimestamp" not in each and each["labels"][REVISION] == revision
            for each in (self._pods[name]["metadata"] for name in names)
        )

    def _keep_replica(self, owner: Json, name: str, part: Json, labels: dict[str, str]) -> None:
        if not _is_suspended(owner):
            policy = part.get("restartPolicy", "Never").replace("ExitCode", "Never")
            spec = {**part["template"]["spec"], "restartPolicy": policy}
            self._keep_pod(owner, name, {**part["template"], "spec": spec}, _prefixed(KUBEFLOW, labels))
        elif name in self._pods and "deletionTimestamp" not in self._pods[name]["metadata"]:
            self._cluster.delete("Pod", name)

    def _keep_pod(self, owner: Json, name: str, made_from: Json, labels: dict[str, str]) -> None:
        if name not in self._pods:
            self._cluster.create(pod(name, made_from, labels, **owned_by(owner)))

    def _keep_job(self, owner: Json, name: str, spec: Json, labels: dict[str, str], suspend: bool) -> None:
        changing = {"suspend": suspend, "parallelism": spec.get("parallelism", 1)}
        if name not in self._jobs:
            job = workload("Job", name, **deepcopy(spec) | changing)
            on_pods = job["spec"]["template"].setdefault("metadata", {}).setdefault("labels", {})
            on_pods |= labels
            job["metadata"] |= {"labels": on_pods, **owned_by(owner)}
            self._cluster.create(job)
        elif not changing.items() <= self._jobs[name]["spec"].items():
            self._cluster.patch("Job", name, {"spec": changing})

    def _is_ready(self, name: str) -> bool:
        return name in self._pods and self._pods[name]["status"]["phase"] == "Running"

    def _is_scheduled(self, prefix: str) -> bool:
        return any(
            name.startswith(prefix) and "nodeName" in each["spec"] for name, each in self._pods.items()
        )


@contextmanager
def _unless_overtaken() -> Iterator[None]:
    """The change that came between leads to another look."""
    try:
        yield
    except ApiError as error:
        if error.status not in (404, 409):
            raise


def _reached(job: Json | None) -> set[str]:
    if job is None:
        return set()
    status, pods = job["status"], job["spec"]["completions"]
    counts = {
        "Complete": status.get("succeeded", 0),
        "Ready": status.get("succeeded", 0) + status.get("ready", 0),
    }
    return {word for word, count in counts.items() if count >= pods}


def _holds(obj: Json, kind: str) -> bool:
    conditions = obj.get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == (kind, "True") for each in conditions)


def _is_suspended(owner: Json) -> bool:
    return owner["spec"].get("runPolicy", {}).get("suspend", False)


def _prefixed(prefix: str, labels: dict[str, str]) -> dict[str, str]:
    return {prefix + key: value for key, value in labels.items()}
