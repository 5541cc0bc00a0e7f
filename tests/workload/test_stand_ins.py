"""The pod that replaces a replica in a move."""

from leafwise.api.ref import WorkloadRef
from leafwise.placement.inputs import Gain
from leafwise.records.moves import Replacement
from leafwise.records.objects import Object
from leafwise.workload import stand_ins
from tests.integrations.builders import pod, template
from tests.workload.stage import NAMESPACE, Stage


def test_its_name_repeats_unless_the_replica_set_has_kept_an_earlier_one():
    stage, pods = Stage(), template("web", "latency")
    stage.put(pod("web-old", pods, {}))
    old = stage.cache.pods.get((NAMESPACE, "web-old"))
    raw = {"kind": "ReplicaSet", "metadata": {"name": "web-1"}, "spec": {"template": pods}}
    replica_set, record = Object.read(stage.put(raw)), Replacement(old.uid, Gain.EMPTIES_LEAF, "")

    def name(*earlier):
        made = stand_ins.create(
            WorkloadRef("Deployment", NAMESPACE, "web"), replica_set, old, record, earlier
        )
        return made.body["metadata"]["name"]

    assert name() == name() != name(name())
