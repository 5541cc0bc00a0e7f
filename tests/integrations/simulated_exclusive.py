"""What the pod webhooks of JobSet and LeaderWorkerSet do for exclusive topology.

The first pod of each Job or group gets pod affinity and anti-affinity. The others are refused until it has a
node, and then get only a selector for its domain. Every pod of a subgroup gets the affinity terms.
"""

from collections.abc import Callable
from copy import deepcopy

from leafwise.records.objects import digest
from leafwise.sandbox import Json
from tests.integrations.builders import REQUIRED
from tests.support.cluster import Cluster
from tests.support.jobs import RANK
from tests.support.other_webhook import OtherWebhook

JOBSET = "jobset.sigs.k8s.io/"
LWS = "leaderworkerset.sigs.k8s.io/"
OF_JOBS = f"alpha.{JOBSET}exclusive-topology"
BY_SELECTOR = f"alpha.{JOBSET}node-selector"
JOB_NAME = f"alpha.{JOBSET}namespaced-job"
JOB_TAINT = f"alpha.{JOBSET}no-schedule"
OF_GROUPS = LWS + "exclusive-topology"
OF_SUBGROUPS = LWS + "subgroup-exclusive-topology"

LeaderNode = Callable[[dict[str, str]], dict[str, str] | None]
"""From the labels that select a first pod to those of its node, or to None while it has none."""


def admitted(made: Json, owner: Json, leader_node: LeaderNode) -> Json | None:
    """The pod as it is stored, or None if it is refused."""
    made = deepcopy(made)
    is_allowed = (_of_job_set if owner["kind"] == "JobSet" else _of_leader_worker_set)(
        made, owner, leader_node
    )
    return made if is_allowed else None


def awaits_leader(owner: Json, leader: Json) -> bool:
    """Whether a LeaderWorkerSet makes no workers for this leader yet."""
    return OF_GROUPS in _annotations(owner) and "nodeName" not in leader["spec"]


def _of_job_set(made: Json, owner: Json, leader_node: LeaderNode) -> bool:
    labels, spec, namespace = made["metadata"]["labels"], made["spec"], made["metadata"]["namespace"]
    job = {
        JOBSET + each: labels[JOBSET + each] for each in ("jobset-name", "replicatedjob-name", "job-index")
    }
    parts = {each["name"]: each["template"] for each in owner["spec"]["replicatedJobs"]}
    stated = _annotations(owner) | _annotations(parts[labels[JOBSET + "replicatedjob-name"]])
    labels[JOBSET + "job-key"] = digest([namespace, job])[:40]
    if OF_JOBS in stated and BY_SELECTOR in stated:
        spec["nodeSelector"] = spec.get("nodeSelector", {}) | {
            JOB_NAME: f"{namespace}_{'-'.join(job.values())}"
        }
        toleration = {"key": JOB_TAINT, "operator": "Exists", "effect": "NoSchedule"}
        spec["tolerations"] = [*spec.get("tolerations", ()), toleration]
        return True
    labels[JOBSET + "priority"] = str(spec.get("priority", 0))
    if OF_JOBS not in stated:
        return True
    if labels[RANK] != "0":
        return _follow(made, stated[OF_JOBS], leader_node(job | {RANK: "0"}))
    equals = {"key": JOBSET + "priority", "operator": "In", "values": [labels[JOBSET + "priority"]]}
    _keep_apart(made, stated[OF_JOBS], JOBSET + "job-key", equals, namespaceSelector={})
    return True


def _of_leader_worker_set(made: Json, owner: Json, leader_node: LeaderNode) -> bool:
    labels, stated, group = (
        made["metadata"]["labels"],
        _annotations(owner),
        owner["spec"]["leaderWorkerTemplate"],
    )
    own = {LWS + each: labels[LWS + each] for each in ("name", "group-index")}
    index, policy = int(labels[LWS + "worker-index"]), group.get("subGroupPolicy")
    labels[LWS + "group-key"] = digest(own)[:40]
    if OF_GROUPS in stated and index == 0:
        _keep_apart(made, stated[OF_GROUPS], LWS + "group-key")
    if policy and (index or policy.get("subGroupPolicyType") != "LeaderExcluded"):
        is_leader_extra = (group["size"] - 1) % policy["subGroupSize"] == 0
        number = max(index - is_leader_extra, 0) // policy["subGroupSize"]
        labels |= {LWS + "subgroup-index": str(number), LWS + "subgroup-key": digest([own, number])[:40]}
        if OF_SUBGROUPS in stated:
            _keep_apart(made, stated[OF_SUBGROUPS], LWS + "subgroup-key")
    if OF_GROUPS in stated and index:
        return _follow(made, stated[OF_GROUPS], leader_node(own | {LWS + "worker-index": "0"}))
    return True


def _keep_apart(made: Json, key: str, label: str, *rivals_also: Json, **scope: Json) -> None:
    own = {"key": label, "values": [made["metadata"]["labels"][label]]}
    rivals = [{"key": label, "operator": "Exists"}, own | {"operator": "NotIn"}, *rivals_also]
    for kind, expressions in (("podAffinity", [own | {"operator": "In"}]), ("podAntiAffinity", rivals)):
        terms = made["spec"].setdefault("affinity", {}).setdefault(kind, {}).setdefault(REQUIRED, [])
        terms.append({"topologyKey": key, "labelSelector": {"matchExpressions": expressions}, **scope})


def _follow(made: Json, key: str, node_labels: dict[str, str] | None) -> bool:
    if node_labels:
        made["spec"]["nodeSelector"] = made["spec"].get("nodeSelector", {}) | {key: node_labels[key]}
    return bool(node_labels)


def _annotations(holder: Json) -> dict[str, str]:
    return holder.get("metadata", {}).get("annotations", {})


class SimulatedWebhooks(OtherWebhook):
    """Serves `admitted` to the API server."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster, self._admitted)

    def _admitted(self, made: Json) -> Json | None:
        labels = made["metadata"].get("labels", {})
        kind, name = ("JobSet", JOBSET + "jobset-name")
        if name not in labels:
            kind, name = ("LeaderWorkerSet", LWS + "name")
        owner = name in labels and self._cluster.find(kind, labels[name])
        return admitted(made, owner, self._leader_node) if owner else made

    def _leader_node(self, labels: dict[str, str]) -> dict[str, str] | None:
        pods = self._cluster.list("Pod", labels=",".join(f"{key}={value}" for key, value in labels.items()))
        nodes = [each["spec"].get("nodeName") for each in pods if "deletionTimestamp" not in each["metadata"]]
        return (
            self._cluster.get("Node", nodes[0])["metadata"]["labels"]
            if len(nodes) == 1 and nodes[0]
            else None
        )
