"""The table of steps that every integration must take, and how a row of it is staged."""

from typing import NamedTuple

from tests.support.jobs import policy
from tests.workload.stage import Stage

RIVAL = "TrainingJob other/rival"
STOP = "the kind's own way of stopping"


class Row(NamedTuple):
    name: str
    state: str | None
    pods: str
    """A letter for each rank, as for `Stage.pods`."""
    then: str
    """The step, as `described` gives it."""
    after: float = 0
    spec: dict = {}  # noqa: RUF012
    """More fields of the Placement."""
    limit: int | None = None
    event: str = ""
    """What else has happened, as the name of a function below."""


def node_taken(stage):
    stage.stranger("a1")


def node_cordoned(stage):
    stage.put_node("a1", unschedulable=True)


def restart_into_errors(stage):
    stage.restart()
    stage.lookups = "fail"


def bad_annotation(stage):
    stage.pods("rp", {"leafwise.dev/gang-size": "many", "leafwise.dev/rails": "?"})


def placement_deleted(stage):
    stage.settle()
    stage.cache.placements.remove(next(iter(stage.cache.placements)))


def placement_deleted_while_down(stage):
    placement_deleted(stage)
    stage.restart()


def outranked(stage):
    stage.put(policy(preemption="LowerPriority"), namespace="")
    stage.rival(priority=100)


PREEMPTED = {"reason": "Preempted", "nodes": []}
LATE = {"reason": "DeadlineExceeded", "aborts": 1}
ROWS = [
    Row("each pod goes to its rank's node", "Releasing", "gg", "ungate a1, ungate a2"),
    Row("a new operator finishes ungating", "Releasing", "rg", "ungate a2"),
    Row("pinned pods are waited for", "Releasing", "pp", "", after=59),
    Row("a taken node stops the ungating", "Releasing", "gg", "Aborting NodeTaken", event="node_taken"),
    Row("a pod is not left pinned in vain", "Releasing", "uu", "Aborting NodeTaken", event="node_cordoned"),
    Row("bound whole", "Releasing", "rr", "Bound"),
    Row("bound whole while no operator ran", "Releasing", "rr", "Bound", after=600),
    Row("and its owner cannot be read", "Releasing", "rr", "Bound", after=600, event="restart_into_errors"),
    Row("the deadline", "Releasing", "pp", "Aborting DeadlineExceeded", after=60),
    Row("half bound at the deadline", "Releasing", "rp", "Aborting DeadlineExceeded", after=60),
    Row("with a pod missing", "Releasing", "r-", "Aborting DeadlineExceeded", after=60),
    Row(
        "no error hides the deadline",
        "Releasing",
        "rp",
        "Aborting DeadlineExceeded",
        60,
        event="restart_into_errors",
    ),
    Row("nor does a tenant", "Releasing", "rp", "Aborting DeadlineExceeded", 60, event="bad_annotation"),
    Row("a deleted Placement keeps its deadline", "Releasing", "pp", "Releasing", event="placement_deleted"),
    Row("a running gang is left alone", "Bound", "rr", "", after=10**6),
    Row("also through errors", "Bound", "rr", "", event="restart_into_errors"),
    Row("and without its Placement", "Bound", "rr", "Bound", event="placement_deleted_while_down"),
    Row("within its runtime limit", "Bound", "rr", "", after=99, limit=100),
    Row("at its runtime limit", "Bound", "rr", "Aborting RuntimeExceeded", after=100, limit=100),
    Row("earlier attempts count", "Bound", "rr", "Aborting RuntimeExceeded", 40, {"runtimeSeconds": 60}, 100),
    Row(
        "an edit does not raise it",
        "Bound",
        "rr",
        "Aborting RuntimeExceeded",
        50,
        {"maxRuntimeSeconds": 50},
        100,
    ),
    Row("preemption", "Bound", "rr", "Aborting Preempted", event="outranked"),
    Row("an abort takes the pods away", "Aborting", "pp", STOP, spec=LATE),
    Row("an eviction too", "Aborting", "rr", STOP, after=10, spec=PREEMPTED, event="outranked"),
]


def staged(kind, row):
    stage = Stage(kind)
    stage.submit(limit=row.limit)
    stage.pods(row.pods)
    stage.placement(row.state, **row.spec)
    stage.now += row.after
    if row.event:
        globals()[row.event](stage)
    return stage
