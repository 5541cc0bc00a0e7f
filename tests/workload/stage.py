"""The operator's pure path on a virtual clock: objects go into the cache, and steps come out.

There is no API server here, and nothing stands in for one. A test states what the cache holds and what the
look-ups have answered.
"""

from copy import deepcopy
from itertools import count

from leafwise.api.ref import WorkloadRef
from leafwise.cluster.errors import ApiError
from leafwise.controllers.cache import Cache
from leafwise.controllers.resolver import Resolver
from leafwise.controllers.scheduler import Scheduler
from leafwise.integrations import inference_manifests, training_manifests
from leafwise.records.devices.claims import read_pod_claims
from leafwise.records.objects import timestamp
from leafwise.records.requirements import full_requirements
from leafwise.records.stamps import stamps
from leafwise.workload import actions
from leafwise.workload.lookups import DryRun, ExpectedPod, Found, ReadObject, pods_refused
from leafwise.workload.settings import Settings
from leafwise.workload.step import step
from tests.integrations.builders import GATE, template
from tests.support.jobs import custom
from tests.support.workloads import plain_pod
from tests.workload.kinds import NAME

START = 1_800_000_000
NAMESPACE = "team"
STAMP = "placed.leafwise.dev/"


class Deferred:
    """In the place of the resolver's threads: look-ups run when the test lets them."""

    def __init__(self):
        self.tasks = []

    def submit(self, namespace, key, task):
        self.tasks.append(task)

    def hurry(self, namespace, key):
        pass


