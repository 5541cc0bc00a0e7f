"""How a TrainingJob's workers end beside their sidecars, and what is cleaned up, on a virtual clock."""

import pytest

from leafwise.api import names
from leafwise.api.fields import MAX_INT32
from leafwise.api.training import TrainingJobSpec
from leafwise.integrations import training_manifests
from leafwise.integrations.training_workers import worker_containers
from leafwise.records.objects import timestamp
from leafwise.views.explain_text import _failure_lines
from leafwise.views.text import printable
from leafwise.workload.actions import Patch
from tests.workload.kinds import GANGS, NAME
from tests.workload.stage import NAMESPACE, START, Stage, described

GPU = {"limits": {"nvidia.com/gpu": 8}}
MAIN, PROXY = {"name": "main", "resources": GPU}, {"name": "proxy"}
EVICTED = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}


class Run:
    """A bound job of two workers. Its template has main and proxy, and a webhook has injected mesh."""

    def __init__(self, is_old=False, **spec):
        self.stage = stage = Stage(GANGS["TrainingJob"])
        stage.submit()
        stage.template["spec"]["containers"] = [MAIN, PROXY]
        self.edit("TrainingJob", NAME, spec={"template": stage.template, **spec})
        stage.pods("rr")
        stamp = {} if is_old else {names.SIDECARS_STAMP: "true"}
        self.edit("Job", "train-1", metadata={"annotations": stamp}, spec={"backoffLimit": 0})
        stage.placement("Bound")

    def edit(self, kind, name, **parts):
        stored = reversed(self.stage._unwatched.values())
        raw = next(each for each in stored if (each["kind"], each["metadata"]["name"]) == (kind, name))
        raw = raw | {part: raw.get(part, {}) | changes for part, changes in parts.items()}
        self.stage.put(raw, uid=raw["metadata"]["uid"])

    def exit(self, rank, at=0, log="", status=(), metadata=(), **codes):
        containers = [MAIN, PROXY, {"name": "mesh"}]
        end = {"finishedAt": timestamp(START + at), "message": log}
        states = [{"name": name, "state": {"terminated": end | {"exitCode": c}}} for name, c in codes.items()]
        phase = "Running" if len(codes) < 3 else "Failed" if any(codes.values()) else "Succeeded"
        status = {"phase": phase, "containerStatuses": states, **dict(status)}
        self.edit(
            "Pod", self.pod(rank), spec={"containers": containers}, status=status, metadata=dict(metadata)
        )

    def pod(self, rank):
        return self.stage.kind.pod(rank)[0]

    def end(self, phase):
        self.stage.cache.placements.remove(next(iter(self.stage.cache.placements)))
        self.edit(
            "TrainingJob", NAME, status={"phase": phase, "attempt": 1, "completionTime": timestamp(START)}
        )
        self.stage.restart()

    def patches(self):
        actions = self.stage.step().actions
        assert all(isinstance(each, Patch) for each in actions)
        return [(each.resource.kind, each.body["spec"]) for each in actions]


@pytest.mark.parametrize(
    ("containers", "notes", "stated", "workers"),
    [
        ([PROXY, MAIN], {}, None, {"main"}),
        (
            [MAIN, PROXY, {"name": "second", "resources": {"requests": GPU["limits"]}}],
            {},
            None,
            {"main", "second"},
        ),
        ([PROXY, {"name": "dra", "resources": {"claims": [{"name": "gpus"}]}}], {}, None, {"dra"}),
        ([{"name": "meter", "resources": {"limits": {"nvidia.com/gpu": 0}}}, MAIN], {}, None, {"main"}),
        ([{"name": "cpu"}, PROXY], {}, None, {"cpu"}),
        ([PROXY, {"name": "cpu"}], {"kubectl.kubernetes.io/default-container": "cpu"}, None, {"cpu"}),
        ([MAIN, PROXY], {}, ["main", "proxy"], {"main", "proxy"}),
        ([MAIN, PROXY], {}, ["typo"], {"main"}),
        ([{"name": "odd", "resources": 7}], {}, None, {"odd"}),
        ([7], {}, None, set()),
    ],
)
def test_which_containers_are_the_worker(containers, notes, stated, workers):
    template = {"metadata": {"annotations": notes}, "spec": {"containers": containers}}
    spec = TrainingJobSpec(workers=1, template=template, worker_containers=stated)
    assert worker_containers(spec, ["nvidia.com/gpu"]) == workers


