"""Who is blamed for bytes on a rail that was given up, and who is told. Rail 1 is the latency rail."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pytest

from leafwise.api.network import Role, TrafficClass
from leafwise.api.partition import Lane
from leafwise.controllers.telemetry.stray_conditions import EXPOSED, STRAYS, stray_conditions
from leafwise.placement.snapshot.wiring import COMPUTE_ONLY, EVERY_FABRIC, NetworkUse
from leafwise.telemetry.inventory import Occupant
from leafwise.telemetry.readings import Device, NodeReadings, Readings, Values
from leafwise.telemetry.strays import StrayWatch, find_strays
from leafwise.telemetry.survey import Survey
from tests.telemetry.exporters import LINE_RATE
from tests.telemetry.scenes import COMPUTE, NODES, inventory

WINDOW = 300
NOW = 10_000


def pod(name: str, traffic_class: TrafficClass, use: NetworkUse) -> Occupant:
    """Of the workload that is named before the dash."""
    return Occupant(("team", name), name, name.partition("-")[0], traffic_class, use)


def worker(name: str = "train-0", **changes: object) -> Occupant:
    return pod(name, TrafficClass.BULK, COMPUTE_ONLY.narrowed_to((0,))._replace(**changes))


def replica(name: str = "chat-0", **changes: object) -> Occupant:
    return pod(name, TrafficClass.LATENCY, EVERY_FABRIC.narrowed_to((1,))._replace(**changes))


def carrying(sent: float, received: float | None = None) -> Values:
    received = sent if received is None else received
    return {"port_sent": sent, "port_received": received, "port_rate": LINE_RATE}


BUSY = carrying(5e9)
ON_LATENCY_RAIL = {"a1 mlx5_1": BUSY}


def survey(
    pods: Mapping[str, Sequence[Occupant]],
    ports: Mapping[str, Values] = ON_LATENCY_RAIL,
    *,
    at: float = NOW,
    changed_at: float = 0,
    **fabric: object,
) -> Survey:
    readings = Readings(at=at, window=WINDOW)
    for where, values in ports.items():
        node, device = where.split()
        readings.nodes.setdefault(node, NodeReadings()).ports[Device(device, device.startswith("mlx"))] = (
            values
        )
    cluster = inventory(compute=COMPUTE | fabric)
    return Survey(replace(cluster, occupants=pods, changed_at=dict.fromkeys(NODES, changed_at)), readings)


def blamed(seen: Survey) -> list[str]:
    return [f"{each.suspect.pod[1]} {each.port.name}" for each in find_strays(seen)]


def told(seen: Survey) -> dict[str, tuple[str, str]]:
    conditions = stray_conditions(find_strays(seen), seen.inventory)
    assert all((each.type, each.holds) == ("Isolated", False) for each in conditions.values())
    return {ref: (each.reason, each.message) for ref, each in conditions.items()}


@pytest.mark.parametrize(
    ("values", "is_blamed"),
    [
        pytest.param(BUSY, True, id="a collective"),
        pytest.param(carrying(0, 5e9), True, id="a download"),
        pytest.param(carrying(6e7), True, id="just over a thousandth of the line rate"),
        pytest.param(carrying(4e7), False, id="just under"),
        pytest.param(carrying(5e5) | {"port_rate": 1.25e8}, False, id="a trickle on a slow port"),
        pytest.param({"port_sent": 5e9, "port_received": 5e9}, False, id="the exporter has gone"),
        pytest.param({"port_rate": LINE_RATE}, False, id="no counters"),
    ],
)
def test_what_counts_as_traffic(values: Values, is_blamed: bool) -> None:
    assert blamed(survey({"a1": [worker()]}, {"a1 mlx5_1": values})) == ["train-0 mlx5_1"] * is_blamed


@pytest.mark.parametrize(
    ("pods", "names"),
    [
        pytest.param([worker()], ["train-0 mlx5_1"], id="a narrowed worker"),
        pytest.param([worker(narrowed=False)], ["train-0 mlx5_1"], id="one that lists its rails"),
        pytest.param([worker(rails=(), narrowed=False)], [], id="one that keeps every rail"),
        pytest.param([replica()], ["chat-0 mlx5_0"], id="a narrowed replica"),
        pytest.param([replica(lane=Lane.UNPROTECTED)], [], id="one whose separation is None"),
        pytest.param([worker(), replica()], [], id="each may use the other's rail"),
        pytest.param([worker(), pod("notebook", TrafficClass.LIGHT, EVERY_FABRIC)], [], id="a light pod"),
        pytest.param(
            [worker(), pod("loader", TrafficClass.LIGHT, NetworkUse((Role.STORAGE,)))],
            ["train-0 mlx5_1"],
            id="a neighbour on another fabric",
        ),
        pytest.param(
            [pod("notebook", TrafficClass.LIGHT, NetworkUse(rails=(0,)))], [], id="light work alone"
        ),
        pytest.param([], [], id="nobody"),
    ],
)
def test_who_is_blamed_when_every_port_is_busy(pods: list[Occupant], names: list[str]) -> None:
    ports = {f"a1 {device}": BUSY for device in ("mlx5_0", "mlx5_1", "mlx5_8", "eth0")}
    assert blamed(survey({"a1": pods}, ports)) == names


def test_a_port_of_unknown_rail_accuses_nobody() -> None:
    assert not blamed(survey({"a1": [worker()]}, rails=None))


@pytest.mark.parametrize(("age", "is_blamed"), [(WINDOW - 1, False), (WINDOW, True)])
def test_the_window_must_hold_only_the_present_pods(age: int, is_blamed: bool) -> None:
    assert bool(blamed(survey({"a1": [worker()]}, changed_at=NOW - age))) is is_blamed


def test_two_gangs_on_a_node_are_both_named_until_one_is_caught_alone() -> None:
    pods = {"a1": [worker(), worker("other-0")], "a2": [worker("train-1")]}
    both = told(survey(pods))
    assert "cannot tell it from team/other-0" in both["train"][1]
    assert "cannot tell it from team/train-0" in both["other"][1]
    caught = told(survey(pods, {"a1 mlx5_1": BUSY, "a2 mlx5_1": BUSY}))
    assert list(caught) == ["train"]
    assert "1 more port; the pods are train-0, train-1." in caught["train"][1]


@pytest.mark.parametrize(
    ("offender", "node", "neighbour", "is_exposed"),
    [
        pytest.param(worker(), "a2", replica(), True, id="on that leaf"),
        pytest.param(worker(), "b1", replica(), False, id="in another group"),
        pytest.param(worker(), "a2", replica(lane=Lane.UNPROTECTED), False, id="separation None"),
        pytest.param(
            worker(lane=Lane.BULK), "a2", replica(lane=Lane.LATENCY), False, id="a lane protects it"
        ),
        pytest.param(worker(lane=Lane.BULK), "a2", replica(), True, id="it accepts no lane"),
        pytest.param(worker(), "a2", worker("chat-0", rails=()), False, id="the same class"),
        pytest.param(
            replica("train-0"), "a2", worker("chat-0"), True, id="a gang beside a replica that strays"
        ),
    ],
)
def test_who_is_exposed(offender: Occupant, node: str, neighbour: Occupant, is_exposed: bool) -> None:
    found = told(survey({"a1": [offender], node: [neighbour]}, {"a1 mlx5_0": BUSY, "a1 mlx5_1": BUSY}))
    assert {ref: reason for ref, (reason, _) in found.items()} == {"train": STRAYS} | (
        {"chat": EXPOSED} if is_exposed else {}
    )


def test_both_sides_are_told_the_pod_the_node_and_the_device() -> None:
    found = told(survey({"a1": [worker()], "a2": [replica()]}))
    assert found["train"][1].startswith(
        "Pod train-0 should keep to rail 0, but mlx5_1 of a1 (rail 1, leaf leaf-a1) carried 40.00 Gb/s"
    )
    assert all(words in found["chat"][1] for words in ("compute/leaf-a1", "mlx5_1 of a1", "team/train-0"))


@pytest.mark.parametrize(
    ("seen", "words"),
    [
        (survey({"a1": [worker()]}), "a script that exports its own NCCL_IB_HCA"),
        (survey({"a1": [worker()._replace(is_told=False)]}), "Leafwise does not set this pod's NCCL_IB_HCA"),
        (survey({"a1": [worker()]}, {"a1 mlx5_1": carrying(5e9, 1e8)}), "storage or another transfer"),
        (
            survey({"a1": [worker()]}, {"a1 eth1": BUSY}, transport="Ethernet", rails=["eth0", "eth1"]),
            "GLOO_SOCKET_IFNAME",
        ),
    ],
)
def test_the_likely_cause(seen: Survey, words: str) -> None:
    assert words in told(seen)["train"][1]


_POLLS = {"#": BUSY, "~": carrying(3e7), ".": carrying(0), "?": {}}


@pytest.mark.parametrize(
    ("polls", "reported"),
    [
        pytest.param("###...", "-!!!--", id="it clears when the bytes stop"),
        pytest.param("#.#.", "----", id="one poll proves nothing"),
        pytest.param("##?#??", "-!!!!-", id="one missed scrape is no acquittal"),
        pytest.param("~~##~~~", "---!!!!", id="it does not flicker at the threshold"),
    ],
)
def test_over_several_polls(polls: str, reported: str) -> None:
    watch = StrayWatch()
    surveys = (
        survey({"a1": [worker()]}, {"a1 mlx5_1": _POLLS[each]}, at=NOW + 30 * number)
        for number, each in enumerate(polls)
    )
    assert "".join("!" if watch.observe(each) else "-" for each in surveys) == reported


@pytest.fixture
def watch() -> StrayWatch:
    """One that reports train-0 on a1."""
    watch = StrayWatch()
    assert [len(watch.observe(survey({"a1": [worker()]}, at=at))) for at in (NOW - 60, NOW - 30)] == [0, 1]
    return watch


def test_a_report_keeps_its_first_figure_while_neighbours_come_and_go(watch: StrayWatch) -> None:
    for at in (NOW, NOW + 30):
        seen = survey(
            {"a1": [worker(), worker("new-0")]}, {"a1 mlx5_1": carrying(9e9)}, at=at, changed_at=NOW
        )
        assert [(each.suspect.ref, each.rate) for each in watch.observe(seen)] == [("train", 5e9)]


def test_the_next_attempt_starts_clean(watch: StrayWatch) -> None:
    assert not watch.observe(survey({"a1": [worker()._replace(uid="another")]}, changed_at=NOW))


def test_nothing_is_carried_over_an_outage(watch: StrayWatch) -> None:
    assert not watch.observe(survey({"a1": [worker()]}, {}, at=NOW + WINDOW))


@pytest.mark.parametrize(("ports", "count"), [(ON_LATENCY_RAIL, 1), ({}, 0)])
def test_a_new_operator_upholds_a_report_while_the_bytes_go_on(ports: dict[str, Values], count: int) -> None:
    assert len(StrayWatch().observe(survey({"a1": [worker()]}, ports, changed_at=NOW), {"train"})) == count
