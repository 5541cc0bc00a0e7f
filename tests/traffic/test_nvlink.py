"""The traffic model, the predictions and `calibrate`, where nodes share NVLink domains."""

from collections import Counter
from dataclasses import replace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from leafwise.api.traffic import Collective, Performance, Traffic
from leafwise.controllers.predictions import Predictions
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.placement.snapshot.wiring import Wiring
from leafwise.records.nvlink import turns_nvlink_off
from leafwise.traffic.collectives import Algorithm, TrainingStep
from leafwise.traffic.model import JobTraffic, TrafficModel
from leafwise.traffic.nccl_log import read_log
from leafwise.traffic.nvlink import islands_of
from leafwise.traffic.routes import route_all_to_all, route_transfers
from leafwise.traffic.transports import BYTES_PER_GIGABIT
from tests.placement.builders import node, nvlink
from tests.traffic.fabrics import UNIT, fabric
from tests.traffic.test_calibrate import calibrate, log
from tests.traffic.test_predictions import sender

NODES = list(fabric().attachments)
FAST = {"nvlink_gbps": 10 * UNIT / BYTES_PER_GIGABIT, "nvlink_hop_microseconds": 0}
"""NVLink is ten times as fast as a port."""
ALL_TO_ALL = {"collective": Collective.ALL_TO_ALL}


def route(model: TrafficModel, drawing: str, size: float, ranks: str = "", **fields: object) -> JobTraffic:
    """``"a1 a2 | b1"`` is two NVLink domains. `ranks` orders the nodes otherwise."""
    domains = {name: part for part in drawing.split("|") for name in part.split()}
    step = TrainingStep(bytes_per_step=size * UNIT, **fields)
    return model.route(ranks.split() or list(domains), step, domains)


# Each has the domains, the step, the bytes through a1's NIC and up a's leaf, the time and the best time.
CASES = {
    "an all-reduce in one domain": ("a1 a2 b1 b2", {}, 0, 0, 1.2, 1.2),
    "an all-to-all in one domain": ("a1 a2 b1 b2", ALL_TO_ALL, 0, 0, 0.6, 0.6),
    "a ring leaves through every NIC": ("a1 a2 | b1 b2", {}, 6, 12, 6, 6),
    "an all-gather": ("a1 a2 | b1 b2", {"collective": Collective.ALL_GATHER}, 3, 6, 3, 3),
    "a ring visits a domain once": ("a1 a2 | b1 b2", {"ranks": "a1 b1 a2 b2"}, 6, 12, 6, 6),
    "two domains under one leaf": ("a1 a2 | a3 a4", {}, 6, 0, 6, 6),
    "the smallest domain holds a ring back": ("a1 a2 a3 | b1", {}, 4, 12, 12, 6),
    "a tree": ("a1 a2 | b1 b2", {"algorithm": Algorithm.TREE}, 4, 8, 4, 4),
    "in the network": ("a1 a2 | b1 b2", {"algorithm": Algorithm.IN_NETWORK}, 4, 8, 4, 4),
    "an even all-to-all": ("a1 a2 | b1 b2", ALL_TO_ALL, 4, 8, 4, 4),
    "an uneven all-to-all": ("a1 a2 a3 | b1", ALL_TO_ALL, 2, 6, 6, 4),
    "a domain across leaves loads no uplink by itself": ("a1 b1 | a2 b2", ALL_TO_ALL, 4, 4, 4, 4),
}


@pytest.mark.parametrize(("drawing", "fields", "nic", "up", "seconds", "best"), CASES.values(), ids=CASES)
def test_only_what_leaves_a_domain_reaches_a_nic(drawing, fields, nic, up, seconds, best) -> None:
    traffic = route(TrafficModel(fabric(**FAST)), drawing, 8, **fields)
    assert sum(traffic.nic_bytes["a1"]) / UNIT == approx(nic)
    assert traffic.uplink_bytes.get("a-0", 0) / UNIT == approx(up)
    assert (traffic.collective_seconds, traffic.best_seconds) == approx((seconds, best))


