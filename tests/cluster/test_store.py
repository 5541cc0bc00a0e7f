"""Reports arrive from watches, lists and our own writes, in any order."""

import pytest

from leafwise.records.objects import Record
from leafwise.records.resources import PODS
from leafwise.records.store import Index, Store


def record(uid, version, name="p"):
    return Record(namespace="n", name=name, uid=uid, version=version)


BEGIN = ("begin", None, None)
HISTORIES = {
    "an old report does not undo a newer one": ([("put", "a", 5), ("put", "a", 4)], ("a", 5)),
    "nor bring back what was deleted": ([("put", "a", 5), ("remove", "a", 7), ("put", "a", 6)], None),
    "a late deletion spares the namesake": ([("put", "a", 1), ("put", "b", 3), ("remove", "a", 2)], ("b", 3)),
    "a late answer to a write adds nothing": ([("refresh", "a", 5)], None),
    "a list removes what a watch missed": ([("put", "a", 5), ("list", None, 9)], None),
    "but not what is newer than the list": ([("put", "a", 10), ("list", None, 9)], ("a", 10)),
    "after etcd is restored, a list removes a ghost": ([("put", "a", 10), BEGIN, ("list", None, 9)], None),
    "takes a version back": ([("put", "a", 10), BEGIN, ("list", "a", 4)], ("a", 4)),
    "and brings back what was deleted": (
        [("put", "a", 4), ("remove", "a", 8), BEGIN, ("list", "a", 4)],
        ("a", 4),
    ),
    "but spares what was written meanwhile": ([BEGIN, ("put", "a", 10), ("list", None, 9)], ("a", 10)),
    "or deleted meanwhile": ([("put", "a", 4), BEGIN, ("remove", "a", 8), ("list", "a", 4)], None),
}


@pytest.mark.parametrize(("history", "expected"), HISTORIES.values(), ids=HISTORIES)
def test_the_newest_report_wins(history, expected):
    store = Store(PODS, read=None)
    index = Index(store, lambda each: each.namespace)
    for step, uid, version in history:
        if step == "begin":
            store.begin_list()
        elif step == "list":
            store.replace([record(uid, version)] if uid else [], version)
        else:
            getattr(store, step)(record(uid, version))
    assert list(store) == list(index["n"]) == ([record(*expected)] if expected else [])
