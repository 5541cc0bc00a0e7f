"""What is particular to Ray, on a control plane. The conformance suite has the rest."""

import pytest

from tests.integrations.builders import template, told, uids
from tests.integrations.ray import RAY, ray, ray_spec, worker_group
from tests.support.jobs import (
    condition,
    groups_of,
    live_pods,
    nodes_of,
    running,
    training_job,
    wire,
)
from tests.views.commands import Commands

only_real = pytest.mark.parametrize("controllers", ["real"], indirect=True)


def one_group(name, workers, notes=None, **pod_spec):
    head, worker = (template(name, gpus=gpus, notes=notes, **pod_spec) for gpus in (0, 8))
    return ray_spec(head, worker_group("gpu", workers, worker))


def of_group(pods, group):
    return [each for each in pods if each["metadata"]["labels"][RAY + "group"] == group]


def scale(cluster, group, **fields):
    """As Ray's autoscaler does."""
    path = f"/spec/workerGroupSpecs/{group}"
    patch = [{"op": "add", "path": f"{path}/{key}", "value": value} for key, value in fields.items()]
    cluster.patch("RayCluster", "ray", patch, style="json")


def test_autoscaled_replicas_join_nearby_and_whole_and_hold_up_no_other(cluster, controllers, operator):
    controllers("RayCluster")
    wire(cluster, 3, 3, 1)
    groups = (
        worker_group("rare", 1, template("ray", nodeSelector={"gpu": "rare"}), minReplicas=0),
        worker_group("pairs", 1, template("ray"), minReplicas=1, numOfHosts=2),
        worker_group("single", 0, template("ray"), minReplicas=0),
    )
    cluster.create(
        ray("RayCluster", "ray", ray_spec(template("ray", gpus=0), *groups, enableInTreeAutoscaling=True))
    )

    def runs(group, count):
        def check():
            pods = of_group(live_pods(cluster, "ray"), group)
            assert [each["status"]["phase"] for each in pods] == ["Running"] * count
            return pods

        return cluster.wait_for(check, f"{count} pods of {group}")

    first = runs("pairs", 2)
    (home,) = groups_of(first)
    scale(cluster, 2, replicas=1)
    assert groups_of(runs("single", 1)) == {home: 1}
    scale(cluster, 1, replicas=2)
    assert groups_of(runs("pairs", 4)) == {"a": 2, "b": 2}
    # Two nodes are free, but in different leaf groups.
    scale(cluster, 1, replicas=3)
    cluster.wait_for(lambda: len(live_pods(cluster, "ray")) == 9)
    scale(cluster, 2, replicas=2)
    runs("single", 2)
    assert len(told(cluster, "ray", "NeverFits")) == 3
    scale(cluster, 1, replicas=2, scaleStrategy={"workersToDelete": [first[0]["metadata"]["name"]]})
    cluster.wait_for(lambda: uids(live_pods(cluster, "ray")).isdisjoint(uids(first)))
    assert groups_of(runs("pairs", 4)) == {"a": 2, "b": 2}
    assert cluster.get("Placement", "raycluster.ray")["spec"]["attempt"] == 1


@only_real
def test_a_retried_ray_job_gets_its_nodes_back_in_a_new_cluster(cluster, controllers, operator):
    controllers("RayJob")
    wire(cluster, 2)
    cluster.create(
        ray("RayJob", "ray", one_group("ray", 2), backoffLimit=1, submitterConfig={"backoffLimit": 0})
    )
    before = running(cluster, "ray", 3)
    cluster.create(training_job("rival", 2))
    cluster.wait_for(lambda: condition(cluster.get("TrainingJob", "rival"), "Admitted"))
    cluster.kubelet.fail(
        *cluster.wait_for(lambda: cluster.list("Pod", labels="job-name=ray", fields="status.phase=Running"))
    )
    cluster.wait_for(lambda: uids(live_pods(cluster, "ray")).isdisjoint(uids(before)))
    after = running(cluster, "ray", 3)
    assert sorted(nodes_of(after)) == sorted(nodes_of(before))
    assert len({each["metadata"]["labels"][RAY + "cluster"] for each in before + after}) == 2
    assert not cluster.get("TrainingJob", "rival")["status"].get("attempt")


@only_real
def test_a_ray_job_that_cannot_be_suspended_survives_missed_deadlines(cluster, controllers, stopped_operator):
    controllers("RayJob")
    stopped_operator.start("--gang-deadline=2")
    wire(cluster, 2)
    spec = one_group("ray", 2, schedulerName="nobody")
    cluster.create(ray("RayJob", "ray", spec, shutdownAfterJobFinishes=False))
    cluster.wait_for(lambda: cluster.get("Placement", "rayjob.ray")["spec"]["aborts"] >= 2, timeout=90)
    told(cluster, "ray", "DeadlineExceeded")
    assert cluster.get("RayJob", "ray")["status"]["jobDeploymentStatus"] == "Initializing"


@only_real
@pytest.mark.parametrize("kind", ["RayCluster", "RayJob", "RayService"])
def test_a_runtime_limit_suspends_it_until_its_owner_resumes_it(cluster, controllers, operator, kind):
    controllers(kind)
    wire(cluster, 2)
    cluster.create(ray(kind, "ray", one_group("ray", 2, {"max-runtime-seconds": "8"})))
    running(cluster, "ray", 3)
    cluster.wait_for(lambda: not (cluster.list("Pod") or cluster.list("Placement")))
    stopped = cluster.get(kind, "ray")
    assert stopped["spec"].get("rayClusterConfig", stopped["spec"])["suspend"]
    assert not stopped["status"].get("failed")
    resumed = {"rayClusterConfig": {"suspend": False}} if kind == "RayService" else {"suspend": False}
    cluster.patch(kind, "ray", {"spec": resumed})
    running(cluster, "ray", 3)


@pytest.mark.parametrize("kind", ["RayJob", "RayService"])
@only_real
def test_leaving_lifts_our_suspension(cluster, controllers, kind):
    controllers(kind)
    spec = one_group("ray", 1)
    made = (
        ray(kind, "ray", spec, suspend=True)
        if kind == "RayJob"
        else ray(kind, "ray", spec | {"suspend": True})
    )
    made["metadata"]["annotations"] = {"placed.leafwise.dev/suspended": "true"}
    cluster.create(made)
    Commands(cluster.plane.kubeconfig).json("release", "--all", "-n", cluster.namespace)
    cluster.wait_for(lambda: len(live_pods(cluster, "ray")) == 2)
    assert "annotations" not in cluster.get(kind, "ray")["metadata"]
