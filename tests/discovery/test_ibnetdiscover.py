import codecs
import gzip
import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafwise.api.fabric import FabricSpec
from leafwise.discovery import infiniband, sources
from leafwise.discovery.assemble import fabric_spec
from leafwise.discovery.cables import CableSurvey, DiscoveryError
from leafwise.discovery.formats import read_cables
from leafwise.discovery.ibnetdiscover_writer import write_dump
from leafwise.fabric.graph import FabricError, build_graph
from leafwise.fabric.synthetic import rail_optimised

SPEC = rail_optimised(groups=2, nodes_per_group=2, rails=2, groups_per_spine=1)
DUMP = write_dump(SPEC)


def survey(*dumps: str | bytes) -> CableSurvey:
    streams = (io.BytesIO(dump.encode() if isinstance(dump, str) else dump) for dump in dumps)
    return read_cables([sources.read_stream("dump", stream) for stream in streams])


def discover(*dumps: str | bytes) -> FabricSpec:
    return fabric_spec(survey(*dumps))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 5), st.integers(1, 4), st.integers(1, 12), st.integers(1, 3))
def test_a_written_dump_reads_back(groups: int, nodes: int, rails: int, per_spine: int) -> None:
    spec = rail_optimised(groups, nodes, rails, per_spine)
    assert discover(write_dump(spec)) == spec


FORMS = {
    "CRLF": DUMP.replace("\n", "\r\n"),
    "spaces": DUMP.expandtabs(),
    "tabs lost": DUMP.replace("\t", ""),
    "tabs and the first comment lost": DUMP.replace("\t", "").replace("# Topology file", ""),
    "indented": DUMP.replace("\n", "\n    "),
    "no last newline": DUMP.rstrip(),
    "prompts": f"[root@ufm ~]# ibnetdiscover\nibwarn: [12] mad_rpc: failed\n{DUMP}[root@ufm ~]# ",
    "colours": DUMP.replace("Switch", "\x1b[01;31mSwitch\x1b[0m"),
    "chassis ports": re.sub(r"(?m)^(\[\d+\])\t", r"\1[ext 7]\t", DUMP),
    "a byte that is not UTF-8": b"# caf\xe9\n" + DUMP.encode(),
    "BOM": DUMP.encode("utf-8-sig"),
    "UTF-16": codecs.BOM_UTF16_BE + DUMP.encode("utf-16-be"),
    "UTF-16 with no BOM": DUMP.encode("utf-16-le"),
    "gzip": gzip.compress(DUMP.encode()),
}


@pytest.mark.parametrize("dump", FORMS.values(), ids=FORMS)
def test_files_as_people_have_them(dump: str | bytes) -> None:
    assert discover(dump) == SPEC


def test_a_dump_given_twice_counts_once() -> None:
    assert discover(DUMP, DUMP) == SPEC


def test_a_subnet_for_each_rail() -> None:
    first = write_dump(rail_optimised(1, 2, 1, 1))
    second = first.replace("-0200", "-0300").replace("mlx5_0", "mlx5_1").replace("-r0", "-r1")
    assert [entry.leaves for entry in discover(first, second).wiring] == [("leaf-01-r0", "leaf-01-r1")]


def test_a_dump_cut_anywhere_is_refused() -> None:
    dump = write_dump(rail_optimised(1, 1, 1, 1)).rstrip()
    for end in range(dump.index("generated"), len(dump)):
        with pytest.raises(DiscoveryError, match="truncated"):
            discover(dump[:end])
    with pytest.raises(DiscoveryError, match="truncated"):
        discover(dump[dump.index("[1]") :])


BAD = {
    "empty": (b" \n", "dump is empty"),
    "binary": (bytes(range(256)), "dump is binary"),
    "zeros": (bytes(100), "dump is binary"),
    "cut gzip": (gzip.compress(DUMP.encode())[:-20], "truncated"),
    "damaged gzip": (b"\x1f\x8bnonsense here", "damaged gzip"),
    "other text": (b"bash: ibnetdiscover: command not found", "not the output of .*command not found"),
    "endless name": (DUMP.replace("gpu-001", "1" * 5000).encode(), "line \\d+ has a description"),
    "ports format": (b"CA   1  1 0x0200000000000001 4x EDR - SW", "only part of a port"),
}


@pytest.mark.parametrize(("data", "message"), BAD.values(), ids=BAD)
def test_bad_input(data: bytes, message: str) -> None:
    with pytest.raises(DiscoveryError, match=message):
        discover(data)


def test_the_size_limit_holds_after_unzipping(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(sources, "MAX_BYTES", len(DUMP) - 1)
    with pytest.raises(DiscoveryError, match="larger than the limit"):
        discover(gzip.compress(DUMP.encode()))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(0, len(DUMP)), st.integers(0, 40), st.text('[]"#\n 019xS-;:é', max_size=6))
def test_damage_gives_a_fabric_or_one_line(start: int, length: int, text: str) -> None:
    try:
        graph = build_graph("f", discover(DUMP[:start] + text + DUMP[start + length :]))
    except (DiscoveryError, FabricError) as error:
        assert "\n" not in str(error)
    else:
        assert len(graph.attachments) >= 4


@pytest.mark.parametrize(
    ("description", "named"),
    [
        ("gpu-01 mlx5_1 ", ("gpu-01", "mlx5_1")),
        ("gpu-01.example.com", ("gpu-01.example.com", "")),
        ("mt4123 HCA-1", ("mt4123", "HCA-1")),
        ("nvidia mlx5_0", ("nvidia", "mlx5_0")),
        ("MT4123 ConnectX6   Mellanox Technologies", None),
        ("QLogic Infiniband HCA", None),
        ("localhost.localdomain HCA-1", None),
        (" HCA-1", None),
        ("", None),
    ],
)
def test_adapter_descriptions(description: str, named: tuple[str, str] | None) -> None:
    assert infiniband.host_and_device(description) == named


def test_switch_names_are_distinct() -> None:
    assert infiniband.switch_names(
        {
            "S-1": "MF0;leaf-1:MQM8700/U1",
            "S-2": "MF0;big:MCS8500/L01/U1",
            "S-3": "Quantum Mellanox Technologies",
            "S-4": "twin",
            "S-5": "twin",
        }
    ) == {"S-1": "leaf-1", "S-2": "big-L01-U1", "S-3": "S-3", "S-4": "twin-S-4", "S-5": "twin-S-5"}


def test_machines_that_share_a_name_are_left_out() -> None:
    found = survey(DUMP.replace("gpu-001", "ubuntu").replace("gpu-003", "ubuntu"))
    assert [entry.nodes for entry in fabric_spec(found).wiring] == ["gpu-002", "gpu-004"]
    assert "ubuntu" in found.warnings[0]


def test_an_adapter_with_no_host_name_can_be_found_from_the_warning() -> None:
    guid, port = re.findall(r'"H-(\w+)".*# "gpu-002 mlx5_1"\n.*"S-\w+"\[(\d+)\]', DUMP)[0]
    (warning,) = survey(DUMP.replace("gpu-002 mlx5_1", "MT4123 ConnectX6 Mellanox Technologies")).warnings
    assert f"0x{guid} on leaf-01-r1 port {port}" in warning
