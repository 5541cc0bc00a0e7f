"""Faults and load on fabrics and from sources that the scenes do not cover."""

from dataclasses import replace

import pytest

from leafwise.api.base import Json
from leafwise.placement.snapshot.wiring import Leaf
from leafwise.telemetry.faults import find_faults
from leafwise.telemetry.readings import Device, NodeReadings, Readings, SwitchPort, Values
from leafwise.telemetry.survey import Survey
from leafwise.telemetry.uplinks import leaf_loads
from tests.telemetry.scenes import COMPUTE, NODES, inventory

WELL = {"port_rate": 50e9, "port_sent": 10e9}
ETHERNET = {"transport": "Ethernet", "rails": ["eth1", "eth2"]}
UPLINKS = {"switches": [{"name": "leaf-a0", "uplinkGbps": 800}]}


def readings(a1: Values, devices: tuple[Device, ...] = (Device("mlx5_0", True),)) -> Readings:
    nodes = {
        node: NodeReadings(ports=dict.fromkeys(devices, WELL | (a1 if node == "a1" else {})))
        for node in NODES
    }
    return Readings(at=0, window=300, nodes=nodes)


def found(measured: Readings, spec: Json) -> list[str]:
    return [str(fault) for fault in find_faults(Survey(inventory(compute=COMPUTE | spec), measured)).values()]


def test_network_devices_count_only_where_they_are_rails() -> None:
    measured = readings({"port_down": 1}, (Device("eth0", False), Device("eth1", False)))
    assert found(measured, ETHERNET) == ["port eth1 of a1 (leaf leaf-a0) is down"]


def test_with_no_stated_rate_a_port_is_compared_with_its_peers() -> None:
    assert found(readings({"port_rate": 25e9}), {"linkGbps": None}) == [
        "port mlx5_0 of a1 (leaf leaf-a0) runs at 200 of 400 Gb/s"
    ]


@pytest.mark.parametrize(
    ("port", "values", "said"),
    [
        (
            ("leaf-a0", "7", "a2 mlx5_0", "1", False),
            {"switch_errors": 99},
            "port mlx5_0 of a2 (leaf leaf-a0) counted",
        ),
        (("spine", "7", "leaf-a0", "33", True), {"switch_flaps": 3}, "uplink 33 of leaf leaf-a0 dropped"),
        (("MF0;leaf-a0:MQM9700/U1", "33", "spine", "7", True), {"switch_rate": 50e9}, "400 of 800 Gb/s"),
    ],
)
def test_what_the_switches_see(port: tuple, values: Values, said: str) -> None:
    (fault,) = found(Readings(at=0, window=300, switch_ports={SwitchPort("0x1", *port): values}), UPLINKS)
    assert said in fault


def test_a_host_that_is_no_node_loads_its_leaf_but_is_not_marked() -> None:
    cluster = inventory()
    cluster = replace(cluster, nodes={node: host for node, host in cluster.nodes.items() if node != "a1"})
    assert cluster.node_of({"instance": "a1:9100"}, {}) == "a1"
    survey = Survey(cluster, readings({"port_sent": 50e9, "port_errors": 99}))
    assert leaf_loads(survey)[Leaf("compute", "leaf-a0")].share == pytest.approx(0.6)
    assert not find_faults(survey)


def test_a_rate_that_outlives_its_scrapes_is_not_a_quiet_leaf() -> None:
    measured = readings({})
    measured.nodes["a1"].ports[Device("mlx5_0", True)] = {"port_sent": 1e9}
    assert leaf_loads(Survey(inventory(), measured)).keys() == {Leaf("compute", "leaf-b0")}
