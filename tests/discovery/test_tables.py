"""Slurm files and CSV, and the choice of ports."""

import json
from pathlib import Path

import pytest

from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.load import load_fabric
from tests.discovery.running import discover, error_of, graph_from, leaves_from, spec_of
from tests.discovery.samples import CABLE_LIST, LEAVES, SLURM

ALIKE = {
    "slurm": SLURM,
    "slurm in lower case": SLURM.lower(),
    "slurm with comments, quotes and continuations": SLURM.replace(
        " Nodes=n[1-2]", ' \\\n Nodes="n[1-2]" # x'
    ),
    "csv": CABLE_LIST,
    "semicolons": "sep=;\n" + CABLE_LIST.replace(",", ";"),
    "tabs": CABLE_LIST.replace(",", "\t"),
    "tabs turned to spaces": CABLE_LIST.replace(",", "\t").expandtabs(),
    "a title and empty rows": "Host to switch map,,\n,,\n" + CABLE_LIST.replace("n3,eth0", ",,\n\nn3,eth0"),
    "other headings": CABLE_LIST.replace("host,device,switch", "Host Name, NIC, Leaf Switch"),
    "a switch typed in another case": CABLE_LIST.replace("n2,eth0,a0", "n2,eth0,A0"),
    "a Markdown table": "".join(f"|{row.replace(',', '|')}|\n" for row in CABLE_LIST.split()).replace(
        "|\n", "|\n|---|:--|---:|\n", 1
    ),
    "ports that are not cabled yet": CABLE_LIST + "n1,eth2,TBD\nn3,eth2,TBD\nn4,eth2,?\nn2,eth2,Unknown\n",
    "a row of totals": CABLE_LIST + "Total,8,4\n",
    "a short row of totals": CABLE_LIST + "Total,6\n",
    "totals in words": CABLE_LIST + "Grand total:,8 cables,4 switches\n",
    "two files joined": CABLE_LIST * 2,
    "the switch's port is no device": "host,switch,port\nn1,a1,1\nn1,a0,1\nn2,a0,2\nn2,a1,2\n"
    "n3,b0,1\nn3,b1,1\nn4,b0,3\nn4,b1,2\n",
}


@pytest.mark.parametrize("text", ALIKE.values(), ids=ALIKE)
def test_the_same_wiring(text: str) -> None:
    assert leaves_from(discover(stdin=text)) == LEAVES


def test_a_row_of_totals_is_no_host() -> None:
    result = discover(stdin="host,switch\nn1,a\ntotal1,7\nTotal,6\n")
    assert leaves_from(result) == {"n1": "a", "total1": "7"}
    assert "line 4" in result.stderr
    assert leaves_from(discover(stdin="switch,host\na,n1\n6,Total\n")) == {"n1": "a"}


def test_a_host_is_one_with_and_without_its_domain() -> None:
    rows = "host,device,switch\nn1,eth0,a\nN1.dc,eth1,b\nn1.dc,eth0,a\nn2.east,eth0,a\nn2.west,eth0,a\n"
    hosts = graph_from(discover(stdin=rows)).attachments
    assert {host.lower(): each.leaves for host, each in hosts.items()} == {
        "n1.dc": ("a", "b"),
        "n2.east": ("a", ""),
        "n2.west": ("a", ""),
    }
    assert "line 7: n2 could be n2.east or n2.west" in error_of(discover(stdin=rows + "n2,eth1,b\n"))
    assert "but on a at" in error_of(discover(stdin=rows + "n1,eth0,b\n"))


