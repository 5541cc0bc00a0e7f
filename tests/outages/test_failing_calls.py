"""Errors fail closed: a slow, failed or refused call gives away neither reserved GPUs nor a hold."""

from collections.abc import Callable
from typing import NamedTuple

import pytest

from leafwise.sandbox import ApiError
from leafwise.sandbox.pod_status import now
from tests.outages.tenants import PROMPTLY, another_tenant, assert_others_are_placed, dry_run
from tests.support.cluster import Cluster
from tests.support.jobs import (
    condition,
    edit,
    inference_job,
    policy,
    reaches,
    running,
    says,
    training_job,
    wire,
)
from tests.support.workloads import plain_pod

NO_SURGE = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
SPARE = "example.com/spare"


def core(kind, name, spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def not_admitted(cluster, name):
    cluster.wait_for(
        lambda: condition(cluster.get("TrainingJob", name), "Admitted")["status"] == "False",
        f"{name} to wait",
    )


@pytest.fixture
def with_volume(cluster):
    """The part of a pod spec that mounts a bound volume."""
    name, size = cluster.namespace, {"storage": "1Gi"}
    shared = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    claim = {"namespace": cluster.namespace, "name": "data"}
    volume = {**shared, "capacity": size, "hostPath": {"path": "/data"}, "claimRef": claim}
    cluster.create(core("PersistentVolume", name, volume))
    cluster.create(core("PersistentVolumeClaim", "data", {**shared, "resources": {"requests": size}}))
    cluster.wait_for(lambda: cluster.get("PersistentVolumeClaim", "data")["status"]["phase"] == "Bound")
    yield {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    cluster.delete("PersistentVolume", name)


class Contest(NamedTuple):
    """Node a1 is in use. Node a2 is free, but kept for a workload of the test's own namespace, and another
    tenant's job waits for it. Node b1 is tainted, so neither can use it."""

    rival: Cluster
    claim_what_is_kept: Callable[[], object]

    def assert_still_kept(self):
        # A younger job has been placed, so the rival has been considered too.
        assert_others_are_placed(self.rival, tolerations=[{"key": SPARE}], nodeSelector={SPARE: "yes"})
        assert not self.rival.list("Pod"), "the rival was given the node that is kept"


def lay_out(cluster):
    wire(cluster, 2, 1)
    taints = [{"key": SPARE, "effect": "NoSchedule"}]
    cluster.patch("Node", "b1", {"metadata": {"labels": {SPARE: "yes"}}, "spec": {"taints": taints}})


def add_rival(cluster):
    rival = another_tenant(cluster)
    rival.create(training_job("rival", 1))
    not_admitted(rival, "rival")
    return rival


def reserved_gpus(cluster, pod=None):
    lay_out(cluster)
    cluster.create(inference_job("chat", 1, gpus=8, pod=pod, reservedReplicas=2, strategy=NO_SURGE))
    running(cluster, "chat", 1)
    says(cluster, "InferenceJob", "chat", "Reserved", "RoomKept")

    def scale_up():
        edit(cluster, "InferenceJob", "chat", replicas=2)
        running(cluster, "chat", 2)

    return Contest(add_rival(cluster), scale_up)


def the_queue_heads_hold(cluster, pod=None):
    lay_out(cluster)
    cluster.create(policy(holdAfterSeconds=0))
    cluster.create(training_job("busy", 1))
    busy = running(cluster, "busy", 1)
    head = cluster.create(training_job("head", 2, pod=pod))
    # The queue goes by age, in whole seconds, and the rival must be the younger.
    cluster.wait_for(lambda: now() > head["metadata"]["creationTimestamp"])
    cluster.wait_for(lambda: cluster.get("TrainingJob", "head")["status"]["queuePosition"] == 1)

    def start_the_head():
        cluster.kubelet.succeed(*busy)
        running(cluster, "head", 2)

    return Contest(add_rival(cluster), start_the_head)


for_all_that_is_kept = pytest.mark.parametrize("keep", [reserved_gpus, the_queue_heads_hold])


def test_a_restart_while_a_quota_refuses_the_services_dry_run(cluster, operator):
    contest = reserved_gpus(cluster)
    # The hard limit has room for the reservation, and another pod fills it.
    cluster.create(plain_pod("filler", 0))
    cluster.create(core("ResourceQuota", "full", {"hard": {"pods": "2"}}))

    def is_refused():
        try:
            return not dry_run(cluster)
        except ApiError as error:
            return "exceeded quota" in error.message

    cluster.wait_for(is_refused)
    operator.restart()
    contest.assert_still_kept()
    cluster.delete("ResourceQuota", "full")
    contest.claim_what_is_kept()


@for_all_that_is_kept
def test_one_failed_read_of_a_volume(cluster, operator, proxy, with_volume, keep):
    contest = keep(cluster, with_volume)
    operator.kill()  # The next one has yet to read the volume.
    failure = proxy.fail(r"^GET \S*/persistentvolumes\b", 500, times=1)
    operator.start()
    cluster.wait_for(lambda: failure.seen, "the volume to be read")
    contest.assert_still_kept()
    contest.claim_what_is_kept()


@for_all_that_is_kept
def test_a_slow_dry_run_at_start(cluster, operator, proxy, keep):
    contest = keep(cluster)
    operator.kill()
    slow = proxy.hold(rf"^POST \S*/namespaces/{cluster.namespace}/pods\?\S*dryRun")
    operator.start()
    cluster.wait_for(lambda: slow.seen, "the dry run")
    contest.assert_still_kept()
    proxy.clear()
    contest.claim_what_is_kept()


def test_a_dry_run_is_made_again_when_a_limit_range_changes(cluster, operator):
    def default_to(cpus):
        limits = [{"type": "Container", "default": {"cpu": cpus}, "defaultRequest": {"cpu": cpus}}]
        cluster.apply(core("LimitRange", "defaults", {"limits": limits}))
        cluster.wait_for(
            lambda: dry_run(cluster)["spec"]["containers"][0]["resources"]["requests"]["cpu"] == cpus
        )

    wire(cluster, 1)
    default_to("200")  # No node has as many.
    cluster.create(training_job("train", 1))
    says(cluster, "TrainingJob", "train", "Admitted", "NeverFits")
    default_to("2")
    running(cluster, "train", 1, timeout=PROMPTLY)


def test_an_eviction_that_a_busy_server_turns_away_is_sent_again_within_seconds(cluster, operator, proxy):
    """A disruption budget answers 429 too, and is rightly left alone for longer."""
    wire(cluster, 1)
    cluster.create(training_job("borrower", 1, preemptible=True))
    reaches(cluster, "borrower", "Running")
    evictions = proxy.fail(r"^POST \S*/eviction", 429, times=1)
    cluster.create(inference_job("chat", 1, gpus=8, strategy=NO_SURGE))
    running(cluster, "chat", 1)
    refused, again, *_ = evictions.seen
    assert again - refused < 8
    reaches(cluster, "borrower", "Pending", restarts=0)