def test_nvlink_holds_back_a_ring_that_has_nics_to_spare() -> None:
    slow = TrafficModel(fabric(**FAST | {"nvlink_gbps": UNIT / BYTES_PER_GIGABIT}))
    traffic = route(slow, "a1 a2 | b1 b2", 8)
    assert (traffic.collective_seconds, traffic.best_seconds) == approx((12, 12))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.sampled_from(NODES), min_size=2), st.sampled_from(Collective))
def test_domains_of_one_node_change_nothing(workers: list[str], collective: Collective) -> None:
    model = TrafficModel(fabric(2, {"a-0": 0.5}, hop_microseconds=20))
    step = TrainingStep(bytes_per_step=UNIT, collective=collective)
    assert model.route(workers, step, {name: name for name in NODES}) == model.route(workers, step)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.dictionaries(st.sampled_from(NODES), st.sampled_from(["", "x", "y", "z"]), min_size=2))
def test_an_all_to_all_is_the_sum_of_the_pairs_that_nvlink_does_not_join(domains: dict[str, str]) -> None:
    graph = fabric(2, recabled={"a1": ("a-0", ""), "c1": ("", "c-1"), "b2": ("b-1", "d-0")})
    links, cablings = TrafficModel(graph).links, {name: graph.attachments[name].leaves for name in domains}
    ranks = Counter({name: int(name[1]) for name in domains})
    apart = [(a, b) for a in ranks for b in ranks if (domains[a] or a) != (domains[b] or b)]
    quick = route_all_to_all(links, cablings, ranks, ranks.total(), islands_of(ranks, domains))
    slow = route_transfers(links, cablings, {(a, b): ranks[a] * ranks[b] for a, b in apart})
    assert quick.uplink_bytes == approx(slow.uplink_bytes)
    assert quick.uplink_flows == slow.uplink_flows
    assert all(quick.nic_bytes[name] == approx(slow.nic_bytes[name]) for name in ranks)


def test_load_follows_the_labels_and_the_budget_takes_the_worst() -> None:
    state = ClusterState(Wiring([fabric(**FAST)]), nvlink("a1 b1", "c1 c2", "d1 d2"))
    predictions = Predictions(state)
    inside, across = sender("a1 b1", Traffic()), sender("c1 c2 d1 d2", Traffic())
    predictions.refresh([inside, across])
    assert predictions.uplink_load == approx({"compute/c-0": 0.5, "compute/d-0": 0.5})
    # Off NVLink each gang would fill one port's worth of uplink. On it, the second fills two.
    worst = {"compute/a-0": 0.25, "compute/b-0": 0.25, "compute/c-0": 0.5, "compute/d-0": 0.5}
    assert predictions.worst_uplink_load() == approx(worst)
    assert {**predictions.load_if_placed(inside), **predictions.load_if_placed(across)} == approx(worst)

    predictions.refresh([inside._replace(may_use_nvlink=False)])
    off_nvlink = {"compute/a-0": 0.25, "compute/b-0": 0.25}
    assert predictions.uplink_load == predictions.worst_uplink_load() == approx(off_nvlink)
    predictions.refresh([inside])
    assert predictions.uplink_load == {}
    state.set_node(node("b1"))
    predictions.refresh([inside])
    assert predictions.uplink_load == approx(off_nvlink)


def env(name: object, value: object) -> dict:
    return {"env": [{"name": name, "value": value}]}


