"""A namespace's default class, for the pods and templates that have no label, on a virtual clock."""

import pytest

from leafwise.api import names
from leafwise.workload.default_class import with_default_class
from tests.integrations.builders import CLASS, GATE, template
from tests.support.jobs import policy
from tests.workload.kinds import GANGS
from tests.workload.stage import NAMESPACE, Stage, described


def set_default(stage, stated):
    labels = {names.DEFAULT_CLASS_LABEL: stated} if stated else {}
    stage.put({"kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}}, namespace="")


def put_unlabelled(stage, rank):
    """The pod of this rank, as it runs if it never passed the webhook."""
    raw = stage._unwatched["Pod", NAMESPACE, stage.kind.pod(rank)[0]]
    labels = {key: value for key, value in raw["metadata"]["labels"].items() if key != CLASS}
    stage.put(raw, labels=labels, annotations={}, uid=raw["metadata"]["uid"])


def without_label_in_templates(stage):
    stage.stated = None
    stage.submit()
    stage.stated, stage.template = "auto", template("train", "auto")


DAEMON = {"ownerReferences": [{"kind": "DaemonSet", "name": "probe", "uid": "1", "controller": True}]}


@pytest.mark.parametrize(
    ("default", "made_from", "metadata", "then"),
    [
        ("auto", template("nb", None, 1), {}, "auto"),
        ("latency", template("nb", None, 1, schedulingGates=[GATE]), {}, "latency"),
        ("auto", template("nb", "bulk", 1), {}, "bulk"),
        ("auto", template("nb", None, 0), {}, None),
        ("auto", template("nb", None, 1), DAEMON, None),
        ("auto", template("classified", None, 1), {}, None),
        ("light", template("nb", None, 1), {}, None),
        (None, template("nb", None, 1), {}, None),
    ],
)
def test_who_inherits_it(default, made_from, metadata, then):
    stage = Stage()
    rule = {"class": "Bulk", "namespace": NAMESPACE, "podSelector": {"matchLabels": {"app": "classified"}}}
    stage.put(policy(classify=[rule]), namespace="")
    set_default(stage, default)
    pod = made_from | {"metadata": made_from["metadata"] | metadata}
    assert with_default_class(stage.cache.rules, NAMESPACE, pod)["metadata"]["labels"].get(CLASS) == then


@pytest.mark.parametrize("kind", ["Job", "PyTorchJob", "JobSet"])
def test_a_gang_starts_whole_though_its_templates_have_no_label(kind):
    stage = Stage(GANGS[kind])
    set_default(stage, "auto")
    without_label_in_templates(stage)
    stage.pods("g-")
    assert described(stage.step()) == ""
    stage.pods("gg")
    saved = stage.step().save
    assert (saved.state, saved.traffic_class, saved.size) == ("Releasing", "Bulk", 2)


@pytest.mark.parametrize("kind", ["Job", "PyTorchJob", "StatefulSet"])
def test_a_replacement_joins_pods_that_are_older_than_the_default(kind):
    stage = Stage(GANGS[kind])
    without_label_in_templates(stage)
    stage.pods("rg")
    put_unlabelled(stage, 0)
    stage.settle()
    set_default(stage, "auto")
    bound = stage.step().save
    assert (bound.state, bound.nodes) == ("Bound", ("a1", ""))
    stage.placement("Bound", nodes=["a1", "a2"])
    assert described(stage.step()) == "ungate a2"


@pytest.mark.parametrize(("default", "then"), [("auto", "Bulk"), ("latency", "Latency")])
def test_pods_that_started_without_the_webhook_have_the_class_while_the_label_is_there(default, then):
    stage = Stage(GANGS["Job"])
    without_label_in_templates(stage)
    stage.pods("rr")
    for rank in (0, 1):
        put_unlabelled(stage, rank)

    def classes():
        stage.settle()
        return {stage.cache.allocation_of(pod).traffic_class for pod in stage.cache.pods}

    assert classes() == {"Light"}
    set_default(stage, default)
    assert classes() == {then}
    assert described(stage.step()) == ""
    set_default(stage, None)
    assert classes() == {"Light"}