PLACES = {
    "three tiers": (
        "SwitchName=a Nodes=n1\nSwitchName=b Nodes=n2\nSwitchName=s Switches=a\nSwitchName=k Switches=s,b",
        {"n1": "a s", "n2": "b k"},
    ),
    "several parents": (
        "SwitchName=a Nodes=n1\nSwitchName=s1 Switches=a\nSwitchName=s2 Switches=a",
        {"n1": "a s1-pool"},
    ),
    "blocks": (
        "".join(f"BlockName=b{n} Nodes=n{n}\n" for n in (1, 2, 3)) + "BlockName=empty\nBlockSizes=1,2",
        {"n1": "b1 b1-x2", "n2": "b2 b1-x2", "n3": "b3 b3-x2"},
    ),
    "a leaf's name repeats under another parent": (
        "ip,DSW,PSW,ASW\nn1,G,P1,S1\nn2,G,P2,S1\nn3,G,P2,S2\n",
        {"n1": "G-P1-S1 P1", "n2": "G-P2-S1 P2", "n3": "S2 P2"},
    ),
    "a cable list has the uplinks too": (
        "host,device,switch\nn1,e,a\nn2,e,b\na,swp9,s1\nB,swp9,s2\n",
        {"n1": "a s1", "n2": "b s2"},
    ),
    "hosts and leaves are both numbered": (
        "host,leaf\n1,2\n2,1\n",
        {"1": "2 common-spine", "2": "1 common-spine"},
    ),
    "the spine is on a leaf's first row only": (
        "host,leaf,spine\nn1,a,s\nn2,a,\n",
        {"n1": "a s", "n2": "a s"},
    ),
}


@pytest.mark.parametrize(("text", "places"), PLACES.values(), ids=PLACES)
def test_tiers(text: str, places: dict[str, str]) -> None:
    hosts = graph_from(discover(stdin=text)).attachments
    assert {host: f"{each.group} {each.spine}" for host, each in hosts.items()} == places


def test_a_port_with_no_name_takes_its_rail_from_its_leaf() -> None:
    assert leaves_from(discover(stdin=SLURM.replace("b0 Nodes=n[3-4]", "b0 Nodes=n3")))["n4"] == " b1"


def test_flags_name_the_columns() -> None:
    text = "Pod;Rack;Karte;Maschine\np;r;ib0;n1\n"
    assert "--host-column" in error_of(discover(stdin=text))
    flags = ["--host-column=maschine", "--device-column=Karte", "--switch-column=Rack", "--switch-column=Pod"]
    host = graph_from(discover(*flags, stdin=text)).attachments["n1"]
    assert (host.devices, host.leaves, host.spine) == (("ib0",), ("r",), "p")
    assert "no row with the headings" in error_of(discover(*flags, "--switch-column=Hall", stdin=text))


BAD = {
    "SwitchName=a Nodes=n[1-999999999]": "line 1: hostlist 'n[1-999999999]' takes the fabric past the limit",
    "".join(
        f"SwitchName=s{n} Nodes=n[1-99999]\n" for n in range(999)
    ): "line 11: the hostlists pass the limit",
    "SwitchName=a Nodes=n[1-": "line 1 is truncated",
    "SwitchName=a Nodes=n1\nSwitchName=b Nod": "line 2 is truncated",
    "SwitchName=a Nodes=n1 \\": "line 1 is truncated",
    "SwitchName=s Switches=a,b\nSwitchName=a Nodes=n1": "switch b is never defined; the file is truncated",
    "SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2": "line 2: a is defined already",
    "SwitchName=a Nodes=n1 Switches=b\nSwitchName=b Switches=a": "loop",
    "SwitchName=a Nodes=n1\nInclude more.conf": "includes another file",
    "BlockName=a Nodes=n1\nBlockSizes=0": "BlockSizes needs",
    CABLE_LIST + "n5,eth0": "line 10 is truncated",
    CABLE_LIST + 'n5,eth0,"a': "line 10 is truncated",
    CABLE_LIST + "n1,eth0,b0": "line 10: n1 eth0 is on b0, but on a0 at standard input: line 2",
    CABLE_LIST + "my host,eth0,b0": "'my host' under 'host' is not a host name",
    "host,switch,port,switch,port\nn1,a0,1,a1,1\n": "line 1 has a second column of leaves, 'switch'",
    "Host,ToR,ToR 2\nn1,a0,a1\n": "line 1 has a second column of leaves, 'ToR 2'",
    "PK\x03\x04\x14\0\0\0": "save the sheet as CSV",
    "host,switch\n": "no named host",
    "kind: Fabric": "is a Fabric already",
    "-----\nLLDP neighbors:\n": "use `lldpctl -f json`",
}