class Stage:
    def __init__(self, kind=None, nodes=("a1", "a2"), stated="bulk", reread_seconds=0, webhook=False):
        self.kind, self.stated, self.now = kind, stated, START
        self.lookups = "answer"
        """Or "fail"."""
        self.dry_run_refusal = ""
        self._versions, self._pool, self._unwatched = count(1), Deferred(), {}
        self.cache = Cache(Settings(webhook=webhook), lambda: self.now)
        resolver = Resolver(
            self._look_up, lambda call: call(), self.cache.clock, reread_seconds, lambda *_: self._pool
        )
        self.scheduler = Scheduler(self.cache, resolver)
        self.nodes = nodes[: kind.size] if kind and nodes == ("a1", "a2") else nodes
        for name in self.nodes:
            self.put_node(name)
        wiring = [{"nodes": name, "leaves": [f"leaf-{name[0]}"]} for name in self.nodes]
        self.put(custom("Fabric", "compute", {"rails": ["mlx5_0"], "wiring": wiring}), namespace="")

    def put(self, raw, namespace=NAMESPACE, **metadata):
        """Stores an object, as a watch or a look-up would show it."""
        raw = deepcopy(raw)
        name = raw["metadata"]["name"]
        version = next(self._versions)
        identity = {"namespace": namespace, "uid": f"{raw['kind']}-{name}", "resourceVersion": str(version)}
        raw["metadata"] = {"creationTimestamp": timestamp(START), **raw["metadata"], **identity, **metadata}
        raw["metadata"]["generation"] = version
        labels = raw["metadata"].get("labels") or {}
        for store in self.cache.stores:
            if store.resource.kind == raw["kind"] and (not store.labels or store.labels in labels):
                store.put(store.read(raw))
        self._unwatched[raw["kind"], namespace, name] = raw
        return raw

    def put_node(self, name, **spec):
        allocatable = {"nvidia.com/gpu": 8, "pods": 110, "cpu": 64, "memory": "512Gi"}
        node = {
            "kind": "Node",
            "metadata": {"name": name},
            "spec": spec,
            "status": {"allocatable": allocatable},
        }
        self.put(node, namespace="")

    def submit(self, limit=None, suspended_by_us=False, **pod_spec):
        """Creates the workload's owners."""
        notes = {"gang-size": str(self.kind.size)} if self.kind.ref.startswith("Gang") else {}
        notes |= {"max-runtime-seconds": str(limit)} if limit else {}
        self.template = template(NAME, self.stated, notes=notes, **pod_spec)
        above = None
        for owner in self.kind.owners(self.kind.size, self.template):
            if owner["kind"] == "TrainingJob" and limit:
                owner["spec"]["maxRuntimeSeconds"] = limit
            if suspended_by_us and above is None and self.kind.stops_by.startswith("suspend"):
                owner["metadata"]["annotations"] = {STAMP + "suspended": "true"}
                owner["spec"] |= {key: {"suspend": True} for key in ("runPolicy", "rayClusterConfig")}
                owner["spec"]["suspend"] = True
            above = self.put(
                owner, ownerReferences=owned_by(above and (above["kind"], above["metadata"]["name"]))
            )
        self._owner = above

    def pods(self, states, annotations=None):
        """A letter for each rank: gated, pinned, unschedulable, running, terminating, or - for no pod."""
        if self.kind.ref.startswith("TrainingJob"):
            owner = self.cache.training_jobs.get((NAMESPACE, NAME))
            service = self.put(training_manifests.service(owner))
            self.put({**service, "kind": "Job", "spec": {}}, name="train-1", uid="Job-train-1")
        for rank, state in enumerate(states[: self.kind.size]):
            name, labels, owner = self.kind.pod(rank)
            old = self.cache.pods.get((NAMESPACE, name))
            if state == "-":
                if old:
                    self.cache.pods.remove(old)
                continue
            pod = {"kind": "Pod", **deepcopy(self.template), "status": {"phase": "Pending"}}
            pod["metadata"] |= {"name": name, "ownerReferences": owned_by(owner)}
            pod["metadata"]["labels"] |= labels
            pod["metadata"]["annotations"] |= (annotations or {}) if rank == 0 else {}
            self._advance(pod, state, self.nodes[rank])
            self.put(pod, uid=old.uid if old else f"{name}-{next(self._versions)}")

    def placement(self, state, **spec):
        """Stores the Placement of its first attempt, on the first nodes."""
        self.settle()
        ref = WorkloadRef.of(self.kind.ref)
        tracked = self.scheduler.observer.tracked[ref]
        workload = tracked.assessment.seen.workload
        deadline = {"deadline": timestamp(START + 60)} if state in ("Reserved", "Releasing") else {}
        fields = {
            "state": state,
            "class": "Bulk",
            "nodes": self.nodes[: self.kind.size],
            "size": self.kind.size,
        }
        fields |= {"network": {"roles": ["Compute"]}}
        fields |= {"attempt": 1, "since": timestamp(START), "digest": workload.digest, **deadline, **spec}
        self.put({"kind": "Placement", "metadata": workload.placement_metadata, "spec": fields})

    def deployment(self):
        """Stores the Deployment of an InferenceJob."""
        job = self.cache.inference_jobs.get((NAMESPACE, NAME))
        if job:
            spec = inference_manifests.InferenceJobSpec.model_validate(job.spec)
            self.put(
                inference_manifests.deployment(job, spec, inference_manifests.replica_template(job, spec))
            )

    def stranger(self, node):
        """A pod that went to kube-scheduler without Leafwise."""
        self.put(plain_pod(f"stranger-{node}", 8, nodeName=node), namespace="other")

    def rival(self, workers=1, priority=0):
        """A younger job of another team, whose dry run has been answered."""
        pods = template("rival", None)
        pods["spec"]["priority"] = priority
        job = custom("TrainingJob", "rival", {"workers": workers, "template": pods})
        self.put(job, namespace="other", creationTimestamp=timestamp(START + 1))

    def restart(self):
        """As a new operator finds things: with the same objects, and no answer to any look-up."""
        self.scheduler.observer.start_afresh()

    def settle(self):
        self.scheduler.observer.changes.revisit()
        self.scheduler.observe()
        while self._pool.tasks:
            tasks, self._pool.tasks = self._pool.tasks, []
            for task in tasks:
                task()
            self.scheduler.observe()
        self.scheduler.decide()

    def step(self, ref=None):
        self.settle()
        tracked = self.scheduler.observer.tracked[ref or self.kind.ref]
        return step(tracked.assessment, self.scheduler.decision_for(tracked), self.now)

    def run(self):
        """Stores each Placement and binds each ungated pod, until all is done. Returns the pods' nodes."""
        for _ in range(200):
            self.settle()
            tracked = self.scheduler.observer.tracked.values()
            steps = [
                (each, step(each.assessment, self.scheduler.decision_for(each), self.now)) for each in tracked
            ]
            if not any(result.save or result.actions for _, result in steps):
                return {each.name: each.node for each in self.cache.pods if each.node}
            for each, result in steps:
                self._carry_out(each.assessment.seen.workload, result)
        raise AssertionError("It never comes to rest")

    def classes(self):
        return {each.name: each.annotations[STAMP + "class"] for each in self.cache.pods if each.node}

    def stored_placement(self):
        (placement,) = self.cache.placements
        return placement.spec

    def _carry_out(self, workload, result):
        if result.save:
            self.put(
                {"kind": "Placement", "metadata": workload.placement_metadata, "spec": result.save.to_json()}
            )
        for action in result.actions:
            raw = self._unwatched[("Pod", *action.pod.key)]
            marks = {key: str(value) for key, value in stamps(action.allocation).items()}
            marks |= {} if workload.replicas else {STAMP + "in-gang": "true"}
            spec = raw["spec"] | {"schedulingGates": [], "nodeName": action.allocation.node}
            self.put(
                raw | {"spec": spec}, uid=action.pod.uid, annotations=raw["metadata"]["annotations"] | marks
            )

    def _advance(self, pod, state, node):
        if state == "g":
            return
        pod["spec"]["schedulingGates"].remove(GATE)
        stamps = {
            "class": self.stated.capitalize(),
            "network": "Compute",
            "node": node,
            "work": self.kind.ref,
        } | ({"in-gang": "true"} if self.kind.stops_by else {})
        pod["metadata"]["annotations"] |= {STAMP + key: value for key, value in stamps.items()}
        if state == "u":
            refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no"}
            pod["status"]["conditions"] = [refusal]
        if state in "rt":
            pod["spec"]["nodeName"] = node
            pod["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        if state == "t":
            pod["metadata"]["deletionTimestamp"] = timestamp(self.now + 30)

    def _look_up(self, query):
        if query.namespace == NAMESPACE and self.lookups == "fail":
            raise ApiError(500, "etcd is busy")
        if isinstance(query, ReadObject):
            raw = self._unwatched.get((query.resources[0].kind, query.namespace, query.name))
            return raw and Found.read(query.resources[0], raw)
        if isinstance(query, DryRun):
            if query.namespace == NAMESPACE and self.dry_run_refusal:
                return pods_refused(self.dry_run_refusal)
            metadata = {**query.template.get("metadata", {}), "namespace": query.namespace}
            requirements = full_requirements(query.template | {"metadata": metadata}, ["nvidia.com/gpu"])
            return ExpectedPod(query.template["spec"], requirements, read_pod_claims(query.template))
        return None


def described(result):
    """A Step in a few words, such as "Aborting NodeTaken" or "ungate a1, ungate a2"."""
    if result.save:
        return f"{result.save.state} {result.save.reason}".strip()
    return "discard" if result.discard else ", ".join(dict.fromkeys(map(_described, result.actions)))


def _described(action):
    match action:
        case actions.Ungate():
            return f"ungate {action.allocation.node}"
        case actions.Evict():
            return "evict"
        case actions.Delete():
            return f"delete {action.resource.kind}"
        case actions.InOrder():
            return ", ".join(map(_described, action.actions))
        case actions.Patch(resource, _, body) if "spec" in body:
            verb = "suspend" if True in _leaves(body["spec"]) else "resume"
            marked = body["metadata"]["annotations"][STAMP + "suspended"]
            return f"{'halt' if verb == 'suspend' and not marked else verb} {resource.kind}"
        case actions.Patch():
            return "annotate"
    return f"make {action.resource.kind}"


def _leaves(value):
    return [leaf for each in value.values() for leaf in _leaves(each)] if isinstance(value, dict) else [value]


def owned_by(owner):
    return [{"kind": owner[0], "name": owner[1], "uid": "-".join(owner), "controller": True}] if owner else []
