"""Files from real sites and other projects."""

import re
from collections import Counter

import pytest

from leafwise.discovery.cables import SwitchCable
from leafwise.discovery.formats import read_cables
from leafwise.discovery.sources import read_file
from tests.discovery.running import discover, error_of, graph_from, needs_data
from tests.support.paths import PUBLIC_DATA

pytestmark = needs_data


@pytest.mark.parametrize(
    ("file", "ports_per_host", "links", "left_out"),
    [
        ("selene-compute.txt", {8: 458, 1: 11}, 12852, 666),
        ("selene-storage.txt", {2: 618, 1: 10}, 3286, 1),
        ("topograph-example.out", {4: 109, 3: 10, 2: 2}, 1114, 40 + 72),
        ("ufm-small-lab.txt", {2: 4, 4: 1}, 16, 1),
    ],
)
def test_every_cable_is_accounted_for(
    file: str, ports_per_host: dict[int, int], links: int, left_out: int
) -> None:
    """What is left out are SHARP nodes, adapters with no host name, and the lab's two loopback cables."""
    survey = read_cables([read_file(PUBLIC_DATA / "ibnetdiscover" / file)])
    assert Counter(Counter(cable.host for cable in survey.host_cables).values()) == ports_per_host
    trunks = sum(isinstance(cable, SwitchCable) for cable in survey.cables)
    assert len(survey.host_cables) + trunks + left_out + 2 * file.startswith("ufm") == links


@pytest.mark.parametrize(
    ("file", "hosts", "rails", "leaves", "switches"),
    [
        ("slurm/nstda-tara.conf", 10, 1, 4, 5),
        ("slurm/topograph-slinky-oci-sim-tree.conf", 96, 1, 12, 19),
        ("slurm/topograph-slinky-dra-block.conf", 96, 1, 12, 12 + 6 + 3),
        ("traces/lingjun-2023/topo.csv", 847, 1, 119, 119 + 3 + 1),
        # Two of its three neighbours are the host itself.
        ("lldp/json0-unifabric-host1.json", 1, 1, 1, 2),
        ("lldp/json0-unifabric-host2.json", 1, 5, 5, 6),
        ("lldp/keyvalue-cumulus.txt", 1, 2, 2, 3),
        ("lldp/keyvalue-qfx.txt", 1, 2, 2, 3),
        ("lldp/json-sonic-lldpctl_mgmt_only.json", 1, 1, 1, 2),
    ],
)
def test_other_sources(file: str, hosts: int, rails: int, leaves: int, switches: int) -> None:
    graph = graph_from(discover(PUBLIC_DATA / file, "--strict"))
    counts = (graph.attachments, graph.rails, graph.leaves, graph.switches)
    assert tuple(map(len, counts)) == (hosts, rails, leaves, switches)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("ibnetdiscover/ibtopotool-1.topo", "4 adapter(s) with no host name"),
        ("ibnetdiscover/ports-format/treydock-test.out", "truncated: line 6"),
        ("lldp/json-sonic-lldpctl.json", "is a switch that hears no host"),
        ("lldp/json-sonic-lldpctl_no_neighbors_loc_mgmt_ip.json", "hear no switch"),
    ],
)
def test_files_that_are_no_fabric(file: str, cause: str) -> None:
    assert cause in error_of(discover(PUBLIC_DATA / file))


def test_the_audit_names_a_real_swap() -> None:
    result = discover(PUBLIC_DATA / "ibnetdiscover/topograph-example.out", "--strict")
    assert result.exit_code == 1
    assert re.findall(r"SwappedRails: (\S+) (\S+) is on (\S+);.* on (\S+)", result.stderr) == [
        ("b08-p1-dgx-08-c01", "HCA-5", "B09-P1-IBLEAF-04-08", "B09-P1-IBLEAF-03-08"),
        ("b08-p1-dgx-08-c01", "HCA-6", "B09-P1-IBLEAF-03-08", "B09-P1-IBLEAF-04-08"),
    ]


@pytest.mark.parametrize(("file", "prefix", "uplinks"), [("compute", "LG", 20), ("storage", "SLG", 16)])
def test_on_selene_every_finding_is_real(file: str, prefix: str, uplinks: int) -> None:
    """They are exactly the leaves whose record in the dump has too few lines to other switches."""
    path = PUBLIC_DATA / f"ibnetdiscover/selene-{file}.txt"
    records = re.finditer(rf'(?m)^Switch.*# "(?:MF0;)?({prefix}[-0-9]+).*\n((?:\[.*\n)+)', path.read_text())
    short = [m[1] for m in records if "luna-" in m[2] or "ai400x" in m[2] if m[2].count('"S-') < uplinks]
    found = re.findall(r"Warning: ([A-Z]\w+): (\S+)", discover(path).stderr)
    assert short
    assert sorted(each for each in found if each[0] != "Oversubscribed") == [
        ("ShortOfUplinks", leaf) for leaf in sorted(short)
    ]
