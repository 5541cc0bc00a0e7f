"""Do no harm: today's operator replaces the released one, and takes over whatever that was doing."""

import pytest

from leafwise.sandbox import Json
from tests.support.cluster import Cluster
from tests.support.paths import CRDS
from tests.upgrade import workloads

pytestmark = pytest.mark.slow

# Nothing happens to these, so nothing that is stored about them may change.
AT_REST = (
    ("TrainingJob", "bound", "status"),
    ("TrainingJob", "suspended", "status"),
    ("TrainingJob", "finished", "status"),
    ("Placement", "bound", "spec"),
    ("Placement", "job.job-bound", "spec"),
    ("Job", "bound-1", "spec"),
    ("Job", "job-bound", "spec"),
    ("Job", "job-suspended", "spec"),
    ("Deployment", "chat", "spec"),
    ("Deployment", "search", "spec"),
)


def stored(cluster: Cluster) -> dict[tuple[str, str], Json]:
    """Conditions go by their type, and without their wording, which a release may improve."""
    found = {}
    for kind, name, part in AT_REST:
        obj = cluster.get(kind, name)
        fields = {"uid": obj["metadata"]["uid"], **obj[part]}
        for each in fields.pop("conditions", ()):
            fields[each["type"]] = (each["status"], each["reason"], each["lastTransitionTime"])
        found[kind, name] = fields
    return found


def running_pods(cluster: Cluster) -> dict[str, Json]:
    """What must stay as it is of each, by name."""
    return {
        pod["metadata"]["name"]: {
            "spec": pod["spec"],
            **{key: pod["metadata"].get(key) for key in ("uid", "labels", "annotations")},
        }
        for pod in cluster.list("Pod", fields="status.phase=Running")
        if "deletionTimestamp" not in pod["metadata"]
    }


def is_an_old_replica(pod: Json) -> bool:
    image = pod["spec"]["containers"][0]["image"]
    return pod["labels"]["app"] in workloads.SERVICES and image != workloads.NEXT_IMAGE


def test_an_upgrade_with_a_gang_in_every_state_and_services_in_mid_rollout(
    cluster, old_operator, old_proxy, stopped_operator, new_proxy
):
    old_operator.start("--gang-deadline=600")
    workloads.set_up_lasting_states(cluster, old_proxy)
    old_operator.restart("--gang-deadline=1")
    workloads.set_up_missed_deadlines(cluster, old_proxy)
    pods, objects = running_pods(cluster), stored(cluster)
    in_flight = ("reserved", "releasing", "job-releasing", "aborting")
    placements = {name: workloads.placement(cluster, name) for name in in_flight}

    # In the order of docs/operations.md.
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "--filename", CRDS)
    old_operator.stop()
    writes = {name: new_proxy.notice(rf"^(?!GET)\w+ \S*/pods/{name}(\?|/eviction| )") for name in pods}
    stopped_operator.start()
    workloads.assert_interrupted_work_carries_on(cluster, placements)

    assert not [name for name, rule in writes.items() if rule.seen], "the operator wrote to running pods"
    # The rollouts have replaced the old replicas, and that was the Deployments' own doing.
    staying = {name: pod for name, pod in pods.items() if not is_an_old_replica(pod)}
    now = running_pods(cluster)
    assert len(staying) == 8 and {name: now.get(name) for name in staying} == staying
    for key, fields in stored(cluster).items():  # A release may add fields.
        assert {field: fields.get(field) for field in objects[key]} == objects[key], key

    workloads.assert_idle_work_starts_only_when_it_should(cluster)
