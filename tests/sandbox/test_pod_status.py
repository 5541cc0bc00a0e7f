"""What the simulated kubelet reads from a pod."""

import pytest

from leafwise.sandbox.pod_status import awaits_removal


@pytest.mark.parametrize(
    ("grace", "finalizers", "expected"),
    [
        pytest.param(30, [], True, id="in its grace period"),
        pytest.param(30, ["example.com/keep"], True, id="in its grace period, with a finalizer"),
        pytest.param(0, ["example.com/keep"], False, id="only a finalizer keeps it"),
        pytest.param(0, [], True, id="the API server crashed between its two writes"),
    ],
)
def test_an_ended_pod_is_deleted_until_only_a_finalizer_keeps_it(grace, finalizers, expected):
    pod = {"metadata": {"deletionGracePeriodSeconds": grace, "finalizers": finalizers}}
    assert awaits_removal(pod) is expected
