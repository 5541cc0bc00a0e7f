"""The packet lab works. Its times are for `python -m benchmarks.lab` to judge, on an idle machine."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
from pytest import approx

from benchmarks.lab.report import remaining_share, tables
from leafwise.api.base import Json
from tests.support.paths import ROOT


def test_the_page_shows_the_recorded_result() -> None:
    recorded = json.loads((ROOT / "benchmarks" / "lab" / "results.json").read_text())
    assert tables(recorded) in (ROOT / "docs" / "lab.md").read_text()


@pytest.mark.parametrize(("blind", "leafwise", "share"), [(21, 3, 0.1), (21, 41, 2), (1, 1, None)])
def test_the_share_is_of_what_training_adds(blind: float, leafwise: float, share: float | None) -> None:
    loaded = {"blind": blind, "leafwise": leafwise}
    placements = {name: {"idle": {"p99Ms": 1}, "loaded": {"p99Ms": p99}} for name, p99 in loaded.items()}
    assert remaining_share(placements) == share


@pytest.fixture(scope="module")
def result() -> Json:
    if not (find_spec("torch") and all(map(shutil.which, ("ip", "tc", "unshare")))):
        pytest.skip("the lab needs PyTorch, iproute2 and unshare")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("the lab needs the right to make network namespaces")
    lab = subprocess.run(
        [sys.executable, "-m", "benchmarks.lab", "--quick"], cwd=ROOT, capture_output=True, text=True
    )
    assert lab.returncode == 0, lab.stderr
    return json.loads(lab.stdout)


@pytest.mark.slow
def test_a_gang_started_from_its_pods_variables_sends_nothing_on_the_latency_rail(result: Json) -> None:
    cases = result["partition"]["cases"]
    used = {
        name: {rail: sent > 1e6 for rail, sent in case["workerBytes"].items()} for name, case in cases.items()
    }
    assert used["blind"] == used["lanes"] == {"eth0": True, "eth1": True, "eth2": True, "eth3": True}
    assert used["rails"] == used["blind"] | {"eth3": False}
    assert cases["rails"]["workerBytes"]["eth3"] == 0
    assert cases["rails"]["replicas"]["interfaces"] == "eth3"


@pytest.mark.slow
def test_only_the_replicas_packets_take_the_first_queue_and_only_with_lanes(result: Json) -> None:
    cases = result["partition"]["cases"]
    assert (cases["lanes"]["replicas"]["mark"], cases["lanes"]["workers"]["mark"]) == ("138", "106")
    assert cases["blind"]["firstQueueBytes"] == cases["rails"]["firstQueueBytes"] == 0
    # 400 answers of 512 bytes, with their headers and the pings. The gang sends a hundred times as much.
    assert 400 * 512 < cases["lanes"]["firstQueueBytes"] < 1e6


@pytest.mark.slow
def test_real_packets_go_where_the_model_says(result: Json) -> None:
    for name, shares_leaf in (("blind", True), ("leafwise", False)):
        placed = result["placements"][name]
        assert (placed["server"][0] in {node[0] for node in placed["workers"]}) is shares_leaf
        assert (placed["predicted"]["serverUplinkLoad"] > 0) is shares_leaf
        assert placed["loaded"]["requests"] == 200
    (check,) = result["checks"]
    # Headers, acknowledgements and packets sent twice come on top of the payload.
    assert check["uplinkBytesPerStep"] / check["predictedUplinkBytesPerStep"] == approx(1.15, abs=0.15)
