"""A real two-rank all-reduce, started by torchrun from nothing but the environment of the pods."""

import importlib.util
import os
import re
import socket
import subprocess
import sys

import pytest

from tests.support.jobs import running, training_job, wire

SCRIPT = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
value = torch.tensor([10.0 ** dist.get_rank()])
dist.all_reduce(value)
print(f"rank {dist.get_rank()} of {dist.get_world_size()} has {value.item():.0f}")
dist.destroy_process_group()
"""


def environment(pod):
    """As the kubelet would work it out."""
    values = {}
    for variable in pod["spec"]["containers"][0]["env"]:
        if source := variable.get("valueFrom"):
            part, key = re.fullmatch(r"metadata\.(\w+)\['(.+)'\]", source["fieldRef"]["fieldPath"]).groups()
            values[variable["name"]] = pod["metadata"][part][key]
        else:
            values[variable["name"]] = re.sub(
                r"\$\((\w+)\)", lambda found: values[found[1]], variable["value"]
            )
    return values


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_two_ranks_find_each_other(cluster, operator, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    wire(cluster, 2)
    job = training_job("train", 2, gpus=1)
    job["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "MASTER_PORT", "value": str(port)}]
    cluster.create(job)
    pods = running(cluster, "train", 2)

    # There is no cluster DNS here. It would answer HOSTNAME.SUBDOMAIN for the pods of this headless Service.
    service = cluster.get("Service", pods[0]["spec"]["subdomain"])["spec"]
    assert (service["clusterIP"], service["publishNotReadyAddresses"]) == ("None", True)
    assert service["selector"].items() <= pods[0]["metadata"]["labels"].items()
    dns = {f"{pods[0]['spec']['hostname']}.{pods[0]['spec']['subdomain']}": "127.0.0.1"}

    (tmp_path / "train.py").write_text(SCRIPT)
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "torch.distributed.run", tmp_path / "train.py"],
            env={"PATH": os.environ["PATH"], "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
            | {name: dns.get(value, value) for name, value in environment(pod).items()},
            stdout=subprocess.PIPE,
            text=True,
        )
        for pod in pods
    ]
    try:
        outputs = [rank.communicate(timeout=180)[0].strip() for rank in ranks]
    finally:
        for rank in ranks:
            rank.terminate()
    assert outputs == ["rank 0 of 2 has 11", "rank 1 of 2 has 11"]


def test_the_users_own_variables_win(cluster, operator):
    wire(cluster, 2)
    job = training_job("train", 2)
    own = {"MASTER_ADDR": "elsewhere", "PET_NNODES": "1:4", "STORE": "$(MASTER_ADDR):$(MASTER_PORT)"}
    job["spec"]["template"]["spec"]["containers"][0]["env"] = [
        {"name": k, "value": v} for k, v in own.items()
    ]
    cluster.create(job)
    assert environment(running(cluster, "train", 2)[1]) == {
        "JOB_COMPLETION_INDEX": "1",
        "MASTER_ADDR": "elsewhere",
        "MASTER_PORT": "29500",
        "PET_MASTER_ADDR": "elsewhere",
        "PET_MASTER_PORT": "29500",
        "PET_NNODES": "1:4",
        "PET_NODE_RANK": "1",
        "PET_NPROC_PER_NODE": "8",
        "STORE": "elsewhere:29500",
    }
