"""Cables to a FabricSpec: rails and tiers."""

import pytest

from leafwise.api.fabric import FabricSpec
from leafwise.discovery.assemble import fabric_spec
from leafwise.discovery.cables import Cable, CableSurvey, DiscoveryError, HostCable, SwitchCable
from leafwise.fabric.graph import build_graph


def host(name: str, ports: str) -> list[Cable]:
    """From ``device=switch`` pairs."""
    return [HostCable(name, *port.split("="), gbps=100) for port in ports.split()]


def mesh(lower: str, upper: str) -> list[Cable]:
    return [SwitchCable(one, other, 100) for one in lower.split() for other in upper.split()]


def racks(leaves: str, hosts: int = 4) -> list[Cable]:
    return [HostCable(f"{leaf}-{n}", "mlx5_0", leaf, 100) for leaf in leaves.split() for n in range(hosts)]


def spec_of(cables: list[Cable]) -> FabricSpec:
    spec = fabric_spec(CableSurvey(cables=tuple(cables)))
    assert spec == fabric_spec(CableSurvey(cables=tuple(reversed(cables))))
    return spec


RAIL_CASES = {
    "numbers order as numbers": ("mlx5_10=c mlx5_2=b mlx5_0=a", ("a", "b", "c")),
    "another naming": ("HCA-1=a HCA-3=b HCA-11=c", ("a", "b", "c")),
    "a gap stays a gap": ("HCA-1=a HCA-11=c", ("a", "", "c")),
    "a swap stays a swap": ("mlx5_0=b mlx5_2=a mlx5_10=c", ("b", "a", "c")),
    "an unlike host follows its leaves": ("ib0=c", ("", "", "c")),
    "an extra port goes last": ("mlx5_0=a mlx5_1=z mlx5_2=b mlx5_10=c", ("a", "b", "c", "z")),
}


@pytest.mark.parametrize(("ports", "leaves"), RAIL_CASES.values(), ids=RAIL_CASES)
def test_rails(ports: str, leaves: tuple[str, ...]) -> None:
    usual = [cable for n in range(5) for cable in host(f"n{n}", "mlx5_0=a mlx5_2=b mlx5_10=c")]
    hosts = build_graph("f", spec_of(usual + host("x", ports))).attachments
    assert hosts["n0"].leaves[:3] == ("a", "b", "c")
    assert hosts["x"].leaves == leaves
    cabled = zip(hosts["x"].devices, leaves, strict=True)
    assert {f"{device}={leaf}" for device, leaf in cabled if leaf} == set(ports.split())


TWO_PODS = racks("a b c d") + mesh("a b", "s1 s2 s3") + mesh("c d", "t1 t2 t3")
PODS_TREE = {"a": "s1-pool 300", "b": "s1-pool 300", "c": "t1-pool 300", "d": "t1-pool 300"}

TIER_CASES = {
    "one switch": (racks("a"), {}),
    "leaves cabled to each other": (racks("a b") + mesh("a", "b"), {"a": "None 100", "b": "None 100"}),
    "two tiers": (racks("a b") + mesh("a b", "s1 s2"), {"a": "s1-pool 200", "b": "s1-pool 200"}),
    "an empty leaf is no core": (racks("a b") + mesh("a b empty", "s"), {"a": "s 100", "b": "s 100"}),
    "three tiers, with cores in planes": (
        TWO_PODS + mesh("s1 t1", "k1") + mesh("s2 t2", "k2") + mesh("s3 t3", "k3"),
        PODS_TREE | {"s1-pool": "k1-pool 300", "t1-pool": "k1-pool 300"},
    ),
    "a stray uplink does not merge pods": (TWO_PODS + mesh("c", "s1"), PODS_TREE | {"c": "t1-pool 400"}),
    "a subnet manager on a spine": (
        racks("a b") + racks("s1", hosts=1) + mesh("a b", "s1 s2"),
        {"a": "s1-pool 200", "b": "s1-pool 200", "s1": "s1-pool None"},
    ),
    "a rate that is not known": (
        [*racks("a"), *mesh("a", "s"), SwitchCable("a", "s", None)],
        {"a": "s None"},
    ),
}


@pytest.mark.parametrize(("cables", "tree"), TIER_CASES.values(), ids=TIER_CASES)
def test_tiers(cables: list[Cable], tree: dict[str, str]) -> None:
    assert {s.name: f"{s.parent} {s.uplink_gbps}" for s in spec_of(cables).switches or ()} == tree


def test_names_that_do_not_fold_are_split_over_entries() -> None:
    spec = spec_of([HostCable(f"{n}-{'x' * 200}-1", "", "a") for n in range(400)])
    assert len(spec.wiring) == 2
    assert len(build_graph("f", spec).attachments) == 400


@pytest.mark.parametrize(
    ("cables", "message"),
    [
        (mesh("a", "b"), "no named host"),
        ([HostCable("n", f"ib{n}", "a") for n in range(65)], "host n has 65 ports"),
        ([HostCable("n", "ib0", "a" * 300)], "at most 253 characters"),
    ],
)
def test_cables_that_make_no_fabric(cables: list[Cable], message: str) -> None:
    with pytest.raises(DiscoveryError, match=message):
        spec_of(cables)