@pytest.mark.parametrize(
    ("container", "is_off"),
    [
        (env("NCCL_MNNVL_ENABLE", "0"), True),
        (env("NCCL_CUMEM_ENABLE", "0"), True),
        (env("NCCL_P2P_DISABLE", "1"), True),
        (env("NCCL_P2P_LEVEL", "LOC"), True),
        ({"args": ["mpirun -np 2 \\\n -x NCCL_MNNVL_ENABLE=0 \\\n train"]}, True),
        ({"command": ["sh", "-c", 'export NCCL_MNNVL_ENABLE="0"; train']}, True),
        (env("NCCL_MNNVL_ENABLE", "1"), False),
        (env("NCCL_P2P_DISABLE", "0"), False),
        (env("NCCL_P2P_LEVEL", "NVL"), False),
        (env("NCCL_NVLS_ENABLE", "0"), False),
        ({"args": ["-x", "NCCL_MNNVL_ENABLE=2"]}, False),
        (env(["NCCL_MNNVL_ENABLE"], None) | {"args": "NCCL_", "command": [1]}, False),
        ("no container", False),
    ],
)
def test_settings_that_turn_nvlink_off(container: object, is_off: bool) -> None:
    assert turns_nvlink_off({"containers": [container]}) is is_off


def rack_log(nodes: int = 4, gpu: str = "NVIDIA GB200", rate: float = 700e9, nccl: str = "") -> str:
    """`nccl` is the nodes that NCCL counts, and its MNNVL."""
    line = "h:7:7 [0] NCCL INFO comm 0x1 rank 0 nRanks 16 nNodes {} localRanks 4 localRank 0 MNNVL {}\n"
    said = line.format(*nccl.split()) if nccl else ""
    return said + log(nodes=nodes, per_node=4, rate=rate).replace("] GPU", f"] {gpu}")


FABRIC, NVLINK = ["nodeGbps", "hopMicroseconds"], ["nvlinkGbps", "nvlinkHopMicroseconds"]
LOGS = {
    "NCCL says one domain": (rack_log(nccl="1 1"), "", NVLINK, ""),
    "NCCL says it is off": (rack_log(nccl="4 0"), "", FABRIC, ""),
    "NCCL says a domain for each node": (rack_log(nccl="4 1"), "", FABRIC, ""),
    "NCCL says two domains": (rack_log(nccl="2 1"), "--over nvlink", None, "ran on 2 NVLink domains"),
    "NCCL says otherwise": (rack_log(nccl="1 1"), "--over fabric", None, "in the log show nvlink"),
    "two runs": (rack_log(nccl="1 1") + rack_log(nccl="4 0"), "", None, "give one run"),
    "too fast for a rack's NICs": (rack_log(), "", None, "Add --over nvlink"),
    "the user says NVLink": (rack_log(), "--over nvlink", NVLINK, ""),
    "more GPUs than a rack has": (rack_log(32), "", None, "128 GB200 GPUs are in several"),
    "slow enough for the NICs": (rack_log(rate=190e9), "", FABRIC, "holds only if"),
    "the user says the fabric": (rack_log(rate=190e9), "--over fabric", FABRIC, ""),
    "the user may be wrong": (rack_log(), "--over fabric", FABRIC, "suggests that NVLink was on"),
    "GPUs of no rack": (rack_log(gpu="NVIDIA B200"), "", FABRIC, ""),
}


@pytest.mark.parametrize(("text", "flags", "fields", "words"), LOGS.values(), ids=LOGS)
def test_calibrate_never_takes_nvlink_for_the_fabric(text, flags, fields, words) -> None:
    result = calibrate(text, *flags.split())
    assert words in result.stderr if words else "NVLink" not in result.stderr
    assert result.exit_code == (0 if fields else 1)
    assert (list(yaml.safe_load(result.stdout)["spec"]["performance"]) if fields else None) == fields


def test_a_fabric_with_the_nvlink_fit_predicts_the_log() -> None:
    text = rack_log(2)
    result = calibrate(text, "--over", "nvlink")
    fitted = yaml.safe_load(result.stdout)["spec"]["performance"]
    assert (fitted, result.stderr) == (
        approx({"nvlinkGbps": 5600, "nvlinkHopMicroseconds": 20}, rel=0.005),
        "",
    )
    model = TrafficModel(replace(fabric(), performance=Performance.model_validate(fitted)))
    for size, seconds in read_log(text).samples:
        predicted = route(model, "a1 a2", size / UNIT, ranks_per_worker=4).collective_seconds
        assert predicted == approx(seconds, rel=0.01)
