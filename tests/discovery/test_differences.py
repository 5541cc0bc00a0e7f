"""`leafwise discover --plan`."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafwise.discovery.cables import CableSurvey, HostCable
from leafwise.discovery.differences import compare
from leafwise.discovery.ibnetdiscover_writer import write_dump
from leafwise.fabric.synthetic import rail_optimised
from tests.discovery.running import discover, error_of, spec_of
from tests.discovery.samples import CABLE_LIST, CABLES, SLURM

UPLINKS = "a0,swp1,s\na0,swp2,s\nb0,swp1,s\n"
MOVED = CABLE_LIST.replace("n1,eth1,a1", "n1,eth1,b1")
MOVE = "NotAsPlanned: n1 eth1 is on b1; the plan has it on a1"
CASES = {
    "the same": (CABLE_LIST, CABLE_LIST, []),
    "other case and domains": (CABLE_LIST, CABLE_LIST.upper().replace(",ETH", ".dc,ETH"), []),
    "a moved cable": (MOVED, CABLE_LIST, [MOVE]),
    "other names for the leaves": (MOVED, CABLE_LIST.replace(",a", ",x"), [MOVE]),
    "other names for the ports": (MOVED, CABLE_LIST.replace("eth", "ib"), [MOVE]),
    "a plan with no ports": (MOVED, SLURM, [MOVE]),
    "one leaf for two ports": ("host,nic,leaf\nn1,eth0,a\nn1,eth1,a\n", "SwitchName=a Nodes=n1", []),
    "a missing cable": (
        CABLE_LIST.replace("n4,eth1,b1\n", ""),
        CABLE_LIST,
        ["NotCabled: n4 eth1 is not cabled; the plan has it on b1"],
    ),
    "an extra cable": (
        CABLE_LIST,
        CABLE_LIST.replace("n4,eth1,b1\n", ""),
        ["NotInPlan: n4 eth1 is on b1; the plan has no such cable"],
    ),
    "another host": (
        CABLE_LIST,
        CABLE_LIST.replace("n4", "n5"),
        [
            "NotInPlan: n4 is on b0, b1; the plan has no such host",
            "NotCabled: n5 was not found; the plan has it on b0, b1",
        ],
    ),
    "a missing uplink": (
        CABLE_LIST + UPLINKS.replace("a0,swp2,s\n", ""),
        CABLE_LIST + UPLINKS,
        ["NotCabled: a0 has 1 cable(s) to s; the plan has 2"],
    ),
    "a plan with the management switch": (
        CABLE_LIST,
        CABLE_LIST + "".join(f"n{n},eth9,m\n" for n in "1234"),
        [],
    ),
    "a plan with no uplinks": (CABLE_LIST + UPLINKS, CABLE_LIST, []),
}


@pytest.mark.parametrize(("found", "plan", "differences"), CASES.values(), ids=CASES)
def test_differences(tmp_path: Path, found: str, plan: str, differences: list[str]) -> None:
    (tmp_path / "plan").write_text(plan)
    result = discover("--plan", tmp_path / "plan", stdin=found)
    lines = [line.removeprefix("Warning: ") for line in result.stderr.splitlines()]
    assert [line for line in lines if line.startswith("Not")] == differences
    assert spec_of(result) == spec_of(discover(stdin=found))


def test_a_plan_finds_a_swap_that_every_host_has(tmp_path: Path) -> None:
    dump = write_dump(rail_optimised(1, 2, 2, 1))
    rows = (f"gpu-00{host},HCA-{rail + 1},leaf-01-r{1 - rail}\n" for host in (1, 2) for rail in (0, 1))
    (tmp_path / "plan").write_text("Box,hca,switch\n" + "".join(rows))
    assert discover("--strict", stdin=dump).exit_code == 0
    result = discover("--strict", "--plan", tmp_path / "plan", "--host-column=Box", stdin=dump)
    assert (result.exit_code, result.stderr.count("NotAsPlanned")) == (1, 4)


def test_a_plan_with_no_cable_is_refused(tmp_path: Path) -> None:
    (tmp_path / "plan").write_text("host,switch\n")
    assert "plan: no named host" in error_of(discover("--plan", tmp_path / "plan", stdin=CABLE_LIST))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.permutations(CABLES), st.sets(st.sampled_from(CABLES), max_size=3))
def test_exactly_the_moved_cables_are_listed(cables: list[tuple], moved: set[tuple]) -> None:
    other_leaf = {"a0": "a1", "a1": "b0", "b0": "b1", "b1": "a0"}
    found = [(*cable[:2], other_leaf[cable[2]]) if cable in moved else cable for cable in cables]
    anchors = [(f"x{leaf}", "eth0", leaf) for leaf in other_leaf]
    surveys = (CableSurvey(cables=tuple(HostCable(*c) for c in each + anchors)) for each in (found, CABLES))
    assert {(each.host, each.port, each.expected_leaf) for each in compare(*surveys).findings} == moved
