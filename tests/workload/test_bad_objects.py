"""Whatever the API server lets one tenant store, another's job is still placed, and nothing raises."""

import logging
from copy import deepcopy

import orjson
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from leafwise.cluster.decode import decode
from leafwise.controllers import scheduler
from leafwise.controllers.status.isolation import Isolation
from leafwise.integrations.base import OwnKind
from leafwise.integrations.job import Job
from leafwise.records.bounds import LAST_MOMENT, MAX_QUANTITY, is_too_deep
from leafwise.records.objects import seconds, timestamp
from leafwise.records.requirements import amount, volume_claims
from leafwise.workload.conditions import Findings
from leafwise.workload.expected import BAD_INPUT
from leafwise.workload.lookups import DryRun, ExpectedPod, pods_refused
from leafwise.workload.pod_conditions import report_on_pods
from leafwise.workload.spelling import ANNOTATIONS
from tests.workload.kinds import GANGS, SERVICES
from tests.workload.stage import NAMESPACE, Stage, described

RIVAL = "TrainingJob other/rival"
NODES = ("a1", "a2", "b1")


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


QUANTITIES = st.sampled_from(["0", "1", "8", "1e400", "1e900000", "1e-900000", "9" * 400, "8Ei", "1n"])
NUMBERS = st.sampled_from([0, 1, 2, 5000, 5001, 2**31 - 1, 999_999_999_999, 2**63 - 1])
TEXTS = st.sampled_from(["", " ", "true", "Leaf", "0,1", "1ns", "1Pi", "²", "٣", "a/b/c", "-1"]) | QUANTITIES
ANYTHING = st.recursive(
    st.none() | st.booleans() | NUMBERS | st.sampled_from([-1, 1.5, 1e300]) | TEXTS | st.just(nested(126)),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "key", "limits", "x"]), inner)
    ),
    max_leaves=4,
)
RESOURCES = st.dictionaries(st.sampled_from(["memory", "cpu", "nvidia.com/gpu"]), QUANTITIES)
OPEN_FIELDS = [
    "affinity",
    "initContainers",
    "nodeSelector",
    "overhead",
    "priority",
    "priorityClassName",
    "resourceClaims",
    "resources",
    "schedulingGates",
    "terminationGracePeriodSeconds",
    "tolerations",
    "topologySpreadConstraints",
    "unknown",
    "volumes",
]
OWNER_FIELDS = ("activeDeadlineSeconds", "replicas", "parallelism", "completions")
OPEN_OWNER_FIELDS = (*OWNER_FIELDS, "replicatedJobs", "startupPolicy", "runPolicy", "leaderWorkerTemplate")
OPEN_OWNER_FIELDS += ("workerGroupSpecs", "headGroupSpec", "elasticPolicy", "minMember", "minTaskMember")


class Admitting(Stage):
    """The API server refuses a pod that is not well formed."""

    def _look_up(self, query):
        try:
            answer = super()._look_up(query)
            if isinstance(answer, ExpectedPod):
                volume_claims(answer.spec)
                int(answer.spec.get("priority") or 0)
            return answer
        except BAD_INPUT:
            assert isinstance(query, DryRun)
            return pods_refused("it is invalid")


