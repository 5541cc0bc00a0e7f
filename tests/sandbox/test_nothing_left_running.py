import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from leafwise.sandbox import SandboxError, wait_for
from leafwise.sandbox.processes import ProcessGroup

OWNER = """
import signal
from leafwise.sandbox.processes import ProcessGroup
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
with ProcessGroup() as group:
    group.start("stubborn", ["sh", "-c", "trap '' INT TERM HUP; sleep 600 & wait"])
    print(group.pids[0], group.folder, flush=True)
    signal.pause()
"""

CONTROL_PLANE_OWNER = """
import signal
from leafwise.sandbox import ControlPlane
with ControlPlane() as plane:
    print(plane.processes.pids[0], plane.folder, flush=True)
    signal.pause()
"""


def members(group):
    """The live processes of a group. A zombie only waits for init to collect it."""
    table = subprocess.check_output(["ps", "-A", "-o", "pgid=", "-o", "stat=", "-o", "comm="], text=True)
    rows = [line.split(None, 2) for line in table.splitlines()]
    return [Path(name).name for pgid, state, name in rows if pgid == group and not state.startswith("Z")]


def assert_leaves_nothing(script, ending, expected):
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, process_group=0
    ) as owner:
        try:
            group, folder = owner.stdout.readline().strip().split(" ", 1)
            wait_for(lambda: expected <= set(members(group)))
            os.killpg(owner.pid, ending)  # As a terminal or a CI runner sends it.
            owner.wait(60)
        finally:
            owner.kill()
    wait_for(lambda: not members(group) and not Path(folder).exists())


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_children_grandchildren_and_files_end_with_their_owner(ending):
    script = "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)" + OWNER  # Also under nohup.
    assert_leaves_nothing(script, signal.Signals[ending], {"sleep"})


@pytest.mark.cluster
@pytest.mark.slow
def test_a_control_plane_ends_with_its_killed_owner():
    assert_leaves_nothing(CONTROL_PLANE_OWNER, signal.SIGKILL, {"etcd", "kube-apiserver", "kube-scheduler"})


def test_a_child_that_died_is_reported_with_its_output():
    with ProcessGroup() as group:
        child = group.start("broken", ["sh", "-c", "echo out of cheese; exit 7"])
        child.popen.wait()
        with pytest.raises(SandboxError, match="broken exited with status 7:\nout of cheese"):
            child.check_running()
