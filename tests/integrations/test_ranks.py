"""The pure parts: whose a pod is, where it stands in its gang, and what its annotations ask for."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafwise.api.fields import MAX_GANG_SIZE
from leafwise.api.network import Role
from leafwise.api.training import Level
from leafwise.integrations.labelled import LabelledGang, of_size
from leafwise.integrations.registry import integration_of, ref_of
from leafwise.records.pods import Pod
from leafwise.workload.annotations import read_options
from leafwise.workload.model import Unplaceable
from leafwise.workload.ranks import assign_ranks
from tests.integrations.builders import (
    CLASS,
    job,
    leader_worker_set,
    replica_specs,
    replicated,
    replicated_job,
    template,
    workload,
)
from tests.integrations.simulated import JOBSET, KUBEFLOW, LWS
from tests.support.jobs import RANK

PODS = template("app")
UNLABELLED = template("app", None)


def record(name, labels=None, owner=None, phase="Pending", node=""):
    owners = [{"kind": owner[0], "name": owner[1], "uid": "1", "controller": True}] if owner else []
    metadata = {"namespace": "ns", "name": name, "uid": name, "resourceVersion": "1", "labels": labels}
    metadata |= {"creationTimestamp": "2026-01-01T00:00:00Z", "ownerReferences": owners}
    raw = {"metadata": metadata, "spec": {"containers": [], "nodeName": node}, "status": {"phase": phase}}
    return Pod.read(raw, (), 60)


def indexed(name, index, **fields):
    return record(name, {RANK: str(index)}, **fields)


def of_job_set(name, part, number, index, **fields):
    labels = {JOBSET + "replicatedjob-name": part, JOBSET + "job-index": str(number), RANK: str(index)}
    return record(name, labels, **fields)


def drawn(ranks):
    """A pod's name, `?` for one that is awaited, `>` for one that comes later, `-` for no pod at all."""
    return " ".join(
        rank.pod.name if rank.pod else "-" if not rank.needed else ">" if rank.later else "?"
        for rank in ranks
    )


@pytest.mark.parametrize(
    ("labels", "owner", "work", "is_gang"),
    [
        ({}, None, "Pod ns/p", True),
        ({CLASS: "latency"}, None, "Pod ns/p", False),
        ({}, ("Pod", "driver"), "Pod ns/p", True),
        ({}, ("Job", "train"), "Job ns/train", True),
        ({"leafwise.dev/gang": "ray"}, ("Job", "train"), "Gang ns/ray", True),
        ({}, ("Notebook", "lab"), "Notebook ns/lab", False),
        ({JOBSET + "jobset-name": "set"}, ("Job", "set-a-0"), "JobSet ns/set", True),
        ({KUBEFLOW + "job-name": "mpi"}, ("Job", "mpi-launcher"), "MPIJob ns/mpi", True),
        ({KUBEFLOW + "job-name": "torch"}, ("PyTorchJob", "torch"), "PyTorchJob ns/torch", True),
        (
            {LWS + "name": "l", LWS + "group-index": "1", CLASS: "latency"},
            ("StatefulSet", "l-1"),
            "LeaderWorkerSet ns/l-1",
            True,
        ),
        ({CLASS: "latency"}, ("StatefulSet", "db"), "StatefulSet ns/db", False),
        ({"pod-template-hash": "5d"}, ("ReplicaSet", "chat-5d"), "Deployment ns/chat", False),
        ({"leafwise.dev/training-job": "own"}, ("Job", "own-1"), "TrainingJob ns/own", False),
        ({}, ("TrainingJob", "own"), "Pod ns/p", True),
        ({"leafwise.dev/training-job": "own"}, None, "Pod ns/p", True),
    ],
)
def test_membership(labels, owner, work, is_gang):
    pod = record("p", labels, owner)
    ref = ref_of(pod)
    kind = integration_of(ref.kind)
    assert (ref, isinstance(kind, LabelledGang) and kind.forms_gang(pod.labels)) == (work, is_gang)


def test_gang_names_that_differ_have_placements_that_differ():
    gangs = ("a-b", "a_b", "A.b", "a.b")
    names = {
        integration_of("Gang").placement_key(ref_of(record("p", {"leafwise.dev/gang": gang})))[1]
        for gang in gangs
    }
    assert len(names) == len(gangs)
    assert all(name.startswith("gang.a-b") for name in names)


def job_set(*parts, annotations=None, **spec):
    return workload("JobSet", "set", replicatedJobs=list(parts), **spec) | {
        "metadata": {"annotations": annotations}
    }


