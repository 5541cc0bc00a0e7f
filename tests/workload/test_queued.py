"""Waiting jobs with equal specs share most of the work and the memory, and each still gets its own result."""

from dataclasses import replace

import pytest

from leafwise.api.ref import WorkloadRef
from leafwise.records.objects import timestamp
from leafwise.workload.queued import Twins
from tests.integrations.builders import template
from tests.support.jobs import custom
from tests.workload.stage import NAMESPACE, START, Stage

SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
SPREAD |= {"labelSelector": {}, "matchLabelKeys": ["leafwise.dev/training-job"]}
RESUMED = {"type": "Suspended", "status": "False", "lastTransitionTime": timestamp(START + 40)}
VOLUME = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}


def job(name, status=None, workers=3, **pod_spec):
    spec = {"workers": workers, "maxRuntimeSeconds": 600, "template": template("sweep", None, **pod_spec)}
    return custom("TrainingJob", name, spec) | {"status": status or {}}


def ref(name, namespace=NAMESPACE):
    return WorkloadRef("TrainingJob", namespace, name)


@pytest.fixture
def copied(monkeypatch):
    """The jobs whose assessment was copied from another's."""
    names, assess = set(), Twins.assess
    monkeypatch.setattr(Twins, "assess", lambda *args: names.add(args[1].ref.name) or assess(*args))
    return names


def outcome(stage, its):
    assessment = stage.scheduler.observer.tracked[its].assessment
    demand = replace(assessment.demand, ranks=list(assessment.demand.ranks))
    return replace(assessment, demand=demand)


@pytest.mark.parametrize(
    ("first", "second", "is_copied"),
    [
        pytest.param({}, {}, True, id="alike"),
        pytest.param({}, {"status": {"conditions": [RESUMED]}}, True, id="resumed"),
        pytest.param({"volumes": [VOLUME]}, {"volumes": [VOLUME]}, True, id="one volume"),
        pytest.param({}, {"workers": 4}, False, id="another size"),
        pytest.param({}, {"status": {"runtimeSeconds": 500}}, False, id="less runtime left"),
        pytest.param({}, {"status": {"phase": "Failed"}}, False, id="ended"),
        pytest.param(*[{"topologySpreadConstraints": [SPREAD]}] * 2, False, id="selects by its name"),
    ],
)
def test_a_job_is_assessed_as_it_would_be_alone(first, second, is_copied, copied):
    stage = Stage()
    stage.put(job("one", **first))
    stage.put(job("two", **second), creationTimestamp=timestamp(START + 5))
    stage.settle()
    copied.clear()
    stage.settle()
    assert copied == ({"two"} if is_copied else set())
    together = outcome(stage, ref("two"))
    stage.scheduler.observer.tracked[ref("two")].assessment.demand.gang = None
    stage.scheduler.observer.observe(ref("two"))
    assert together == outcome(stage, ref("two"))


def test_nothing_is_copied_between_namespaces_or_for_a_job_that_avoids_nodes(copied):
    stage = Stage()
    stage.put(job("one", workers=1))
    stage.put(job("avoids", workers=1))
    stage.put(job("foreign", workers=1), "other")
    stage.cache.avoid(ref("avoids"), frozenset(["a1"]))
    stage.settle()
    assert not copied and ref("avoids") in stage.cache.avoided


def test_a_copy_keeps_the_dry_run_after_its_original_is_gone(copied):
    stage = Stage()
    stage.put(job("one"))
    stage.put(job("two"))
    stage.settle()
    stage.settle()
    assert "two" in copied
    stage.cache.training_jobs.remove(stage.cache.training_jobs.get((NAMESPACE, "one")))
    stage.scheduler.observe()
    stage.scheduler.observer.observe(ref("two"))
    assert not stage.scheduler.observer.tracked[ref("two")].assessment.demand.unconfirmed


def test_a_dry_run_that_is_answered_during_a_pass_serves_that_pass(monkeypatch):
    stage = Stage()
    observer, observe = stage.scheduler.observer, stage.scheduler.observer.observe
    stage.scheduler.resolver._post = lambda call: None  # The loop reads its inbox only between passes.

    def answering(its, *rest):
        observe(its, *rest)
        if its.name == "b" and stage._pool.tasks:
            stage._pool.tasks.pop()()

    for name in "abcd":
        stage.put(job(name))
    monkeypatch.setattr(observer, "observe", answering)
    assert len(stage.scheduler.observe()) == 4
    assert all(each.assessment.demand.gang.ready for each in observer.tracked.values())


def test_equal_templates_are_kept_once_and_each_job_gets_its_own_name():
    stage = Stage()
    stage.put(job("one"))
    stage.put(job("two", workers=4))
    stage.settle()
    one, two = stage.cache.training_jobs
    assert one.spec["template"] is two.spec["template"]
    assert one.spec["template"] == job("one")["spec"]["template"], "nothing has written into it"
    for its, tracked in stage.scheduler.observer.tracked.items():
        assert tracked.assessment.demand.ranks[0].pod_set.template["spec"]["subdomain"] == its.name
