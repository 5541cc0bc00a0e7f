import pytest

from leafwise.workload.spelling import ignored_keys, misspelt
from tests.integrations.builders import deployment, event, job, template
from tests.support.jobs import event_reasons, running, wire

CASES = {
    "a typing error": ({}, {"leafwise.dev/segmnet-size": "2"}, "the annotation leafwise.dev/segment-size?"),
    "an annotation as a label": ({"leafwise.dev/rails": "0"}, {}, "the annotation leafwise.dev/rails?"),
    "a label as an annotation": ({}, {"leafwise.dev/gang": "g"}, "the label leafwise.dev/gang?"),
    "like no other": ({}, {"leafwise.dev/zzz": ""}, "The annotation leafwise.dev/zzz means nothing"),
}


@pytest.mark.parametrize(("labels", "annotations", "words"), CASES.values(), ids=CASES)
def test_a_key_that_leafwise_does_not_read_is_named(labels, annotations, words):
    assert words in misspelt([(labels, annotations)])


def test_right_keys_and_other_peoples_are_not():
    annotations = {"leafwise.dev/colocate": "x", "placed.leafwise.dev/node": "a1", "example.com/rails": "0"}
    assert misspelt([({"leafwise.dev/class": "auto", "app": "x"}, annotations)]) == ""


def test_a_misspelt_annotation_gets_one_warning_and_stops_nothing(cluster, operator):
    wire(cluster, 2, 1)
    cluster.create(job("train", 2, template("train", notes={"required-topolgy": "Leaf"})))
    running(cluster, "train", 2)
    cluster.create(deployment("chat", 1, template("chat", "latency", 1, notes={"network-role": "Compute"})))
    (replica,) = running(cluster, "chat", 1)
    assert "leafwise.dev/required-topology?" in event(cluster, "train", "UnknownKey")
    assert "leafwise.dev/network-roles?" in event(cluster, replica["metadata"]["name"], "UnknownKey")
    assert event_reasons(cluster, "train").count("UnknownKey") == 1


@pytest.mark.parametrize(
    ("kind", "stated", "key", "words"),
    [
        ("Job", "bulk", "max-runtime-seconds", ""),
        ("Deployment", "latency", "max-runtime-seconds", "start one by one"),
        ("TrainingJob", "", "max-runtime-seconds", "fields in its spec"),
        ("InferenceJob", "", "gang-size", "use a LeaderWorkerSet"),
        ("InferenceJob", "", "reserved-replicas", "fields in its spec"),
        ("Deployment", "latency", "reserve-ahead", ""),
        ("Deployment", "auto", "reserved-replicas", "only latency pods"),
        ("StatefulSet", "latency", "reserve-ahead", "keeps a history"),
        ("Job", "latency", "reserved-replicas", "as a gang"),
        ("LeaderWorkerSet", "latency", "reserve-ahead", ""),
        ("LeaderWorkerSet", "bulk", "reserved-replicas", "only latency groups"),
    ],
)
def test_an_annotation_that_does_nothing_on_its_kind_is_named(kind, stated, key, words):
    members = [({"leafwise.dev/class": stated}, {f"leafwise.dev/{key}": "5", "leafwise.dev/colocate": "x"})]
    own_kind, is_gang = (
        kind in ("TrainingJob", "InferenceJob"),
        kind in ("Job", "TrainingJob", "LeaderWorkerSet"),
    )
    text = ignored_keys(members, kind, own_kind=own_kind, is_gang=is_gang)
    assert words in text and (key in text) == bool(words) and "colocate" not in text


def test_an_inference_job_with_a_gang_label_is_told_what_to_use():
    members = [({"leafwise.dev/gang": "tp2"}, {})]
    assert "use a LeaderWorkerSet" in ignored_keys(members, "InferenceJob", own_kind=True, is_gang=False)