def after(status, name="a"):
    return {"dependsOn": [{"name": name, "status": status}]}


def mpi_job(launcher=PODS, **spec):
    return workload(
        "MPIJob", "mpi", mpiReplicaSpecs=replica_specs(Worker=(2, PODS), Launcher=(1, launcher)), **spec
    )


def mpi_worker(number, label):
    return record(f"w-{number}", {KUBEFLOW + "job-role": "worker", KUBEFLOW + "replica-index": str(label)})


A, B = replicated_job("a", 1, PODS), replicated_job("b", 2, PODS)
TORCH = workload("PyTorchJob", "torch", pytorchReplicaSpecs=replica_specs(Worker=(2, PODS), Master=(1, PODS)))
LEADER = record("leader", {LWS + "worker-index": "0"})
RANKINGS = {
    "a Job, by index": (job("j", 3), [indexed("x", 2), indexed("y", 0)], "y ? x"),
    "a Job with no indexes": (job("j", 2), [record("x")], "x ?"),
    "a finished rank is not awaited": (
        job("j", 3),
        [indexed("x", 0, phase="Succeeded"), indexed("y", 2)],
        "- ? y",
    ),
    "nor one whose pod was cleaned up": (
        job("j", 2) | {"status": {"succeeded": 1}},
        [indexed("y", 1)],
        "- y",
    ),
    "nor one that was given up": (
        job("j", 4) | {"status": {"failedIndexes": "0-1,3"}},
        [indexed("y", 2)],
        "- - y -",
    ),
    "a failed rank is": (job("j", 2), [indexed("x", 0, phase="Failed"), indexed("y", 1)], "? y"),
    "a Job in waves": (
        job("j", 2, completions=5),
        [indexed("x", 0, phase="Succeeded"), indexed("y", 1), indexed("z", 2)],
        "z y",
    ),
    "a work queue that is draining": (
        job("j", 2, completions=None),
        [record("x", phase="Succeeded"), record("y")],
        "y -",
    ),
    "a JobSet": (job_set(A, B | {"replicas": 2}), [of_job_set("x", "b", 1, 0)], "? ? ? x ?"),
    "an unlabelled part": (job_set(replicated_job("a", 1, UNLABELLED), B), [], "? ?"),
    "in order": (job_set(A, B, startupPolicy={"startupPolicyOrder": "InOrder"}), [], "? > >"),
    "after another is ready": (job_set(A, B | after("Ready")), [], "? > >"),
    "once it has started": (job_set(A, B | after("Ready")), [of_job_set("x", "b", 0, 0)], "? x ?"),
    "after another is complete": (
        job_set(A, B | after("Complete"), A | {"name": "c"} | after("Ready", "b")),
        [],
        "? - - -",
    ),
    "exclusive placement": (
        job_set(B | {"replicas": 2}, annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}),
        [],
        "? > ? >",
    ),
    "the master comes first": (
        TORCH,
        [record("m", {KUBEFLOW + "replica-type": "master", KUBEFLOW + "replica-index": "0"})],
        "m ? ?",
    ),
    "an MPIJob": (mpi_job(), [mpi_worker(1, 1)], "? ? w-1"),
    "indexes from 1": (mpi_job(runLauncherAsWorker=True), [mpi_worker(0, 1), mpi_worker(1, 2)], "? w-0 w-1"),
    "indexes from 0": (mpi_job(runLauncherAsWorker=True), [mpi_worker(0, 0), mpi_worker(1, 1)], "? w-0 w-1"),
    "a late launcher": (mpi_job(launcherCreationPolicy="WaitForWorkersReady"), [], "> ? ?"),
    "an unlabelled launcher": (mpi_job(UNLABELLED), [], "? ?"),
    "a group": (
        leader_worker_set("l", 3, PODS),
        [record("x", {LWS + "worker-index": "2"}), LEADER],
        "leader ? x",
    ),
    "LeaderReady": (leader_worker_set("l", 3, PODS, startupPolicy="LeaderReady"), [LEADER], "leader > >"),
    "OrderedReady": (replicated("StatefulSet", "s", 3, PODS), [], "? > >"),
    "Parallel, from 5": (
        replicated("StatefulSet", "s", 2, PODS, podManagementPolicy="Parallel", ordinals={"start": 5}),
        [record("x", {"apps.kubernetes.io/pod-index": "6"})],
        "? x",
    ),
}


