"""Gangs of unlike pods, and gangs whose pods come in stages."""

from tests.integrations.builders import (
    GATE,
    assert_in_rank_order,
    by_name,
    event,
    job,
    leader_worker_set,
    on_node,
    replica_specs,
    replicated,
    replicated_job,
    stamped_classes,
    template,
    told,
    uids,
    workload,
)
from tests.support.auditor import Auditor
from tests.support.jobs import groups_of, nodes_of, policy, priority_class, running, wire


def test_staged_gangs_never_hold_half_each(cluster, operator, simulated):
    """Each needs three of the four nodes. They are all made before any node is."""
    cluster.create(replicated("StatefulSet", "ordered", 3, template("ordered")))
    cluster.create(leader_worker_set("group", 3, template("group"), startupPolicy="LeaderReady"))
    parts = [replicated_job("head", 1, template("parts")), replicated_job("rest", 2, template("parts"))]
    in_order = {"startupPolicyOrder": "InOrder"}
    cluster.create(workload("JobSet", "parts", replicatedJobs=parts, startupPolicy=in_order))
    exclusive = workload("JobSet", "slice", replicatedJobs=[replicated_job("all", 3, template("slice"))])
    exclusive["metadata"]["annotations"] = {
        "alpha.jobset.sigs.k8s.io/exclusive-topology": "leafwise.dev/leaf"
    }
    cluster.create(exclusive)
    waiting = {
        "ordered": ("StatefulSet", "statefulset.ordered"),
        "group": ("LeaderWorkerSet", "leaderworkerset.group-0"),
        "parts": ("JobSet", "jobset.parts"),
        "slice": ("JobSet", "jobset.slice"),
    }
    wire(cluster, 4)
    while waiting:
        bound = cluster.wait_for(
            lambda: cluster.list("Pod", labels=f"app in ({','.join(waiting)})", fields="spec.nodeName!=")
        )
        app = bound[0]["metadata"]["labels"]["app"]
        kind, placement = waiting.pop(app)
        pods = by_name(running(cluster, app, 3))
        assert_in_rank_order(cluster, placement, pods)
        assert stamped_classes(pods) == {"Bulk"}
        for other in waiting:
            assert len(told(cluster, other, "InsufficientCapacity", "room for 3 pods", "2 more nodes")) == 1
        delete(cluster, kind, app)


def delete(cluster, kind, name):
    """The garbage collector may not know of a new kind yet."""
    cluster.delete(kind, name)
    cluster.wait_for(lambda: sweep(cluster, name))


def sweep(cluster, app):
    for kind in ("Job", "Pod"):
        cluster.delete_all(kind, labels=f"app={app}")
    return not cluster.list("Pod", labels=f"app={app}")


def test_gangs_of_unlike_pods(cluster, operator, simulated):
    auditor = Auditor(cluster, wire(cluster, 3, 2, 4, 2), {"serve": "latency", "mpi": "bulk", "node": "bulk"})
    cluster.add_nodes(["cpu"], gpus=0)
    leader = template("serve", "latency", 4, nodeSelector=on_node("a3"))
    cluster.create(leader_worker_set("serve", 3, template("serve", "latency"), leader))
    group = by_name(running(cluster, "serve", 3))
    assert (nodes_of(group)[0], groups_of(group), stamped_classes(group)) == ("a3", {"a": 3}, {"Latency"})

    specs = replica_specs(Launcher=(1, template("launcher", gpus=0)), Worker=(2, template("mpi")))
    cluster.create(
        workload("MPIJob", "mpi", mpiReplicaSpecs=specs, launcherCreationPolicy="WaitForWorkersReady")
    )
    launcher, workers = running(cluster, "launcher", 1), by_name(running(cluster, "mpi", 2))
    assert (nodes_of(launcher), stamped_classes(launcher)) == (["cpu"], {"Light"})
    assert_in_rank_order(cluster, "mpijob.mpi", launcher + workers)

    # Until its download is complete, the trainer has no pods and no room.
    after = [{"name": "fetch", "status": "Complete"}]
    parts = [
        replicated_job("fetch", 1, template("fetch", gpus=0)),
        replicated_job("board", 1, template("board", gpus=0)),
        replicated_job("node", 2, template("node"), replicas=2, dependsOn=after),
    ]
    cluster.create(workload("JobSet", "tune", replicatedJobs=parts))
    fetch = running(cluster, "fetch", 1)
    assert cluster.get("Placement", "jobset.tune")["spec"]["nodes"][2:] == [""] * 4
    cluster.kubelet.succeed(*fetch)
    trainers = by_name(running(cluster, "node", 4))
    assert (groups_of(trainers), stamped_classes(trainers)) == ({"c": 4}, {"Bulk"})
    assert_in_rank_order(cluster, "jobset.tune", trainers)
    auditor.verify()


def test_kubeflow_jobs_are_suspended_to_make_room_and_come_back(cluster, operator, simulated):
    wire(cluster, 4)
    cluster.create(policy(preemption="LowerPriority"))
    cluster.create(priority_class("urgent", 100))
    specs = replica_specs(Worker=(1, template("torch")), Master=(1, template("torch")))
    cluster.create(workload("PyTorchJob", "torch", pytorchReplicaSpecs=specs))
    pods = {"metadata": template("tune")["metadata"], "spec": {"schedulingGates": [GATE]}}
    runtime = {
        "template": {"spec": {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": pods}}}]}}
    }
    patches = [{"manager": "example.com/me", "trainingRuntimeSpec": runtime}]
    spec = {
        "runtimeRef": {"name": "torch-distributed"},
        "trainer": {"numNodes": 2},
        "runtimePatches": patches,
    }
    cluster.create(workload("TrainJob", "tune", **spec))
    before = uids(running(cluster, "torch", 2) + running(cluster, "tune", 2))
    train_jobs = cluster.record("TrainJob")

    cluster.create(job("high", 4, template("high", priorityClassName="urgent")))
    high = running(cluster, "high", 4)
    for app in ("torch", "tune"):
        assert "high" in event(cluster, app, "Preempted")
    cluster.kubelet.succeed(*high)
    torch, tune = by_name(running(cluster, "torch", 2)), running(cluster, "tune", 2)
    assert not uids(torch + tune) & before
    assert_in_rank_order(cluster, "pytorchjob.torch", torch)
    assert [each["spec"].get("suspend") for _, each in train_jobs] == [None, True, False]
    assert not cluster.get("Job", "tune-node-0")["status"].get("failed")
