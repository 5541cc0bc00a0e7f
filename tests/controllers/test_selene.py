"""The whole path on a real fabric: NVIDIA's Selene, from the public dump in Mellanox/ufm_sdk_3.0."""

import itertools
import subprocess

import pytest

from leafwise.sandbox.operator_process import LEAFWISE
from tests.support.auditor import Auditor
from tests.support.jobs import inference_job, nodes_of, reaches, running, says, training_job
from tests.support.paths import PUBLIC_DATA

DUMP = PUBLIC_DATA / "ibnetdiscover" / "selene-compute.txt"


@pytest.mark.skipif(not DUMP.exists(), reason="the public Selene dump is not beside the checkout")
def test_inference_takes_one_group_and_training_four_others_in_rank_order(cluster, operator):
    records = (line.split('"')[3].split() for line in DUMP.read_text().splitlines() if line.startswith("Ca"))
    hosts = sorted(words[0] for words in records if "Aggregation" not in words)
    cluster.add_nodes(host for host, ports in itertools.groupby(hosts) if len(list(ports)) == 8)
    cluster.kubectl(
        "apply", "-f", "-", stdin=subprocess.check_output([*LEAFWISE, "discover", DUMP], text=True)
    )

    def labelled():
        nodes = cluster.list("Node", labels="leafwise.dev/leaf")
        return len(nodes) == 458 and {node["metadata"]["name"]: node["metadata"]["labels"] for node in nodes}

    labels = cluster.wait_for(labelled)
    group = {node: its["leafwise.dev/leaf"] for node, its in labels.items()}
    leaves = {
        node: tuple(its[f"leafwise.dev/rail-{rail}"] for rail in range(8)) for node, its in labels.items()
    }
    assert len(set(group.values())) == 25
    assert len({leaf for its in leaves.values() for leaf in its}) == 200

    auditor = Auditor(cluster, leaves, {"chat": "latency", "pretrain": "bulk"})
    cluster.create(inference_job("chat", 12))
    (serving,) = {group[node] for node in nodes_of(running(cluster, "chat", 12))}
    cluster.create(training_job("pretrain", 64))
    ring = [group[node] for node in nodes_of(running(cluster, "pretrain", 64))]
    assert len(set(ring)) == 4
    assert serving not in ring
    assert sum(a != b for a, b in itertools.pairwise(ring)) == 3
    reaches(cluster, "pretrain", "Running", leafGroups=4, spines=1)
    says(cluster, "InferenceJob", "chat", "Isolated", "NoSharedLeaf")
    auditor.verify()
