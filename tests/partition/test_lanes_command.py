"""``leafwise lanes``. Its options are loaded in the real OpenSM, and read back from a simulated subnet."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from leafwise.discovery.ibnetdiscover_writer import write_dump
from leafwise.fabric.synthetic import rail_optimised
from tests.discovery.ibsim import TOOLS, needs_ibsim, simulated
from tests.support.jobs import custom
from tests.views.commands import Commands, invoke

OPENSM = shutil.which("opensm", path=f"{Path(sys.executable).parent}{os.pathsep}{TOOLS}")
# By directed route from one host: its own adapter, its leaf's port back to it, and the leaf's first uplink.
PORTS = [("0",), ("0,1", "1"), ("0,1", "3")]


def lanes(field, latency, bulk):
    return {"partition": {"lanes": {"latency": {field: latency}, "bulk": {field: bulk}}}}


@pytest.fixture
def run(tmp_path):
    """With a policy in a file, and no cluster."""

    def run(target, spec):
        path = tmp_path / "policy.yaml"
        path.write_text(yaml.safe_dump(custom("PlacementPolicy", "default", spec)))
        return invoke("lanes", "--for", target, "--placement-policy", path, kubeconfig=tmp_path / "absent")

    return run


def prose(text):
    return " ".join(" ".join(line[1:] for line in text.splitlines() if line.startswith("#")).split())


def cells(text, label):
    rows = re.findall(rf"^{label}[^|]*\|(.*)\|$", text, re.MULTILINE)
    return [[int(cell.strip(), 0) for cell in row.split("|")] for row in rows]


def served(arbitration):
    """The virtual lanes that have a weight, in the low table and in the high one."""
    tables = zip(cells(arbitration, "VL "), cells(arbitration, "WEIGHT"), strict=True)
    return [{lane for lane, weight in zip(*table, strict=True) if weight} for table in tables]


@needs_ibsim
@pytest.mark.skipif(not OPENSM, reason="opensm is not installed")
@pytest.mark.parametrize(("latency", "bulk"), [(0, 1), (3, 0), (15, 7), (8, 15)])
def test_opensm_serves_the_latency_level_first_and_starves_no_other(run, tmp_path, latency, bulk):
    dump = write_dump(rail_optimised(groups=2, nodes_per_group=2, rails=1, groups_per_spine=2))
    with simulated(tmp_path / "subnet", dump) as subnet:
        earlier = "qos FALSE\nqos_swe_vlarb_high 1:255\nqos_high_limit 255\n"
        options = run("opensm", lanes("serviceLevel", latency, bulk)).stdout
        (subnet.folder / "opensm.conf").write_text(earlier + options)
        folders = (f"OSM_CACHE_DIR={tmp_path}", f"OSM_TMP_DIR={tmp_path}")
        flags = ("--once", "--config", "opensm.conf", "--log_file", "opensm.log")
        said = subnet.run("env", *folders, OPENSM, *flags)
        assert not re.search("invalid|unrecognized|warning", said, re.IGNORECASE)
        for port in PORTS:
            low, high = served(subnet.run("smpquery", "-D", "vlarb", *port))
            tables = cells(subnet.run("smpquery", "-D", "sl2vl", *port), "ports")
            assert tables
            for table in tables:
                assert [level for level, lane in enumerate(table) if lane in high] == [latency]
                assert [level for level, lane in enumerate(table) if lane not in low] == [latency]
    # ibsim does not keep a port's limit, so this is only what OpenSM says that it has loaded.
    limits = dict(re.findall(r"qos_(ca|swe)_high_limit = (\d+)", said))
    assert 0 < int(limits["ca"]) == int(limits["swe"]) < 255


@pytest.mark.parametrize(("latency", "bulk", "lane"), [(0, 1, "latency"), (1, 0, "bulk"), (2, 3, "bulk")])
def test_opensms_comments_say_where_unmarked_traffic_goes(run, latency, bulk, lane):
    said = prose(run("opensm", lanes("serviceLevel", latency, bulk)).stdout)
    assert f"uses SL 0, so it shares the {lane} lane" in said
    assert "Leafwise cannot set a switch" in said


@pytest.mark.parametrize(("latency", "bulk"), [(138, 106), (106, 138), (0, 4), (194, 198), (255, 192)])
def test_roce_puts_notices_then_latency_ahead_of_bulk_and_drops_neither_class(run, latency, bulk):
    script = run("roce", lanes("trafficClass", latency, bulk)).stdout
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)
    priority = {int(dscp): int(to) for dscp, to in re.findall(r"--dscp2prio set,(\d+),(\d)", script)}
    lists = {flag: items.split(",") for flag, items in re.findall(r"--(\w+) ((?:\w+,){7}\w+)", script)}
    dscps = (int(re.search(r"echo (\d+) .*/cnp_dscp", script)[1]), latency >> 2, bulk >> 2)
    queues = [int(lists["prio_tc"][priority[dscp]]) for dscp in dscps]
    assert queues[0] > queues[1] > queues[2]
    assert [lists["tsa"][queue] for queue in queues] == ["strict", "strict", "ets"]
    assert [lists["pfc"][priority[dscp]] for dscp in dscps] == ["0", "1", "1"]
    assert sum(map(int, lists["tcbw"])) == 100
    assert [lists["tcbw"][queue] != "0" for queue in queues] == [False, False, True]
    for name, dscp, queue in zip(("notices", "latency", "bulk"), dscps, queues, strict=True):
        assert f"{name} {dscp} {priority[dscp]} {queue}" in prose(script)
    assert ("shares the latency lane" in prose(script)) == (latency in (0, 106))
    assert "Leafwise cannot set a switch" in prose(script)


def both(latency, bulk):
    marks = [dict(zip(("serviceLevel", "trafficClass"), each, strict=True)) for each in (latency, bulk)]
    return {"partition": {"lanes": {"latency": marks[0], "bulk": marks[1]}}}


@pytest.mark.parametrize(
    ("target", "spec", "error"),
    [
        ("opensm", {}, "set spec.partition.lanes"),
        ("roce", {"partition": {"latencyRails": [7]}}, "set spec.partition.lanes"),
        ("opensm", lanes("trafficClass", 138, 106), "no serviceLevel"),
        ("roce", lanes("serviceLevel", 0, 1), "no trafficClass"),
        ("opensm", both((0, 138), (0, 106)), "the same serviceLevel"),
        ("roce", both((0, 104), (1, 106)), "the same DSCP"),
        ("opensm", lanes("serviceLevel", 16, 0), "serviceLevel"),
    ],
)
def test_a_policy_that_gives_no_settings_gets_one_line_and_no_output(run, target, spec, error):
    result = run(target, spec)
    assert (result.exit_code, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert error in line


def test_the_clusters_policy_gives_the_same_as_its_file(cluster, run):
    commands, spec = Commands(cluster.plane.kubeconfig), lanes("serviceLevel", 2, 1)
    assert "has no PlacementPolicy" in commands.error("lanes", "--for", "opensm")
    cluster.apply(custom("PlacementPolicy", "default", spec))
    result = commands.run("lanes", "--for", "opensm")
    assert (result.exit_code, result.stdout) == (0, run("opensm", spec).stdout)