DONE, ALL_DONE = {"main": 0}, {"main": 0, "proxy": 0, "mesh": 0}
ENDS = {
    "a worker fails": ({}, [{"main": 1}], "Aborting WorkerFailed"),
    "with a fatal code": ({}, [{"main": 42}], "Aborting NoRetryExitCode"),
    "a sidecar ends": ({}, [{"proxy": 0}, {"proxy": 1, "mesh": 42}], ""),
    "a sidecar's code is never fatal": ({}, [{"main": 1, "proxy": 42, "mesh": 0}], "Aborting WorkerFailed"),
    "one worker is done": ({}, [DONE], ""),
    "all are": ({}, [DONE, DONE], "Ended Completed"),
    "one with its sidecars": ({}, [ALL_DONE, DONE], "Ended Completed"),
    "one after its sidecar crashed": ({}, [ALL_DONE | {"proxy": 1}, DONE], "Ended Completed"),
    "with no sidecar left the Job says so": ({}, [ALL_DONE, ALL_DONE], ""),
    "the phase may bring an eviction": (
        {},
        [dict.fromkeys(ALL_DONE, 137) | {"status": {"phase": "Running"}}],
        "",
    ),
    "an evicted worker is not done": (
        {},
        [DONE, DONE | {"status": {"conditions": [EVICTED]}}],
        "Aborting Disrupted",
    ),
    "nor is a deleted one": (
        {},
        [DONE, DONE | {"metadata": {"deletionTimestamp": timestamp(START + 30)}}],
        "Aborting WorkerDeleted",
    ),
    "a listed container is waited for": ({"workerContainers": ["main", "proxy"]}, [DONE, DONE], ""),
    "and can fail the worker": (
        {"workerContainers": ["main", "proxy"]},
        [{"proxy": 1}],
        "Aborting WorkerFailed",
    ),
    "an upgrade cuts no container short": ({"is_old": True}, [DONE, DONE], ""),
    "except an injected one": ({"is_old": True}, [DONE | {"proxy": 0}] * 2, "Ended Completed"),
    "and notices a failure": ({"is_old": True}, [{"main": 1}], "Aborting WorkerFailed"),
}


@pytest.mark.parametrize(("spec", "exits", "then"), ENDS.values(), ids=ENDS)
def test_what_an_exit_means(spec, exits, then):
    run = Run(noRetryExitCodes=[42], **spec)
    for rank, each in enumerate(exits):
        run.exit(rank, **each)
    assert described(run.stage.step()) == then


def test_a_finished_pod_that_is_gone_counts_once():
    run = Run()
    run.exit(0, **DONE)
    run.edit("Job", "train-1", status={"succeeded": 1, "completedIndexes": "0"})
    assert described(run.stage.step()) == ""
    run.stage.cache.pods.remove(run.stage.cache.pods.get((NAMESPACE, run.pod(0))))
    run.exit(1, **DONE)
    assert described(run.stage.step()) == "Ended Completed"


def test_a_native_sidecar_is_not_blamed():
    run = Run(noRetryExitCodes=[143])
    run.edit("Pod", run.pod(0), spec={"initContainers": [{"name": "logs", "restartPolicy": "Always"}]})
    stopped = [{"name": "logs", "state": {"terminated": {"exitCode": 143}}}]
    run.exit(0, status={"initContainerStatuses": stopped}, **ALL_DONE | {"main": 3})
    saved = run.stage.step().save
    assert (saved.reason, saved.last_failure.container) == ("WorkerFailed", "main")


