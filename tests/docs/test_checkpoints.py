"""The script of the guide to checkpoints, under the real torchrun, with a TrainingJob's variables."""

import importlib.util
import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from leafwise.api.names import RANK_LABEL
from leafwise.api.training import TrainingJobSpec
from leafwise.integrations.training_manifests import indexed_job
from leafwise.records.objects import Object
from tests.controllers.test_torchrun import environment
from tests.support.paths import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not os.environ.get("LEAFWISE_TORCHRUN"), reason="it runs only with LEAFWISE_TORCHRUN=1"
    ),
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed"),
]


@contextmanager
def attempt(workers, folder, steps):
    """Yields the torchrun of each pod."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        local = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    template = {"spec": {"containers": [{"env": [{"name": k, "value": v} for k, v in local.items()]}]}}
    metadata = {
        "name": "train",
        "uid": "1",
        "resourceVersion": 1,
        "creationTimestamp": "2026-01-01T00:00:00Z",
    }
    spec = TrainingJobSpec(workers=workers, template=template)
    made = indexed_job(Object.read({"metadata": metadata}), spec, template, 1, ())["spec"]["template"]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        ROOT / "examples/checkpoint/train.py",
        folder,
        str(steps),
    ]
    with ExitStack() as stack:
        pods = []
        for rank in range(workers):
            variables = environment(made | {"metadata": {"annotations": {RANK_LABEL: str(rank)}}})
            variables |= {"PATH": os.environ["PATH"], "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
            pods.append(
                stack.enter_context(
                    subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True)
                )
            )
            stack.callback(pods[-1].terminate)
        yield pods


def test_a_signal_to_one_pod_saves_the_gang_and_the_next_attempt_goes_on(tmp_path):
    with attempt(2, tmp_path, 10**9) as pods:
        assert pods[1].stdout.readline() == "starting after step 0\n"
        pods[1].terminate()
        saved = int(re.findall(r"saved step (\d+)", pods[0].communicate(timeout=120)[0])[-1])
        assert all(pod.wait(timeout=120) != 0 for pod in pods)

    with attempt(1, tmp_path, saved + 1) as (pod,):
        assert pod.communicate(timeout=120)[0] == f"starting after step {saved}\nsaved step {saved + 1}\n"
        assert pod.returncode == 0
