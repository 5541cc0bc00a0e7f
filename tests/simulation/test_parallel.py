import multiprocessing
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from leafwise.simulation.cores import usable_cores
from leafwise.simulation.errors import SimulationError
from leafwise.simulation.parallel import Simulation, run_all
from leafwise.simulation.policies import Setting
from leafwise.simulation.report import scored_run
from leafwise.simulation.workload import Mix, reference
from tests.simulation import stand_ins
from tests.simulation.builders import cluster

V1 = "3:cpu,cpuacct:/job\n2:cpuset:/other\n0::/"


def test_the_results_and_their_order_do_not_depend_on_the_processes():
    setting = Setting(cluster=cluster("aaaa bbbb | cccc"), oversubscription=3)
    workloads = {seed: reference(setting.cluster, Mix(load=0.6, days=0.1), seed) for seed in (1, 2)}
    simulations = [
        Simulation(partial(scored_run, name, setting, workload, seed, 2), seconds=seed)
        for name in ("volcano", "leafwise")
        for seed, workload in workloads.items()
    ]
    results = []
    for processes in (1, 2):
        shares = []
        results.append(run_all(simulations, shares.append, processes))
        assert shares == sorted(shares) and shares[-1] == 1
    assert results[0] == results[1]
    assert len({repr(each) for each in results[0]}) == len(simulations)


@pytest.mark.parametrize(
    ("run", "message"), [(stand_ins.failing, "no such luck"), (stand_ins.killed, "was killed")]
)
def test_one_failure_ends_every_run(run, message):
    before = multiprocessing.active_children()
    with pytest.raises(SimulationError, match=message):
        run_all([Simulation(stand_ins.endless, 2), Simulation(run, 1)], processes=2)
    assert set(multiprocessing.active_children()) <= set(before)


@pytest.mark.parametrize("is_ctrl_c", [True, False])
def test_no_worker_outlives_the_caller(is_ctrl_c):
    code = "from tests.simulation.stand_ins import run_until_interrupted as run; run()"
    with subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as caller:
        assert caller.stdout.readline() == "running\n"
        if is_ctrl_c:
            os.killpg(caller.pid, signal.SIGINT)
        else:
            caller.kill()
        # The workers have the same pipes, so this returns only once they too have ended.
        _, errors = caller.communicate(timeout=60)
    assert not is_ctrl_c or (caller.returncode, errors) == (130, "")


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        pytest.param(None, {}, 8, id="no cgroups"),
        pytest.param("0::/", {"cpu.max": "max 100000"}, 8, id="no limit"),
        pytest.param("0::/", {"cpu.max": "250000 100000"}, 3, id="rounded up"),
        pytest.param("0::/", {"cpu.max": "5000 100000"}, 1, id="part of a core"),
        pytest.param("0::/", {"cpu.max": "6400000 100000"}, 8, id="above the affinity"),
        pytest.param("0::/a/b", {"a/b/cpu.max": "400 100", "a/cpu.max": "200 100"}, 2, id="a parent's"),
        pytest.param("0::/on/the/host", {"cpu.max": "200 100"}, 2, id="only its own is mounted"),
        pytest.param(
            V1,
            {"cpu,cpuacct/job/cpu.cfs_quota_us": "400", "cpu,cpuacct/job/cpu.cfs_period_us": "100"},
            4,
            id="v1",
        ),
        pytest.param(
            V1,
            {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            8,
            id="v1 with none",
        ),
    ],
)
def test_the_cores_are_those_of_the_affinity_and_the_cgroups(tmp_path, monkeypatch, own, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    written = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (written | {"proc/self/cgroup": own} if own else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == cores