@pytest.mark.parametrize(("owner", "pods", "expected"), RANKINGS.values(), ids=RANKINGS)
def test_assign_ranks(owner, pods, expected):
    assert drawn(assign_ranks(integration_of(owner["kind"]).roster(owner, pods), pods, ())) == expected


def test_a_vast_job_set_is_not_spelt_out():
    roster = integration_of("JobSet").roster(
        job_set(A | {"replicas": 2**31 - 1}, B | {"replicas": 2**31 - 1}), []
    )
    assert len(roster.pod_sets) == MAX_GANG_SIZE + 1


def test_a_pod_with_no_index_keeps_the_rank_of_its_node():
    pods = [record("new"), record("old", node="n3")]
    assert drawn(assign_ranks(of_size(3), pods, ("n1", "n2", "n3"))) == "new ? old"


@settings(derandomize=True, deadline=None)
@given(
    st.integers(1, 5),
    st.lists(st.tuples(st.integers(-1, 6), st.sampled_from(["Pending", "Failed", "Succeeded"])), max_size=8),
)
def test_live_pods_get_one_rank_each_while_there_are_any(size, members):
    pods = [indexed(f"p{number}", index, phase=phase) for number, (index, phase) in enumerate(members)]
    ranks = assign_ranks(of_size(size), pods, ())
    ranked = [rank.pod.name for rank in ranks if rank.pod]
    live = {pod.name for pod in pods if pod.active}
    assert [rank.number for rank in ranks] == list(range(size))
    assert set(ranked) <= live
    assert len(set(ranked)) == len(ranked) == min(size, len(live))


def marks(stated="auto", **notes):
    return {CLASS: stated}, {f"leafwise.dev/{key.replace('_', '-')}": text for key, text in notes.items()}


def test_options_are_pooled():
    first = marks(gang_size=" 4", required_topology="spine", network_roles="Compute, storage")
    options = read_options(
        [first, marks("bulk", gang_size="4", rails="1,0", segment_size="2", preemptible="True")]
    )
    assert (options.stated_class, options.gang_size, options.required) == ("bulk", 4, Level.SPINE)
    assert (options.segment_size, options.preemptible) == (2, True)
    assert (options.network.roles, options.network.rails) == ((Role.COMPUTE, Role.STORAGE), (0, 1))


@pytest.mark.parametrize(
    ("members", "reason", "words"),
    [
        ([marks("light")], "UnknownClass", "'light'"),
        ([marks("bulk"), marks("latency")], "MembersDisagree", "leafwise.dev/class"),
        ([marks(rails="0"), marks(rails="1")], "MembersDisagree", "rails: '0', '1'"),
        *(
            ([marks(gang_size=text)], "InvalidAnnotation", "a number from 1")
            for text in ("", "0", "-1", "2.5", "9" * 5000)
        ),
        ([marks(required_topology="rack")], "InvalidAnnotation", "Leaf or Spine"),
        ([marks(rails="mlx5_0")], "InvalidAnnotation", "rail numbers"),
        ([marks(rails="999")], "InvalidAnnotation", "rail numbers"),
        ([marks(network_roles="0")], "InvalidAnnotation", "Compute"),
        ([marks(network_roles="Storage", rails="0")], "InvalidAnnotation", "needs the role Compute"),
        ([marks(segment_level="NVLinkDomain")], "InvalidAnnotation", "needs leafwise.dev/segment-size"),
        ([marks(segment_size="2", segment_level="Spine")], "InvalidAnnotation", "Leaf or NVLinkDomain"),
        ([marks(max_runtime_seconds="9" * 12)], "InvalidAnnotation", "a number from 1 to 2147483647"),
        *(
            ([marks(bytes_per_step=text)], "InvalidAnnotation", "28Gi")
            for text in ("0", "1e900000", "NaN", "x")
        ),
        ([marks(collective="ring")], "InvalidAnnotation", "AllReduce or AllGather"),
        *(
            ([marks(slo_latency=text)], "InvalidAnnotation", "200ms")
            for text in ("200", "0s", "9" * 400 + "h")
        ),
        ([marks(preemptible="yes")], "InvalidAnnotation", "true or false"),
    ],
)
def test_options_that_make_no_sense(members, reason, words):
    with pytest.raises(Unplaceable) as refusal:
        read_options(members)
    assert refusal.value.pending.reason == reason
    assert words in refusal.value.pending.message
    assert len(refusal.value.pending.message) < 200
