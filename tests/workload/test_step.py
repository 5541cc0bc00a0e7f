"""Single steps, run from tables against every integration on a virtual clock."""

import pytest

from leafwise.api.ref import WorkloadRef
from leafwise.integrations.registry import INTEGRATIONS
from tests.workload import steps
from tests.workload.kinds import GANGS, SERVICES
from tests.workload.stage import START, Stage, described
from tests.workload.steps import RIVAL, ROWS, STOP, staged


def fits(kind, row):
    """A gang of one pod cannot be half anything."""
    return kind.size > 1 or len(set(row.pods)) == 1


every_service = pytest.mark.parametrize("kind", SERVICES.values(), ids=SERVICES)


def test_every_integration_is_in_the_table():
    tested = {WorkloadRef.of(kind.ref).kind for kind in (*GANGS.values(), *SERVICES.values())}
    assert {each.kind for each in INTEGRATIONS} <= tested


@pytest.mark.parametrize(
    ("kind", "row"),
    [
        pytest.param(kind, row, id=f"{name}: {row.name}")
        for name, kind in GANGS.items()
        for row in ROWS
        if fits(kind, row)
    ],
)
def test_step(kind, row):
    expected = kind.stops_by if row.then == STOP else row.then
    assert described(staged(kind, row).step()) == (expected if kind.size > 1 else expected.partition(",")[0])


@every_service
@pytest.mark.parametrize(
    ("pods", "event", "then"),
    [
        ("gg", "", "ungate a1, ungate a2"),
        ("rg", "", "ungate a2"),
        ("gg", "node_taken", "ungate a2"),
        ("gg", "restart_into_errors", "ungate a1, ungate a2"),
        ("u-", "node_cordoned", "delete Pod"),
    ],
)
def test_replica_step(kind, pods, event, then):
    stage = Stage(kind, stated="latency")
    stage.submit()
    stage.deployment()
    stage.pods(pods)
    if event:
        getattr(steps, event)(stage)
    assert described(stage.step()) == then


@pytest.mark.parametrize("trouble", ["fail", "exceeded quota: gpus"])
def test_a_service_keeps_its_reservation_without_a_dry_run(trouble):
    stage = Stage(SERVICES["InferenceJob"], stated="latency")
    stage.submit()
    stage.deployment()
    stage.pods("r-")
    stage.lookups, stage.dry_run_refusal = trouble, trouble
    stage.rival()
    for stage.now in (START, START + 600):
        assert described(stage.step(RIVAL)) == ""
        assert stage.scheduler.result.pending[RIVAL].reason == "RoomReserved"
