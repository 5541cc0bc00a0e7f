"""Saves what is needed to debug a failed run, since the control plane's own folder goes with it."""

import json
from collections.abc import Iterable
from pathlib import Path

import urllib3

from leafwise.sandbox import ApiError
from tests.chaos.replica import Replica
from tests.support.auditor import Auditor
from tests.support.cluster import Cluster

_KINDS = (
    "TrainingJob",
    "InferenceJob",
    "Placement",
    "Job",
    "StatefulSet",
    "Deployment",
    "Pod",
    "Node",
    "Event",
)


def save(folder: Path, cluster: Cluster, auditor: Auditor, replicas: Iterable[Replica]) -> str:
    """Returns a few lines that give the last faults, and say what is where."""
    for replica in replicas:
        (folder / f"operator-{replica.name}.log").write_text(replica.process.log())
    history = list(auditor.history)
    (folder / "history.log").write_text("".join(f"{entry}\n" for entry in history))
    breaches = {breach.what: breach.objects for breach in auditor.breaches}
    (folder / "breaches.json").write_text(json.dumps(breaches, indent=1))
    try:
        objects = json.dumps({kind: cluster.list(kind) for kind in _KINDS}, indent=1)
    except (ApiError, urllib3.exceptions.HTTPError) as error:
        objects = json.dumps({"error": str(error)})
    (folder / "cluster.json").write_text(objects)
    notes = [entry for entry in history if not entry.uid]
    return "\n".join(
        [
            "The last faults, in UTC:",
            *(f"  {entry}" for entry in notes[-5:]),
            f"Saved in {folder}:",
            "  operator-*.log  each replica's log",
            "  history.log     every fault and every audited event, in order",
            "  breaches.json   the objects in each breach, as they were then",
            "  cluster.json    the objects at the end",
        ]
    )
