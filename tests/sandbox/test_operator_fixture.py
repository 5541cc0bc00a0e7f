import pytest

from leafwise.sandbox import SandboxError


def test_the_operator_acts_as_the_charts_account_and_not_as_an_administrator(cluster, operator_kubeconfig):
    def ask(*question):
        return cluster.plane.run(
            "kubectl", "--kubeconfig", operator_kubeconfig, "auth", *question, check=False
        )

    assert "system:serviceaccount:leafwise-system:" in ask("whoami").stdout
    assert ask("can-i", "watch", "pods", "--all-namespaces").stdout.strip() == "yes"
    assert ask("can-i", "delete", "nodes").stdout.strip() == "no"


def test_the_operator_can_be_crashed_restarted_and_stopped(operator):
    first = operator.pid
    operator.restart()
    assert operator.running
    assert operator.pid != first
    assert operator.stop() == 0
    assert not operator.running


def test_an_operator_that_cannot_start_is_reported_with_its_output(stopped_operator):
    with pytest.raises(SandboxError, match=r"(?s)operator exited with status 2.*--no-such-flag"):
        stopped_operator.start("--no-such-flag")
    stopped_operator.kill()  # Its exit was expected.
