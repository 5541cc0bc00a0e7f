import socket
from pathlib import Path

import pytest

from tests.discovery.running import discover, error_of, graph_from, leaves_from
from tests.discovery.samples import CABLES, LEAVES, Heard, lldpctl

STYLES = ("json", "json0", "keyvalue")
ON_HOSTS = {
    host: [Heard(device, leaf, f"swp{host[1]}") for name, device, leaf in CABLES if name == host]
    for host in LEAVES
}
ON_SWITCHES = {
    leaf: [
        Heard("eth0", "oob", "swp1"),
        *(Heard(f"swp{host[1]}", host, device, is_host=True) for host, device, on in CABLES if on == leaf),
        Heard("swp32", f"spine-{leaf[0]}.example.com", f"swp{leaf[1]}"),
    ]
    for leaf in ("a0", "a1", "b0", "b1")
}


def save(folder: Path, captures: dict[str, list[Heard]], style: str = "json") -> list[Path]:
    for name, heard in captures.items():
        (folder / f"{name}.txt").write_text(lldpctl(style, heard))
    return [folder / f"{name}.txt" for name in captures]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    "captures", [ON_HOSTS, ON_SWITCHES, ON_HOSTS | ON_SWITCHES], ids=["hosts", "switches", "both"]
)
def test_either_end_gives_the_same_wiring(
    tmp_path: Path, style: str, captures: dict[str, list[Heard]]
) -> None:
    result = discover(*save(tmp_path, captures, style), "--transport", "roce", "--strict")
    graph = graph_from(result)
    assert (leaves_from(result), graph.rails, graph.transport) == (LEAVES, ("eth0", "eth1"), "RoCE")
    assert graph.attachments["n3"].spine == ("spine-b.example.com" if "b0" in captures else "common-spine")


A, B = ("a", "swp1"), ("b", "swp1")
ONE_HOST = {
    "members repeat both neighbours": ([("eth0", *A), ("eth0", *B), ("eth1", *B), ("eth1", *A)], "a b"),
    "members repeat one neighbour": ([("eth0", *A), ("eth1", *A)], "a"),
    "the bond repeats its members": ([("bond0", *A), ("bond0", *B), ("eth0", *B), ("eth1", *A)], "b a"),
    "only the bond hears them": ([("bond0", *A), ("bond0", *B)], "a b"),
    "a VLAN repeats its port": ([("eth0.7", *A), ("eth0", *A)], "a"),
    "two cables to one switch": ([("eth0", *A), ("eth1", "a", "swp2")], "a a"),
    "it hears itself": ([("eth0", *A), ("eth1", "n", "eth2", True)], "a"),
    "it hears other hosts too": ([("eth0", "m", "eth1", True), ("eth0", *A)], "a"),
}


@pytest.mark.parametrize(("heard", "leaves"), ONE_HOST.values(), ids=ONE_HOST)
@pytest.mark.parametrize("style", STYLES)
def test_a_switch_port_is_one_rail(tmp_path: Path, style: str, heard: list[tuple], leaves: str) -> None:
    assert leaves_from(discover(*save(tmp_path, {"n": [Heard(*each) for each in heard]}, style))) == {
        "n": leaves
    }


@pytest.mark.parametrize("path", ["n1.json", "lldp-n1.json", "n1.lldp.txt", "n1/lldpctl.json", "n1"])
def test_the_file_names_the_host(tmp_path: Path, path: str) -> None:
    (tmp_path / path).parent.mkdir(exist_ok=True)
    (tmp_path / path).write_text(lldpctl("json", ON_HOSTS["n1"]))
    assert leaves_from(discover(tmp_path / path)) == {"n1": "a0 a1"}


def test_standard_input_is_from_this_host_unless_it_says_otherwise() -> None:
    capture = lldpctl("keyvalue", ON_HOSTS["n1"])
    result = discover(stdin=capture)
    assert list(leaves_from(result)) == [socket.gethostname()]
    assert "from this host" in result.stderr
    assert list(leaves_from(discover(stdin=f"local-chassis.chassis.name=n9\n{capture}"))) == ["n9"]


@pytest.mark.parametrize("style", STYLES)
def test_a_cut_off_capture(style: str) -> None:
    capture = lldpctl(style, ON_HOSTS["n1"])
    assert "truncated" in error_of(discover(stdin=capture[: capture.rindex("Cumulus")]))


def test_two_files_for_one_host(tmp_path: Path) -> None:
    for name in ("n1.json", "n1.txt"):
        (tmp_path / name).write_text(lldpctl("json", ON_HOSTS["n1"]))
    assert "both from n1" in error_of(discover(*tmp_path.iterdir()))


@pytest.mark.parametrize("style", STYLES)
def test_the_captures_of_several_hosts_in_one_file(style: str) -> None:
    joined = "".join(lldpctl(style, heard) for heard in ON_HOSTS.values())
    assert "one file for each" in error_of(discover(stdin=joined))


def test_several_hosts_that_name_themselves_in_one_file() -> None:
    joined = "".join(
        f"local-chassis.chassis.name={host}\n{lldpctl('keyvalue', heard[:1])}"
        for host, heard in ON_HOSTS.items()
    )
    assert "one file for each" in error_of(discover(stdin=joined))


GUESSES = {"members repeat both neighbours"}


@pytest.mark.parametrize("name", ONE_HOST)
def test_a_guessed_pairing_is_called_a_guess(tmp_path: Path, name: str) -> None:
    result = discover(*save(tmp_path, {"n": [Heard(*each) for each in ONE_HOST[name][0]]}))
    assert ("is a guess" in result.stderr) == (name in GUESSES)


@pytest.mark.parametrize(("via", "leaves"), [(" LLDP ", "a b"), ("LLDP.", "a b"), ("CDPv2", "b")])
def test_only_a_protocol_that_is_known_to_be_another_gives_way_to_lldp(via: str, leaves: str) -> None:
    heard = ((via, "a"), ("LLDP", "b"))
    lines = (
        f"lldp.bond0.via={how}\nlldp.bond0.chassis.name={name}\nlldp.bond0.port.ifname=swp1\n"
        for how, name in heard
    )
    assert list(leaves_from(discover(stdin="".join(lines))).values()) == [leaves]