@settings(derandomize=True, deadline=None, max_examples=400, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_no_object_stops_another(data, caplog):
    """Pods and built-in kinds are well formed, with any numbers. Where a schema is open, anything goes."""
    serves = data.draw(st.booleans())
    kind = data.draw(st.sampled_from(list((SERVICES if serves else GANGS).values())))
    limits, numbers = data.draw(RESOURCES), data.draw(st.dictionaries(st.sampled_from(OWNER_FIELDS), NUMBERS))
    junk = data.draw(st.dictionaries(st.sampled_from(OPEN_FIELDS), ANYTHING, max_size=2))
    owner_junk = data.draw(st.dictionaries(st.sampled_from(OPEN_OWNER_FIELDS), ANYTHING, max_size=1))
    notes = data.draw(st.dictionaries(st.sampled_from(ANNOTATIONS), TEXTS, max_size=3))

    def owners(size, pods):
        spoilt = deepcopy(pods)
        spoilt["spec"] |= junk
        made = kind.owners(size, pods)
        if not made or made[-1]["kind"] in ("Job", "StatefulSet"):
            return [each | {"spec": each["spec"] | numbers} for each in made]
        made = kind.owners(size, spoilt)
        made[-1]["spec"] |= {} if made[-1]["apiVersion"].startswith("leafwise") else owner_junk
        return made

    stage = Admitting(kind._replace(owners=owners), NODES, "latency" if serves else "auto")
    container = {"name": "main", "image": "x", "resources": {"limits": limits}}
    stage.submit(containers=[container], terminationGracePeriodSeconds=data.draw(NUMBERS))
    stage.lookups = data.draw(st.sampled_from(["answer", "fail"]))
    stage.pods(data.draw(st.text("gpurt-", min_size=2, max_size=2)), notes)
    stage.settle()
    state = data.draw(st.sampled_from([None, "Waiting", "Releasing", "Bound", "Aborting"]))
    if state and not serves and kind.ref in stage.scheduler.observer.tracked:
        stage.placement(state)
    stage.rival()
    for _ in range(2):
        stage.settle()
        for ref, tracked in list(stage.scheduler.observer.tracked.items()):
            result, assessment = stage.step(ref), tracked.assessment
            pending = assessment.demand.pending(stage.scheduler.result.pending.get(ref), is_nominated=False)
            findings = Findings(
                isolated=Isolation(stage.cache.state).condition(ref, [], None), pending=pending
            )
            orjson.dumps(result.save and result.save.to_json())
            if isinstance(tracked.integration, OwnKind):
                tracked.integration.status(assessment, findings, stage.now)
            else:
                report_on_pods(assessment.seen, findings, stage.now)
        stage.now += 61
    assert RIVAL in stage.scheduler.result.starts or RIVAL in stage.scheduler.result.pending
    assert [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR] == []


@pytest.mark.parametrize("doing", ["read", "planned"])
def test_a_failure_of_ours_is_that_workloads_own_condition(doing, monkeypatch, caplog):
    kind = GANGS["Job"]
    stage = Stage(kind, NODES)
    stage.submit()
    stage.pods("gg")
    stage.rival()

    def failing(real):
        return lambda snapshot, inputs, *rest: (
            1 / 0 if any(gang.ref == kind.ref for gang in inputs.gangs) else real(snapshot, inputs, *rest)
        )

    with monkeypatch.context() as patched:
        if doing == "read":
            patched.setattr(Job, "read", lambda *_: 1 / 0)
        else:
            patched.setattr(scheduler, "plan", failing(scheduler.plan))
            patched.setattr(scheduler, "run_cycle", failing(scheduler.run_cycle))
        assert (described(stage.step(RIVAL)), described(stage.step())) == ("Reserved", "")
    pending = stage.scheduler.observer.tracked[kind.ref].assessment.demand.held_back
    assert pending.reason == "Unreadable" and f"could not be {doing}" in pending.message
    assert f"Job {NAMESPACE}/train could not be {doing}" in caplog.text
    stage.now += 30
    assert described(stage.step()) == "Releasing"


def test_one_object_that_is_too_deep_does_not_spoil_its_list():
    deep = b"[" * 10_000 + b'"]}"' + b"]" * 10_000
    listing = decode(b'{"items": [{"name": "[{\\"", "spec": {"x": ' + deep + b', "y": 1}}, {"name": "b"}]}')
    first, second = listing["items"]
    assert (first["name"], first["spec"]["y"], second) == ('[{"', 1, {"name": "b"})
    assert is_too_deep(first["spec"])


@pytest.mark.parametrize(
    ("resource", "text", "expected"),
    [
        ("memory", "1e900000", MAX_QUANTITY),
        ("cpu", "1e400", MAX_QUANTITY),
        ("cpu", "1e-900000", 1),
        ("cpu", "-1", 0),
    ],
)
def test_quantities_are_bounded(resource, text, expected):
    assert amount(resource, text) == expected


def test_times_are_bounded():
    assert seconds("33715-09-27T01:46:39Z") == seconds(timestamp(float("inf"))) == LAST_MOMENT