@pytest.mark.parametrize(("text", "message"), BAD.items(), ids=range(len(BAD)))
def test_bad_input(text: str, message: str) -> None:
    assert message in error_of(discover(stdin=text))


def test_files_of_two_kinds(tmp_path: Path) -> None:
    (tmp_path / "a").write_text(SLURM)
    assert "one Fabric takes one kind" in error_of(discover(tmp_path / "a", "-", stdin=CABLE_LIST))


def table(hosts: list[str]) -> str:
    rows = (
        f"n{n},eth{rail},{leaf}\n" for n, own in enumerate(hosts) for rail, leaf in enumerate(own.split())
    )
    return "host,device,switch\n" + "".join(rows)


COMMON_SWITCHES = {
    "a management switch": (["a m", "a m", "b m", "b m"], {"m"}),
    "and a storage switch": (["m a s", "m b s"], {"m", "s"}),
    "one management cable is out": (["a m"] * 4 + ["b m"] * 3 + ["b"], {"m"}),
    "a host that has nothing else": (["m a", "m a", "m b", "m b", "m"], {"m"}),
    "one group is a real thing": (["a0 a1 m"] * 4, set()),
    "a stray cable is no group": (["a0 a1"] * 3 + ["a0 x"], set()),
    "a large group beside a small one": (["a0 a1"] * 8 + ["a0", "b0 b1", "b0 b1"], set()),
}


@pytest.mark.parametrize(("hosts", "dropped"), COMMON_SWITCHES.values(), ids=COMMON_SWITCHES)
def test_a_switch_that_touches_every_host(hosts: list[str], dropped: set[str]) -> None:
    result = discover(stdin=table(hosts))
    assert graph_from(result).leaves == set(" ".join(hosts).split()) - dropped
    assert ("would join the leaf groups" in result.stderr) == bool(dropped)


def test_flags_choose_the_devices_and_the_role() -> None:
    text = table(["a m", "a m", "b m", "b m"])
    result = discover("--device=eth1", "--role=storage", stdin=text)
    assert (graph_from(result).leaves, spec_of(result).role) == ({"m"}, "Storage")
    assert json.loads(result.stdout)["metadata"]["name"] == "storage"
    assert graph_from(discover("--device=eth*", stdin=text)).leaves == {"a", "b", "m"}
    assert "the hosts have eth0, eth1" in error_of(discover("--device=ib*", stdin=text))


def test_a_device_is_chosen_under_either_of_its_names() -> None:
    text = "host,device,switch\nn1,mlx5_0,a\nn1,mlx5_1,s\nn2,HCA-1,a\nn2,HCA-2,s\n"
    assert leaves_from(discover("--device=mlx5_1", stdin=text)) == {"n1": "s", "n2": "s"}


def test_a_row_that_starts_with_a_spreadsheet_error_is_no_comment() -> None:
    text = "rack,host,device,switch\n#REF!,n1,mlx5_0,a\nr1,n2,mlx5_0,a\n#r1,n3,mlx5_0,a\n"
    assert leaves_from(discover(stdin=text)) == {"n1": "a", "n2": "a"}


def test_a_manifest_loads_like_its_source(tmp_path: Path) -> None:
    path = tmp_path / "fabric"
    path.write_text(SLURM)
    _, spec = load_fabric(path)
    path.write_text(discover("--name=mine", path).stdout)
    assert load_fabric(path) == ("mine", spec)
    for text, message in {
        "kind: Fabric\nspec: {discovery: {agent: {}}}": "discovers it in a cluster",
        "kind: Fabric\nspec: {wiring: [{nodes: n}]}": "spec.wiring.0.leaves",
        "kind: Fabric\nspec: {wiring: [{nodes: n, leaves: [a], rail: [x]}]}": "field spec.wiring.0.rail",
        "kind: Fabric\nspec: [": "not valid YAML",
    }.items():
        path.write_text(text)
        with pytest.raises(DiscoveryError, match=message):
            load_fabric(path)
