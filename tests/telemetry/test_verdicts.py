"""Each verdict and its near miss, from flawed series in a real Prometheus, under every spelling of labels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import pytest

from leafwise.api.network import Role
from leafwise.placement.snapshot.wiring import Leaf, NetworkUse
from leafwise.telemetry.collect import collect
from leafwise.telemetry.report import report
from leafwise.telemetry.survey import Survey
from leafwise.telemetry.uplinks import group_loads, leaf_loads
from tests.telemetry.backfill import Samples
from tests.telemetry.exporters import END, SPELLINGS, Machine, history
from tests.telemetry.scenes import COMPUTE, TRAINING, Scene, diagnosed, inventory, reader
from tests.telemetry.servers import prometheus

pytestmark = pytest.mark.slow


class Case(NamedTuple):
    scene: Scene
    verdict: str
    words: str = ""
    notices: tuple[str, ...] = ()


def working(**levels: Any) -> Scene:
    where = {key: levels.pop(key) for key in ("b1", "uplink") if key in levels}
    return Scene(Machine(**levels), **where)


def spinning(**levels: Any) -> Scene:
    return working(**{"sm": 0.45, "tensor": 0.22, **levels})


def idling(**levels: Any) -> Scene:
    return spinning(**{"utilisation": 0.5, **levels})


NETWORK, STORAGE, LINK, COMPUTE_BOUND = "NetworkBound", "StorageBound", "DegradedLink", "ComputeBound"
UNKNOWN = "NotEnoughData"
UNEXPLAINED = (UNKNOWN, "no NIC, link, disk or single node")
ONLY_UTILISATION = {"sm": None, "tensor": None}
CASES = {
    "working GPUs": Case(working(), COMPUTE_BOUND, "SM activity is 8"),
    "default DCGM counters": Case(working(sm=None), COMPUTE_BOUND, "tensor core"),
    "utilised may be spinning": Case(working(**ONLY_UTILISATION), UNKNOWN, "DCGM_FI_PROF_SM_ACTIVE"),
    "just short of working": Case(working(sm=0.66), *UNEXPLAINED),
    "a dense model that idles": Case(working(sm=None, utilisation=0.65, disk=0.95), STORAGE),
    "middling activity and a fault": Case(working(sm=None, b1={"errors": 2}), LINK),
    "middling activity and congestion": Case(working(sm=0.75, paused=0.2), NETWORK),
    "full NICs": Case(spinning(nic=0.45), NETWORK, "of their line rate"),
    "NICs too quiet for the wait": Case(spinning(nic=0.25), *UNEXPLAINED),
    "full NICs behind compute": Case(working(nic=0.85), COMPUTE_BOUND),
    "full NICs, only utilisation": Case(working(nic=0.9, **ONLY_UTILISATION), NETWORK),
    "transmit wait": Case(spinning(b1={"wait": 6e7}), NETWORK, "b1 mlx5_"),
    "a little transmit wait": Case(spinning(b1={"wait": 1.5e7}), *UNEXPLAINED),
    "PFC without ECN": Case(spinning(paused=0.2), NETWORK, "PFC pauses"),
    "a little PFC": Case(spinning(paused=0.03), *UNEXPLAINED),
    "ECN": Case(spinning(cnps=5000), NETWORK, "ECN slows"),
    "a hot uplink": Case(spinning(uplink=(0.93, 0)), NETWORK, "leaf leaf-b0"),
    "a warm uplink": Case(spinning(uplink=(0.65, 0)), *UNEXPLAINED),
    "TCP": Case(spinning(nic=0, tcp=2e9), NETWORK, "over TCP", ("TcpFallback",)),
    "IP over InfiniBand": Case(spinning(nic=0.02, tcp=2e9), NETWORK, "over TCP", ("TcpFallback",)),
    "a download is no fallback": Case(working(nic=0, download=2e9), COMPUTE_BOUND),
    "checkpoints": Case(working(upload=0.06, nfs_written=6e9), COMPUTE_BOUND, "", ("CheckpointsShareNics",)),
    "checkpoints elsewhere": Case(working(nfs_written=6e9), COMPUTE_BOUND),
    "a busy disk": Case(idling(b1={"disk": 0.95}), STORAGE, "disk of b1"),
    "a fairly busy disk": Case(idling(disk=0.65), *UNEXPLAINED),
    "a busy disk behind compute": Case(working(disk=0.95), COMPUTE_BOUND),
    "a full storage NIC": Case(idling(storage_nic=0.92), STORAGE, "storage NIC"),
    "I/O stalls": Case(idling(stall=0.5, **ONLY_UTILISATION), STORAGE, "wait for I/O"),
    "spinning beside a busy disk": Case(spinning(nic=0.45, disk=0.95), NETWORK),
    "one slow GPU": Case(spinning(b1={"first_gpu": {"sm": 0.95}}), "Straggler", "b1: SM activity"),
    "one slightly busier GPU": Case(working(sm=0.8, b1={"first_gpu": {"sm": 0.92}}), COMPUTE_BOUND),
    "one throttled GPU": Case(working(sm=None, b1={"first_gpu": {"clock": 1200}}), "Straggler", "1200 MHz"),
    "all throttled alike": Case(working(clock=1200), COMPUTE_BOUND),
    "one stalled host": Case(spinning(b1={"utilisation": 0.5}), "Straggler", "waits for b1"),
    "errors": Case(spinning(b1={"errors": 2}), LINK, "port mlx5_1 of b1 (leaf leaf-b1) counted"),
    "a few errors": Case(spinning(b1={"errors": 0.02}), *UNEXPLAINED),
    "errors behind compute": Case(working(b1={"errors": 2}), COMPUTE_BOUND, "", ("DegradedLink",)),
    "flapping": Case(spinning(b1={"flaps": 0.02}), LINK, "dropped or retrained"),
    "one reboot": Case(spinning(b1={"flaps": 1 / 400}), *UNEXPLAINED),
    "down": Case(spinning(b1={"state": 1}), LINK, "is down"),
    "half rate": Case(spinning(b1={"rate": 25e9}), LINK, "200 of 400 Gb/s"),
    "rate less encoding": Case(spinning(b1={"rate": 40e9}), *UNEXPLAINED),
    "a sick uplink": Case(spinning(uplink=(0.1, 2)), LINK, "uplink 1 of leaf leaf-b0"),
    "no dcgm-exporter": Case(working(utilisation=None), UNKNOWN, "dcgm-exporter"),
    "one silent node": Case(working(b1={"utilisation": None}), COMPUTE_BOUND),
    "no NIC metrics": Case(spinning(nic=None), UNKNOWN, "node_infiniband_port_data_transmitted"),
    "no disk metrics": Case(idling(disk=None, stall=None), UNKNOWN, "node_disk_io_time"),
    "idle NICs and errors": Case(spinning(nic=0, b1={"errors": 2}), LINK),
    "idle NICs and a hot uplink": Case(spinning(nic=0, uplink=(0.93, 0)), NETWORK),
}
# Every verdict is tried under every spelling, and the other cases take turns.
EVERY_SPELLING = ("working GPUs", "full NICs", "a busy disk", "one slow GPU", "errors", "no NIC metrics")
RUNS = [
    (name, spelling)
    for index, name in enumerate(CASES)
    for spelling in (SPELLINGS if name in EVERY_SPELLING else [SPELLINGS[index % len(SPELLINGS)]])
]
AWKWARD = 'a"} or vector(1) \\ $window\n'


@pytest.fixture(scope="module")
def url() -> Iterator[str]:
    def samples() -> Iterator[Samples]:
        for name, spelling in RUNS:
            yield from history(CASES[name].scene.series(spelling), f"{name}/{spelling}")
        yield from history(working().series("address"), AWKWARD)
        yield from history(working(nic=0.4, uplink=(0.3, 0)).series("address"), "load", noise=0)

    with prometheus(history=samples()) as url:
        yield url


@pytest.mark.parametrize(("name", "spelling"), RUNS)
def test_verdict(url: str, name: str, spelling: str) -> None:
    case, found = CASES[name], diagnosed(url, f"{name}/{spelling}")
    assert found["verdict"] == case.verdict, found
    assert case.words in found["summary"]
    assert tuple(notice["reason"] for notice in found["notices"]) == case.notices
    assert found["refusedQueries"] == {}


def test_a_narrowed_gang_is_judged_by_the_rails_that_it_keeps(url: str) -> None:
    narrowed = replace(TRAINING, use=TRAINING.use.narrowed_to((0,)))
    found = diagnosed(url, "full NICs/address", narrowed)
    assert (found["verdict"], found["evidence"]["lineRateGbps"]["value"]) == ("NetworkBound", 400)
    assert found["nextStep"].startswith("It keeps to rail 0")
    assert not diagnosed(url, "errors/address", narrowed)["degradedLinks"]


@pytest.mark.parametrize(
    ("name", "domains", "verdict", "words", "notices"),
    [
        ("idle NICs and errors", 0, LINK, "takes a degraded link", ()),
        ("idle NICs and errors", 2, LINK, "takes a degraded link", ()),
        ("idle NICs and errors", 1, UNKNOWN, "reach no NIC", ("DegradedLink",)),
        ("idle NICs and a hot uplink", 1, UNKNOWN, "Profile NVLink", ()),
        ("no NIC metrics", 1, UNKNOWN, "Profile NVLink", ()),
        ("a download is no fallback", 1, COMPUTE_BOUND, "", ()),
        ("full NICs", 1, NETWORK, "of their line rate", ("NVLinkUnused",)),
        ("errors", 1, LINK, "takes a degraded link", ("NVLinkUnused",)),
        ("TCP", 1, NETWORK, "over TCP", ("NVLinkUnused", "TcpFallback")),
        ("full NICs", 2, NETWORK, "It spans 2 NVLink domains", ()),
    ],
)
def test_inside_an_nvlink_domain_only_nics_that_are_seen_in_use_are_blamed(
    url: str, name: str, domains: int, verdict: str, words: str, notices: tuple[str, ...]
) -> None:
    found = diagnosed(url, f"{name}/{dict(RUNS)[name]}", replace(TRAINING, nvlink_domains=domains))
    assert found["verdict"] == verdict, found
    assert words in found["summary"] + found["nextStep"]
    assert tuple(notice["reason"] for notice in found["notices"]) == notices


def test_evidence_idle_time_and_prediction(url: str) -> None:
    found = diagnosed(url, "full NICs/address", replace(TRAINING, predicted_gbps=350), price=3)
    assert found["evidence"]["nicShare"]["value"] == pytest.approx(0.45, rel=0.07)
    assert found["traffic"] == {"measuredGbps": pytest.approx(360, rel=0.07), "predictedGbps": 350}
    assert found["idle"]["gpuSeconds"] == pytest.approx(16 * 300 * 0.55, rel=0.03)
    assert found["idle"]["cost"] == pytest.approx(16 * 300 * 0.55 / 3600 * 3, rel=0.03)


def test_a_label_stays_text(url: str) -> None:
    assert diagnosed(url, AWKWARD)["verdict"] == COMPUTE_BOUND


def test_a_young_job_is_not_judged_by_what_ran_before_it(url: str) -> None:
    found = diagnosed(url, "full NICs/address", replace(TRAINING, started=END - 60))
    assert (found["verdict"], found["idle"]) == (UNKNOWN, None)


def test_a_port_that_the_job_does_not_use_is_not_blamed(url: str) -> None:
    on_rail_0 = replace(TRAINING, use=NetworkUse((Role.COMPUTE,), (0,)))
    assert diagnosed(url, "errors/address", on_rail_0)["degradedLinks"] == []


def test_gpus_of_a_shared_node_count_only_by_their_pod_labels(url: str) -> None:
    half = replace(TRAINING, members=tuple(each._replace(accelerators=2) for each in TRAINING.members))
    assert diagnosed(url, "working GPUs/address", half)["verdict"] == UNKNOWN
    assert diagnosed(url, "working GPUs/relabelled", half)["verdict"] == COMPUTE_BOUND


def test_a_fabric_that_names_no_devices_blames_no_unused_port(url: str) -> None:
    cluster = inventory(TRAINING, compute=COMPUTE | {"rails": None})
    found = report(reader(url, "errors/address"), cluster, TRAINING, END)
    assert [(link["node"], link["port"], link["leaf"]) for link in found["degradedLinks"]] == [
        ("b1", "mlx5_1", None)
    ]


def test_a_bad_override_spoils_only_its_own_signal(url: str) -> None:
    queries = {
        "gpu_sm_active": "max(",
        "gpu_tensor_active": "avg_over_time(DCGM_FI_DEV_SM_CLOCK{$labels}[$window]) * 0 + 0.6 # mine",
    }
    found = report(reader(url, "full NICs/address", queries=queries), inventory(), TRAINING, END)
    assert found["summary"] == "The GPUs are at work: tensor core activity is 60%."
    assert list(found["refusedQueries"]) == ["gpu_sm_active"]


def test_uplink_load_is_the_switch_s_own_or_else_a_bound(url: str) -> None:
    def loads(*workloads: Any, at: float = END) -> tuple[dict, dict]:
        cluster = inventory(*workloads)
        survey = Survey(cluster, collect(reader(url, "load"), cluster, at, at))
        return leaf_loads(survey), group_loads(survey, leaf_loads(survey))

    leaves, groups = loads()
    assert leaves[Leaf("compute", "leaf-b0")] == (pytest.approx(0.3), True)
    assert leaves[Leaf("compute", "leaf-b1")] == (pytest.approx(0.4), False)
    assert groups == pytest.approx({"compute/leaf-a0": 0.4, "compute/leaf-b0": 0.4})
    assert loads(replace(TRAINING, members=TRAINING.members[:2]))[1]["compute/leaf-a0"] == 0
    assert loads(at=END + 400) == ({}, {})
