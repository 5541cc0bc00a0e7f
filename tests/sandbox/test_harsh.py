"""The control plane at a real cluster's speed. Only lower bounds on time, which a busy machine keeps too."""

import time

import pytest

from leafwise.sandbox.pace import INSTANT, SLOW, Pace
from tests.support.workloads import plain_job, plain_pod


def is_running(cluster, name):
    return cluster.get("Pod", name)["status"]["phase"] == "Running"


@pytest.mark.usefixtures("harsh")
def test_controllers_are_rate_limited_and_pods_take_seconds(cluster):
    cluster.add_nodes(1)
    began = time.monotonic()
    cluster.create(plain_job("wide", pods=70, gpus=16))
    cluster.wait_for(lambda: len(cluster.list("Pod")) == 70)
    assert time.monotonic() - began >= (70 - 30) / 20, "a burst of 30, then 20 a second"

    began = time.monotonic()
    cluster.create(plain_pod("web", nodeName="gpu-01"))
    cluster.wait_for(lambda: is_running(cluster, "web"))
    assert time.monotonic() - began >= SLOW.start_seconds / 2

    began = time.monotonic()
    cluster.delete("Pod", "web")
    cluster.wait_for(lambda: cluster.find("Pod", "web") is None)
    assert time.monotonic() - began >= SLOW.exit_seconds / 2


def test_a_slow_pod_is_killed_when_its_grace_period_ends(cluster):
    cluster.add_nodes(1)
    cluster.kubelet.set_pace(Pace(exit_seconds=3600))
    cluster.create(plain_pod("web", nodeName="gpu-01", terminationGracePeriodSeconds=1))
    cluster.wait_for(lambda: is_running(cluster, "web"))
    cluster.delete("Pod", "web")
    cluster.wait_for(lambda: cluster.find("Pod", "web") is None)


def test_a_new_pace_applies_to_a_pod_that_is_starting(cluster):
    cluster.add_nodes(1)
    cluster.kubelet.set_pace(Pace(start_seconds=3600))
    cluster.create(plain_pod("web", nodeName="gpu-01"))
    assert not is_running(cluster, "web")
    cluster.kubelet.set_pace(INSTANT)
    cluster.wait_for(lambda: is_running(cluster, "web"))
