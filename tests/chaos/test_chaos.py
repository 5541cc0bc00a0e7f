"""A short run. `make chaos` is the long one, which also crashes the API server and etcd."""

import pytest

from tests.chaos.faults import QUICK_FAULTS
from tests.chaos.harness import Chaos
from tests.support.jobs import inference_job, running, training_job

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("operator_kubeconfig")]

NO_ISOLATION = """
import sys
if "run" in sys.orig_argv:
    from leafwise.placement.snapshot.snapshot import Snapshot
    Snapshot.fence = lambda *args: 0
"""


@pytest.mark.usefixtures("harsh")
def test_the_promises_hold_under_faults(cluster, release):
    with Chaos(cluster, seed=1, webhook=release) as chaos:
        chaos.start_canaries()
        faults = [*QUICK_FAULTS, "kill_after_write", "troubled_takeover"]
        faults += [chaos.draw(QUICK_FAULTS) for _ in range(10)]
        chaos.random.shuffle(faults)
        for fault in faults:
            chaos.inject(fault)
        chaos.verify()
        assert chaos.pods_created_pinned


def test_the_auditor_catches_a_build_without_isolation(cluster, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(NO_ISOLATION)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Chaos(cluster, seed=1) as chaos:
        cluster.create(training_job("job-0", len(chaos.leaves), gpus=5))
        running(cluster, "job-0", len(chaos.leaves))
        cluster.create(inference_job("chat", 1))
        running(cluster, "chat", 1)
        with pytest.raises(AssertionError, match="shared leaves"):
            chaos.auditor.verify()
