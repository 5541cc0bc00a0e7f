"""Every form of dump, as the real programs print it."""

import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from leafwise.discovery import iblinkinfo, infiniband
from leafwise.discovery.ibnetdiscover_writer import write_dump
from leafwise.fabric.synthetic import rail_optimised
from tests.discovery.ibsim import needs_ibsim, simulated
from tests.discovery.running import discover, error_of, graph_from, spec_of

SPEC = rail_optimised(groups=2, nodes_per_group=2, rails=2, groups_per_spine=1).model_copy(
    update={"link_gbps": 200}  # ibsim knows no NDR.
)
COMMANDS = ("ibnetdiscover", "ibnetdiscover -g", "ibnetdiscover -p", "iblinkinfo", "iblinkinfo --line")


@pytest.fixture(scope="module")
def dumps(tmp_path_factory: pytest.TempPathFactory) -> Iterator[dict[str, str]]:
    with simulated(tmp_path_factory.mktemp("ib") / "subnet", write_dump(SPEC)) as subnet:
        yield {each: subnet.run(*each.split()) for each in (*COMMANDS, "iblinkinfo --switches-only")}


@needs_ibsim
@pytest.mark.parametrize("command", COMMANDS)
def test_every_form_gives_the_same_fabric(dumps: dict[str, str], command: str) -> None:
    dump = dumps[command]
    for form in (dump, f"root@ufm:~# {command}\nibwarn: [7] retry\n{dump.expandtabs()}root@ufm:~# "):
        result = discover("--strict", stdin=form)
        assert (spec_of(result), result.stderr) == (SPEC, "")


@needs_ibsim
def test_one_subnet_from_two_programs_counts_once(dumps: dict[str, str], tmp_path: Path) -> None:
    for number, dump in enumerate(dumps.values()):
        (tmp_path / str(number)).write_text(dump)
    assert spec_of(discover(*sorted(tmp_path.iterdir()))) == SPEC


@needs_ibsim
def test_a_dump_of_switches_only_is_read_with_a_warning(dumps: dict[str, str]) -> None:
    result = discover(stdin=dumps["iblinkinfo --switches-only"])
    assert spec_of(result) == SPEC
    assert "may be truncated" in result.stderr


@needs_ibsim
@pytest.mark.parametrize("command", COMMANDS[2:])
def test_a_cut_off_dump_is_called_truncated(dumps: dict[str, str], command: str) -> None:
    dump = dumps[command].rstrip()
    line_ends = [match.end() for match in re.finditer("\n", dump)][2:]
    for end in (*line_ends, *range(line_ends[-1], len(dump), 7)):
        assert "truncated" in error_of(discover(stdin=dump[:end]))


@needs_ibsim
def test_a_director_is_its_line_chips_under_its_spine_chips(tmp_path: Path) -> None:
    spec = rail_optimised(groups=2, nodes_per_group=2, rails=1, groups_per_spine=2)
    dump = write_dump(spec.model_copy(update={"link_gbps": 200}))
    dump = re.sub(r"MF0;leaf-(\d+)-r0:MQM9700", r"MF0;big:MCS8500/L\1", dump)
    dump = dump.replace("MF0;spine-1:MQM9700", "MF0;big:MCS8500/S01")
    # One system image makes them a chassis.
    dump = re.sub(r"sysimgguid=\w+(\nswitchguid)", r"sysimgguid=0x0200000000000fff\1", dump)
    with simulated(tmp_path / "subnet", dump) as subnet:
        grouped = subnet.run("ibnetdiscover", "-g")
    assert "Chassis 1" in grouped
    hosts = graph_from(discover(stdin=grouped)).attachments
    assert {(each.group, each.spine) for each in hosts.values()} == {
        ("big-L01-U1", "big-S01-U1"),
        ("big-L02-U1", "big-S01-U1"),
    }


@pytest.mark.parametrize(
    ("printed", "gbps"),
    [
        ("1X 2.5", 2.5),
        ("4X 5.0", 20),
        ("4X 10.0", 40),
        ("4X 14.0625", 56),
        ("4X 25.78125", 100),
        ("2X 53.125", 100),
        ("4X 106.25", 400),
        ("4X 212.5", 800),
        ("4X 77", None),
    ],
)
def test_lane_rates(printed: str, gbps: float | None) -> None:
    link = iblinkinfo.parse_line(f'3 1[  ] ==( {printed} Gbps Active/  LinkUp)==> 7 1[  ] "n mlx5_0" ( )')
    assert infiniband.link_gbps(link.rate) == gbps