def test_the_first_failure_is_stored_with_the_abort_and_outlasts_a_later_stop():
    run = Run()
    run.exit(0, at=2, log="Connection closed by peer", main=1)
    run.exit(1, at=1, log="x" * 10_000 + "\nout of memory\n", main=9)
    saved = run.stage.step().save
    failure = saved.last_failure
    assert (failure.attempt, failure.rank, failure.node, failure.exit_code) == (1, 1, "a2", 9)
    assert (len(failure.message), failure.message[-14:]) == (4096, "\nout of memory")
    assert run.pod(1) in saved.message

    run = Run(suspend=True)
    run.stage.placement("Bound", lastFailure=failure.to_json())
    assert run.stage.step().save.last_failure == failure


def test_a_log_is_shown_as_text():
    failure = {"attempt": 2, "rank": 0, "node": "a1", "exitCode": 137, "reason": "OOMKilled"}
    assert printable(_failure_lines(failure | {"message": "\x1b[2Jstep\t7\rIsolated is True"})).split(
        "\n"
    ) == [
        "",
        "Last failure: in attempt 2, rank 0 on a1 exited with code 137 (OOMKilled).",
        "  | ?[2Jstep        7",
        "  | Isolated is True",
    ]


def test_the_users_termination_message_policy_wins():
    job = Run().stage.cache.training_jobs.get((NAMESPACE, NAME))
    template = {"spec": {"containers": [MAIN, PROXY | {"terminationMessagePolicy": "File"}]}}
    made = training_manifests.indexed_job(job, TrainingJobSpec.model_validate(job.spec), template, 1, ())
    containers = made["spec"]["template"]["spec"]["containers"]
    assert [each["terminationMessagePolicy"] for each in containers] == ["FallbackToLogsOnError", "File"]


def test_an_unknown_worker_container_is_named():
    stage = Run(workerContainers=["typo"]).stage
    stage.pods("--")
    stage.placement("Waiting", nodes=[])
    stage.settle()
    problem = stage.scheduler.observer.tracked[stage.kind.ref].assessment.demand.held_back
    assert problem.message == "spec.workerContainers names typo, but the template has only main, proxy."


@pytest.mark.parametrize(
    ("phase", "ending"),
    [("Succeeded", {"completions": 0, "parallelism": 0}), ("Failed", {"backoffLimit": 0})],
)
def test_sidecars_are_stopped_and_their_pods_kept_whenever_the_operator_restarts(phase, ending):
    run = Run()
    for rank in (0, 1):
        run.exit(rank, **DONE)
    run.end(phase)
    assert run.patches() == [("Job", {"backoffLimit": MAX_INT32})]
    run.edit("Job", "train-1", spec={"backoffLimit": MAX_INT32})
    assert run.patches() == [("Pod", {"activeDeadlineSeconds": 1})] * 2
    for rank in (0, 1):
        run.edit("Pod", run.pod(rank), spec={"activeDeadlineSeconds": 1})
    assert run.patches() == []
    run.stage.now += 60
    assert described(run.stage.step()) == "delete Pod"
    for rank in (0, 1):
        run.exit(rank, main=0, proxy=143, mesh=143)
    assert run.patches() == [("Job", ending)]
    run.edit("Job", "train-1", spec=ending)
    assert run.patches() == []


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_job_is_deleted_when_its_ttl_is_over(phase):
    run = Run(ttlSecondsAfterFinished=100)
    run.stage.now += 99
    assert described(run.stage.step()) == ""
    run.end(phase)
    assert described(run.stage.step()) == ""
    assert run.stage.scheduler.observer.tracked[run.stage.kind.ref].assessment.demand.wake_at == START + 100
    run.stage.now += 1
    assert described(run.stage.step()) == "delete TrainingJob"
