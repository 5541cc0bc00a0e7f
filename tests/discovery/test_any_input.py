"""Whatever is done to a file of any format: the same Fabric, another Fabric, or one clear line."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.discovery.running import discover, error_of, spec_of
from tests.discovery.samples import CABLE_LIST, SLURM, Heard, lldpctl

HEARD = [Heard("eth0", "a0", "swp1"), Heard("eth1", "a1", "swp1")]
SAMPLES = {
    "csv": CABLE_LIST,
    "tiers": "ip,DSW,PSW,ASW\nn1,G,P1,S1\nn2,G,P2,S1\n",
    "tree": SLURM,
    "scontrol": "SwitchName=a Level=0 Nodes=n[1-2]\nSwitchName=s Level=1 Nodes=n[1-2] Switches=a\n",
    "dot": 'graph G {\n"a" [function="leaf"]\n"n1":"eth0" -- "a":"swp1"\n"a":"swp2" -- "n2":"eth0";\n}\n',
    "cables": "Device A,Port A,Device B,Port B\nn1,eth0,a,swp1\na,swp2,n2 mlx5_0,Port 1\n",
    "blocks": "BlockName=a Nodes=n[1-2]\nBlockName=b Nodes=n[3-4]\nBlockSizes=2,4\n",
    **{style: lldpctl(style, HEARD) + "\n" for style in ("json", "json0", "keyvalue")},
    "ports": "CA 2 1 0x0200000000000002 4x XDR - SW 1 1 0x0200000000000001 ( 'n1 HCA-1' - 'a' )\n"
    "SW 1 2 0x0200000000000001 4x ???    'a'\n"
    "SW 1 1 0x0200000000000001 4x XDR - CA 2 1 0x0200000000000002 ( 'a' - 'n1 HCA-1' )\n",
    "iblinkinfo": "Switch: 0x0200000000000001 a:\n"
    ' 1 1[  ] ==( 4X 106.25 Gbps Active/  LinkUp)==> 2 1[  ] "n1 HCA-1" ( )\n'
    ' 1 2[  ] ==(   Down/ Polling)==>    [  ] "" ( )\n'
    "CA: n1 HCA-1:\n"
    ' 0x0200000000000002 2 1[  ] ==( 4X 106.25 Gbps Active/  LinkUp)==> 1 1[  ] "a" ( )\n',
}
SCRAPS = [*"[]{}\"'#\n\t ,;:=.-\\019é²", "null", "9" * 5000, "[" * 2000, "x" * 300, "\\ud800"]


@pytest.mark.parametrize("text", SAMPLES.values(), ids=SAMPLES)
def test_files_as_people_have_them(text: str) -> None:
    forms = (
        text.replace("\n", "\r\n"),
        text.replace("\n", "\n\n"),
        text.encode("utf-8-sig"),
        text.encode("utf-16"),
        gzip.compress(text.encode()),
        f"[admin@login ~]$ cat file\nWARNING: locale is not set\n{text}[admin@login ~]$ ",
    )
    assert [spec_of(discover(stdin=form)) for form in forms] == [spec_of(discover(stdin=text))] * len(forms)


def test_a_cut_between_a_switchs_hosts_and_its_uplinks_is_not_silent() -> None:
    switch, host, _, *adapter = SAMPLES["iblinkinfo"].splitlines(keepends=True)
    assert "may be truncated" in discover(stdin="".join([*adapter, switch, host])).stderr


TOPOLOGY_YAML = "- topology: t\n  tree:\n    switches:\n    - switch: a\n      nodes: n[1-2]\n"


@pytest.mark.parametrize("text", [*SAMPLES.values(), TOPOLOGY_YAML], ids=[*SAMPLES, "yaml"])
@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 30), st.sampled_from(SCRAPS)), min_size=1, max_size=3)
)
def test_damage_gives_a_fabric_or_one_line(text: str, edits: list[tuple[float, int, str]]) -> None:
    for where, length, scrap in edits:
        start = int(where * len(text))
        text = text[:start] + scrap + text[start + length :]
    result = discover(stdin=text)
    assert spec_of(result).wiring if result.exit_code == 0 else error_of(result).startswith("Error: ")
