"""`leafwise calibrate`, on logs written here from known figures and on public ones."""

import json
import math
from collections.abc import Callable
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner, Result
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from leafwise.api.traffic import Performance
from leafwise.cli.main import main
from leafwise.traffic.fitting import held_out
from leafwise.traffic.model import TrafficModel
from leafwise.traffic.nccl_log import read_log
from tests.support.paths import PUBLIC_DATA, ROOT
from tests.traffic.fabrics import UNIT, fabric, route

PUBLIC = PUBLIC_DATA / "nccl"
ROW = "{size:12} {count:12}   float   sum   -1 {result}   0 {result}   0"


def log(
    row: str = ROW, nodes: int = 2, per_node: int = 1, powers: range = range(3, 34, 2), rate: float = 50e9
) -> str:
    """A ring over nodes of `rate` bytes a second, or 400 Gb/s, and 20 us a hop."""
    ranks = nodes * per_node
    lines = [f"#  Rank {r} Group 0 Pid 7 on host-{r // per_node} device 0 [0x07] GPU" for r in range(ranks)]
    factor = 2 - 2 / ranks
    for size in (2**power for power in powers):
        transfer = factor * size / rate
        seconds = 2 * max(1, nodes - 1) * 20e-6 + transfer + math.sqrt(8 * 20e-6 * transfer)
        result = f"{seconds * 1e6:9.2f} {size / seconds / 1e9:7.2f} {factor * size / seconds / 1e9:7.2f}"
        lines.append(row.format(size=size, count=size // 4, result=result))
    return "\n".join(lines) + "\n"


def calibrate(text: str, *flags: str) -> Result:
    return CliRunner().invoke(main, ["calibrate", "-", *flags], input=text)


def prefixed(prefix: str) -> str:
    return "".join(prefix + line for line in log().splitlines(keepends=True))


FORMS = {
    "plain": log(),
    "eight ranks a node": log(per_node=8),
    "srun": prefixed(" 0: "),
    "mpirun": prefixed("[1,0]<stdout>:"),
    "kubectl with timestamps": prefixed("2026-01-02T03:04:05.678Z "),
    "an old release": log("{size} {count} float sum {result} 2e-07 {result} 2e-07"),
    "unchecked": log("{size} {count} bfloat16 sum -1 {result} N/A {result} N/A"),
    "more columns": log(ROW + "  RING SIMPLE 16"),
    "per-iteration times": log(ROW.replace("{result}   0", "{result}   0  1.50  9.25  9.25  3.10")),
    "per-iteration, unchecked": log(ROW.replace("{result}   0", "{result} N/A  1.50  9.25  9.25  3.10")),
    "timestamps": log(ROW + "  2026-01-02 03:04:05"),
    "debug lines": log(ROW + "\nhost:7:7 [0] NCCL INFO Channel 00/02 : 0 1"),
    "two runs": log() + log(),
    "Windows": log().replace("\n", "\r\n"),
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_it_recovers_known_figures(text: str) -> None:
    fitted = yaml.safe_load(calibrate(text).stdout)["spec"]["performance"]
    assert fitted == approx({"nodeGbps": 400, "hopMicroseconds": 20}, rel=0.005)


def test_a_fabric_with_the_fit_predicts_the_log() -> None:
    result = calibrate(log(per_node=8), "-o", "json")
    assert "NCCL_ALGO=Ring" in result.stderr
    performance = Performance.model_validate(json.loads(result.stdout)["performance"])
    model = TrafficModel(fabric(4, **performance.model_dump()))
    for size, seconds in read_log(log(per_node=8)).samples:
        assert route(model, "a1 a2", size / UNIT, ranks_per_worker=8).collective_seconds == approx(
            seconds, 0.01
        )


def measured(nodes: int, seconds: Callable[[int], float], powers: range = range(3, 34)) -> str:
    """A log of eight ranks a node, whose times need not follow the model."""
    rows = []
    for size in (2**power for power in powers):
        algbw = size / seconds(size) / 1e9
        result = f"{seconds(size) * 1e6:.2f} {algbw:.2f} {algbw * (2 - 2 / (8 * nodes)):.2f}"
        rows.append(ROW.format(size=size, count=size // 4, result=result))
    return "\n".join(rows)


def slow_in_the_middle(nodes: int, gbps: float, slowness: float) -> Callable[[int], float]:
    """As on large gangs, where NCCL's low-latency protocols carry the middle sizes at a part of the rate."""
    per_byte = (2 - 2 / (8 * nodes)) * 8 / (gbps * 1e9)
    return lambda size: 80e-6 + per_byte * max(size, slowness * min(size, 2**25))


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.sampled_from([4, 16, 32, 64]), st.integers(100, 3200), st.integers(1, 12))
def test_the_rate_is_that_of_the_largest_sizes(nodes: int, gbps: int, slowness: int) -> None:
    result = calibrate(measured(nodes, slow_in_the_middle(nodes, gbps, slowness)), "--nodes", str(nodes))
    assert yaml.safe_load(result.stdout)["spec"]["performance"]["nodeGbps"] == approx(gbps, rel=0.1)


def test_one_slow_run_at_the_largest_size_does_not_set_the_rate() -> None:
    steady = slow_in_the_middle(16, 800, 1)
    result = calibrate(measured(16, lambda size: steady(size) * (3 if size == 2**33 else 1)), "--nodes", "16")
    assert yaml.safe_load(result.stdout)["spec"]["performance"]["nodeGbps"] == approx(800, rel=0.1)


WARNINGS = {
    "the fit is poor": measured(16, slow_in_the_middle(16, 800, 8)),
    "has not levelled off": measured(16, lambda size: 200e-6 + size / 200e9, range(3, 29)),
}


@pytest.mark.parametrize("words", WARNINGS)
def test_a_doubtful_fit_comes_with_a_warning(words: str) -> None:
    result = calibrate(WARNINGS[words], "--nodes", "16")
    assert result.exit_code == 0 and words in result.stderr
    assert calibrate(log()).stderr == ""


def test_a_size_has_no_say_in_its_own_prediction() -> None:
    samples = list(read_log(log()).samples)
    before = held_out(samples, 2, 2)
    samples[::2] = [each._replace(seconds=each.seconds * 2) for each in samples[::2]]
    after = held_out(samples, 2, 2)
    assert [each.predicted_seconds for each in after[::2]] == [each.predicted_seconds for each in before[::2]]
    assert after[0].error == approx(0.5, abs=0.01)


BAD = {
    "is empty": ("", []),
    "no results found": ("hello\n", []),
    "line 1: this is alltoall_perf": ("# Collective test starting: alltoall_perf\n" + log(), []),
    "line 3: this is not an all-reduce": (log().replace("sum", "none"), []),
    "line 3: the test got wrong values": (log(ROW[:-1] + "17"), []),
    "line 18: this result is cut short": (log()[:-45], []),
    "line 3: this result is cut short or garbled": (log().replace(".", ","), []),
    "line 1: its times are the CPU's": ("#  size  count  type  redop  root  cputime  algbw\n" + log(), []),
    "line 12: 3000 us does not agree": (log().replace(log().split("\n")[11].split()[5], "3000.00"), []),
    "runs of different sizes": (log() + log(per_node=8), []),
    "a fit needs 6 message sizes": (log(powers=range(30, 33)), []),
    "small enough": (log(powers=range(24, 33)), []),
    "large enough": (log(powers=range(3, 22)), []),
    "every rank is on one node": (log(nodes=1, per_node=8), []),
    "say how many nodes": (log().replace("Rank", ""), []),
    "the log lists 2": (log(), ["--nodes", "4"]),
    "only 2 ranks": (log().replace("Rank", ""), ["--nodes", "4"]),
    "limit of 2000": (log() * 130, []),
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_log_gets_one_clear_message(words: str) -> None:
    text, flags = BAD[words]
    result = calibrate(text, *flags)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert result.stderr.startswith("Error: standard input") and words in result.stderr


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public nccl-tests logs are not here")
@pytest.mark.parametrize(
    "name",
    [
        "azure-a100-ib-2node.txt",
        "azure-a100-ipoib-2node.txt",
        "aws-p4de-a100-efa-2node.txt",
        "aws-p5-h100-efa-2node.txt",
        "gke-h200-rdma-1gpu-2node.txt",
    ],
)
def test_the_docs_give_the_errors_on_public_logs(name: str) -> None:
    report = json.loads(calibrate(Path(PUBLIC, name).read_text(), "--nodes", "2", "-o", "json").stdout)
    errors = [
        report[part][kind] for part in ("heldOutError", "heldOutErrorLarge") for kind in ("median", "worst")
    ]
    assert report["ranks"] == (2 if "1gpu" in name else 16)
    assert errors[0] < 0.1
    row = [*(f"{value:g}" for value in report["performance"].values()), *(f"{error:.1%}" for error in errors)]
    assert " | ".join(row) in (ROOT / "docs" / "traffic.md").read_text()
