"""Cables of which either end may be the host: NetBox, UFM's NDT and topology.dot."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.load import load_fabric
from tests.discovery.running import discover, error_of, graph_from, leaves_from, spec_of
from tests.discovery.samples import CABLE_LIST, CABLES, LEAVES

Link = tuple[str, str, str, str]
LINKS: list[Link] = [(host, device, leaf, f"swp{host[1]}") for host, device, leaf in CABLES]
LINKS += [(leaf, "swp49", "s", f"swp{port}") for port, leaf in enumerate(("a0", "a1", "b0", "b1"))]

FORMATS = {
    "NetBox import": (
        "side_a_device,side_a_type,side_a_name,side_b_device,side_b_type,side_b_name,status\n",
        "{0},dcim.interface,{1},{2},dcim.interface,{3},connected\n",
    ),
    "NetBox export": (
        "ID,Label,Termination A,Termination B,Status,Type,Device A,Device B,Rack A,Rack B\n",
        "7,,{1},{3},Connected,CAT6,{0},{2},R1,R1\n",
    ),
    "NetBox 2": ("ID,Side A,Termination A,Side B,Termination B\n", "7,{0},{1},{2},{3}\n"),
    "NetBox connections": ("Device A,Interface A,Device B,Interface B\n", "{0},{1},{2},{3}\n"),
    "NDT": (
        "rack #,U height,#Fields:StartDevice,StartPort,StartDeviceLocation,EndDevice,EndPort,LinkType\n",
        ",,{0},{0} {1},,{2},{3},Data\n",
    ),
    "a spreadsheet": ("Cabling;;;\nSource;Source Port;Destination;Destination Port\n", "{0};{1};{2};{3}\n"),
    "dot": ("graph G {\n", ' "{0}":"{1}" -- "{2}":"{3}"\n'),
    "dot on one line": ('strict graph "dc 1" { rankdir=LR; node [shape=box] ', "{0}:{1}--{2}:{3};"),
    "dot with extras": (
        '// plan\ndigraph\n{\n/* "x":"eth0" -- "a0":"swp9" */\n',
        'subgraph c {{ "{0}:{1}" -> "{2}":"{3}":n [label="a -- b]", w=1] }} # x -- y\n',
    ),
}


def written(form: str, links: list[Link] = LINKS) -> str:
    head, row = FORMATS[form]
    return head + "".join(row.format(*link) for link in links) + "}\n" * form.startswith("dot")


def turned(link: Link) -> Link:
    return (*link[2:], *link[:2])


@pytest.mark.parametrize("form", FORMATS)
@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.permutations(LINKS), st.sets(st.sampled_from(LINKS)), st.sets(st.sampled_from(LINKS)))
def test_order_direction_and_repeats_do_not_matter(
    form: str, links: list[Link], backwards: set[Link], twice: set[Link]
) -> None:
    links = [turned(link) if link in backwards else link for link in links] + sorted(map(turned, twice))
    result = discover(stdin=written(form, links))
    graph = graph_from(result)
    assert (leaves_from(result), graph.rails, result.stderr) == (LEAVES, ("eth0", "eth1"), "")
    assert {each.spine for each in graph.attachments.values()} == {"s"}


@pytest.mark.parametrize(("host", "switch"), ["ab", "ba"])
def test_column_flags_do_not_make_a_host_a_spine(host: str, switch: str) -> None:
    text = written("NetBox import", [turned(LINKS[0]), *LINKS[1:]])
    flags = f"--host-column=side_{host}_device --device-column=side_{host}_name"
    result = discover(*flags.split(), f"--switch-column=side_{switch}_device", stdin=text)
    assert spec_of(result) == spec_of(discover(stdin=written("dot")))


def test_a_reversed_row_of_a_plain_table_does_not_make_a_host_a_spine() -> None:
    assert leaves_from(discover(stdin="host,switch\nx1,leaf1\nleaf2,x2\n")) == {"x1": "leaf1", "x2": "leaf2"}
    message = error_of(discover(stdin=CABLE_LIST + "a0,swp7,n5\n"))
    assert "line 10 has the host n5 under the switches" in message


def test_a_port_is_not_named_after_its_host() -> None:
    rows = "host,device,switch\nn1,n1 ib0,a\nn1,n1 ib1,a\nn2,n2 ib0,a\nn2,n2 ib1,a\nn3,n3 ib1,a\n"
    assert "MissingPort: n3 ib0" in discover(stdin=rows).stderr


NOT_FABRIC = {
    "power": ("n1,dcim.powerport,1,pdu,dcim.poweroutlet,1,connected", "power"),
    "a BMC": ("n1,dcim.interface,iDRAC,a0,dcim.interface,swp30,connected", "management"),
    "a switch's own port": ("a0,dcim.interface,eth0,oob,dcim.interface,swp1,connected", "management"),
    "a patch panel": ("n1,dcim.interface,eth2,x,dcim.frontport,1,connected", "patch panel"),
    "an old cable": ("n1,dcim.interface,eth0,b0,dcim.interface,swp8,decommissioning", "out of use"),
    "a loose end": ("n1,dcim.interface,eth2,,,,connected", "no device at one end"),
    "back to back": ("n1,dcim.interface,eth2,n2,dcim.interface,eth2,connected", "between two hosts"),
}


@pytest.mark.parametrize(("row", "reason"), NOT_FABRIC.values(), ids=NOT_FABRIC)
def test_other_cables_are_left_out_with_a_warning(row: str, reason: str) -> None:
    result = discover(stdin=written("NetBox import") + row)
    assert spec_of(result) == spec_of(discover(stdin=written("NetBox import")))
    assert reason in result.stderr and "line 14" in result.stderr


ENDS = "Device A,Port A,Device B,Port B\n"
ROLES = {
    "by the devices' names": (ENDS + "gpu1,1,p,1\nq,2,gpu2,1\n", {"gpu1": "p", "gpu2": "q"}),
    "by the ports' names": (ENDS + "x,ib0,p,1\nq,2,y,ib0\n", {"x": "p", "y": "q"}),
    "by a resemblance": (ENDS + "x1,ib0,p,1\np,2,x2,A\n", {"x1": "p", "x2": "p"}),
    "a switch whose ports are eth": (ENDS + "leaf1,eth1,x,eth1\n", {"x": "leaf1"}),
    "a host named after its leaf": (ENDS + "leaf1-gpu1,eth1,leaf1,swp1\n", {"leaf1-gpu1": "leaf1"}),
    "a breakout cable": (ENDS + 'p,swp1,"x,y","eth1,eth1"\n', {"x": "p", "y": "p"}),
    "words that only look like a panel or power": (
        "A Device,A Port,A Type,B Device,B Port\n"
        "dispatch1,frontend,PowerEdge,leaf1,swp1\ngpu1,frontend,,leaf1,swp2\n",
        {"dispatch1": "leaf1", "gpu1": "leaf1"},
    ),
    "a prompt after the graph": ("graph { x:eth0 -- p:swp1 }\nme@login:~$ ls --all", {"x": "p"}),
    "an adapter that its host never named": (ENDS + "localhost HCA-1,1,p,1\nx HCA-1,1,p,2\n", {"x": "p"}),
    "with and without a domain": (ENDS + "x,eth0,p,swp1\nX.dc,eth1,P.dc,swp2\n", {"X.dc": "P.dc P.dc"}),
    "by a column": ("Device A,Role A,Device B,Role B\np,Leaf switch,x,GPU server\n", {"x": "p"}),
    "by function": ('graph { x [function="host"] p [function="leaf"] p:1 -- x:1 }', {"x": "p"}),
    "by descriptions": (
        "StartDevice,StartPort,EndDevice,EndPort,State,Domain\n"
        "MF0;p:MQM9700/U1,Port 1,x mlx5_0,Port 1,Active,In-Scope\n"
        "x mlx5_1,Port 1,MF0;q:MQM9700/U1,Port 1,Active,In-Scope\n"
        "MF0;q:MQM9700/U1,Port 2,MT4129 ConnectX7 Mellanox Technologies,Port 1,Active,In-Scope\n"
        "MF0;q:MQM9700/U1,Port 3,,,Disabled,Disconnected\n",
        {"x": "p q"},
    ),
}


@pytest.mark.parametrize(("text", "leaves"), ROLES.values(), ids=ROLES)
def test_which_end_is_the_host(text: str, leaves: dict[str, str]) -> None:
    result = discover(stdin=text)
    assert leaves_from(result) == leaves
    assert "guessed" not in result.stderr


def test_where_nothing_shows_the_hosts_the_user_says() -> None:
    text = ENDS + "x,1,p,1\np,2,y,1\n"
    assert "name them with --hosts" in error_of(discover(stdin=text))
    assert leaves_from(discover("--hosts=[xy]", stdin=text)) == {"x": "p", "y": "p"}
    assert "no device matches z; the plan has p, x, y" in error_of(discover("--hosts=z", stdin=text))
    assert "guessed that 1 device(s) are each a switch: y" in discover(stdin=text.replace("x", "gpu")).stderr
    assert "--hosts is for a list of cables" in error_of(discover("--hosts=n*", stdin=CABLE_LIST))


def test_a_host_whose_ports_are_named_like_a_switchs_is_no_spine() -> None:
    rows = "gpu1,Ethernet1,leaf1,Ethernet1\n"
    assert leaves_from(discover(stdin=ENDS + rows)) == {"gpu1": "leaf1"}
    assert "gpu1" in leaves_from(discover(stdin=ENDS + rows + "x,eth0,leaf1,Ethernet2\n"))


BAD = {
    "line 3: x eth0 is on q, but on p at": ENDS + "x,eth0,p,swp1\nq,swp1,x,eth0\n",
    "line 2 is truncated": ENDS + "x,eth0,p",
    "'my box' is not a host name": ENDS + "my box,eth0,p,swp1\n",
    "line 2 has 2 devices and 3 port(s)": ENDS + 'p,swp1,"x,y","eth1,eth2,eth3"\n',
    "none for the device at the other end from 'Device A'": "Device A,Port A,Port B\nx,eth0,1\n",
    "none for Device A and Device B": "ID,Termination A,Termination B\n1,eth0,swp1\n",
    "on line 2, but none for the leaf": "Our hall\nhost,rack\nn1,r\n",
    "none for the host": "machine,switch\nn1,a\n",
    "no closing brace": written("dot").removesuffix("}\n"),
    "line 1 is truncated or wrong: it has '{'": "graph { p -- {x y} }",
    "line 2 has a cable after the graph's end": "graph { x:eth0 -- p:swp1 }\ny:eth0 -- p:swp2 }",
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message: str) -> None:
    assert message in error_of(discover(stdin=BAD[message]))


@pytest.mark.parametrize("line", ["kind: FABRIC", "Kind: Fabric", "kind: Fabrik", "kind: ConfigMap", ""])
def test_a_manifest_of_another_kind_is_told_so(tmp_path: Path, line: str) -> None:
    (tmp_path / "f").write_text(f"apiVersion: leafwise.dev/v1alpha1\n{line}\nspec: {{}}\n")
    with pytest.raises(
        DiscoveryError, match=f"a manifest with (`{line}`|no `kind`): a Fabric has `kind: Fabric`"
    ):
        load_fabric(tmp_path / "f")


@pytest.mark.parametrize(
    ("port", "cause"), [("n1 ib0\0", "a control character"), ('"n1 ib0, spare"', "several ports in one cell")]
)
def test_an_odd_cell_makes_no_rail(tmp_path: Path, port: str, cause: str) -> None:
    path = tmp_path / "plan.csv"
    path.write_text(
        f"StartDevice,StartPort,EndDevice,EndPort\nn2,n2 ib0,tor1,Port 2\nn1,{port},tor1,Port 1\n"
    )
    with pytest.raises(DiscoveryError, match=f"line 3 has {cause}"):
        load_fabric(path)
