"""Pods that are pinned as they are created, through the chart's webhook and past its stamp guard."""

from contextlib import contextmanager

import pytest

from leafwise.api.crds import all_crds
from leafwise.sandbox import ApiError, Watcher
from leafwise.sandbox.control_plane import free_ports
from leafwise.sandbox.operator_process import OperatorProcess
from leafwise.sandbox.pace import Pace
from tests.chart.test_forgery import GUARD, STAMPS
from tests.integrations.builders import (
    GATE,
    assert_in_rank_order,
    job,
    owned_by,
    pod,
    replicated,
    stamped_classes,
    template,
)
from tests.support.chart import NAMESPACE, RELEASE
from tests.support.checks import environment_of
from tests.support.jobs import policy, reaches, running, training_job, wire
from tests.support.other_webhook import OtherWebhook

LANES = {"latency": {"serviceLevel": 0}, "bulk": {"serviceLevel": 1}}


@contextmanager
def gates_at_creation(cluster):
    """Gives a function that says, for an app's pods in order of creation, whether each came gated."""
    created = []
    watcher = Watcher(
        cluster,
        "Pod",
        lambda change, made: change == "ADDED" and created.append(made),
        namespace=cluster.namespace,
    )

    def of(app, count):
        def all_of_them():
            its = [each for each in created if each["metadata"]["labels"]["app"] == app]
            return len(its) >= count and [GATE in each["spec"].get("schedulingGates", ()) for each in its]

        return cluster.wait_for(all_of_them)

    try:
        yield of
    finally:
        watcher.stop()


def finish(cluster, kind, name):
    cluster.delete(kind, name)
    cluster.wait_for(lambda: not cluster.list("Pod"))


def test_pods_come_pinned_unless_another_webhook_changes_them(cluster, stopped_operator, release, tenant):
    wire(cluster, 2, 2)
    cluster.apply(policy(partition={"lanes": LANES}))
    stopped_operator.start(*release.flags)
    release.wait_until_called()

    def admit(made):
        """It annotates every pod. It gives a real pod of rank 1 of `changed` more than its dry run had."""
        labels = made["metadata"].get("labels", {})
        made["metadata"].setdefault("annotations", {})["example.com/seen"] = "true"
        if (labels.get("app"), labels.get("batch.kubernetes.io/job-completion-index")) == ("changed", "1"):
            made["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "3"
        return made

    other = OtherWebhook(cluster, admit)
    try:
        with gates_at_creation(cluster) as gated:
            tenant.create(training_job("train", 3))
            pods = running(cluster, "train", 3)
            assert gated("train", 3) == [False] * 3
            assert_in_rank_order(cluster, "train", pods)
            assert (stamped_classes(pods), environment_of(pods[0])["NCCL_IB_SL"]) == ({"Bulk"}, "1")
            finish(cluster, "TrainingJob", "train")

            tenant.create(training_job("changed", 2))
            assert_in_rank_order(cluster, "changed", running(cluster, "changed", 2))
            assert gated("changed", 2) == [False, True]
            reaches(cluster, "changed", "Running", attempt=1)
            finish(cluster, "TrainingJob", "changed")

            cluster.kubelet.set_pace(Pace(start_seconds=2))
            tenant.create(replicated("StatefulSet", "ring", 2, template("ring", "bulk", schedulingGates=[])))
            pods = running(cluster, "ring", 2)
            assert gated("ring", 2) == [True, False]
            assert environment_of(pods[1])["NCCL_IB_SL"] == "1"
    finally:
        other.stop()

    # Neither a tenant's own pod nor its template passes for one that the webhook has stamped.
    entry = next(
        each for each in pods[1]["metadata"]["managedFields"] if each["manager"] == "leafwise-webhook"
    )
    marks = {"annotations": STAMPS, "managedFields": [entry]}
    forged = template("forged", "bulk", schedulingGates=[])
    with pytest.raises(ApiError, match=GUARD):
        tenant.create(pod("forged", forged, **marks, **owned_by(cluster.get("StatefulSet", "ring"))))
    forged["metadata"] |= marks
    tenant.create(job("forged", 1, forged))
    failures = "involvedObject.name=forged,reason=FailedCreate"
    assert GUARD in cluster.wait_for(lambda: cluster.list("Event", fields=failures))[0]["message"]


@pytest.mark.usefixtures("harsh")
def test_a_standby_pins_pods_and_without_an_answer_they_keep_their_gate(
    cluster, stopped_operator, release, operator_kubeconfig
):
    wire(cluster, 6, 6)
    cluster.kubelet.set_pace(Pace())
    cluster.delete_all("Lease", namespace=NAMESPACE)
    lease = f"--lease={NAMESPACE}/{RELEASE}"
    # The leader has a webhook too, on a port that nothing calls.
    stopped_operator.start(*release.flags, f"--webhook-port={free_ports(1)[0]}", lease)
    standby = OperatorProcess(cluster.plane, operator_kubeconfig)
    try:
        standby.start(*release.flags, lease, wait=False)
        cluster.wait_for(lambda: "Standing by" in standby.log())
        release.wait_until_called()
        with gates_at_creation(cluster) as gated:
            cluster.create(training_job("train", 2))
            reaches(cluster, "train", "Running", attempt=1)
            assert gated("train", 2) == [False] * 2

            cluster.create(job("wide", 72, template("wide", "bulk", 1, schedulingGates=[])))
            assert_in_rank_order(cluster, "job.wide", running(cluster, "wide", 72))
            assert (gated("wide", 72)[0], gated("wide", 72)[-1]) == (True, False)

            assert "Traceback" not in standby.log()
            standby.kill()
            cluster.create(training_job("unanswered", 1))
            reaches(cluster, "unanswered", "Running", attempt=1)
            assert gated("unanswered", 1) == [True]
    finally:
        standby.kill()


def test_with_the_placement_crd_of_an_earlier_release_jobs_start_gated(cluster, stopped_operator, release):
    wire(cluster, 2)
    (current,) = (each for each in all_crds() if each["spec"]["names"]["kind"] == "Placement")
    (earlier,) = (each for each in all_crds() if each["spec"]["names"]["kind"] == "Placement")
    del earlier["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"][
        "pins"
    ]
    spec = {"state": "Waiting", "class": "Bulk", "since": "2030-01-01T00:00:00Z", "pins": []}
    probe = {
        "apiVersion": "leafwise.dev/v1alpha1",
        "kind": "Placement",
        "metadata": {"name": "p"},
        "spec": spec,
    }

    def use(crd):
        cluster.patch("CustomResourceDefinition", crd["metadata"]["name"], {"spec": crd["spec"]})
        path, query = cluster.path("Placement"), {"dryRun": "All"}
        cluster.wait_for(
            lambda: ("pins" in cluster.request("POST", path, probe, query=query)["spec"]) == (crd is current)
        )

    try:
        use(earlier)
        stopped_operator.start(*release.flags)
        cluster.create(training_job("train", 2))
        reaches(cluster, "train", "Running", attempt=1)
        assert stopped_operator.log().count("The Placement CRD is of an earlier release") == 1
    finally:
        use(current)
