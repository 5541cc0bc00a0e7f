"""`explain` on a workload that waits for something other than nodes."""

from tests.integrations.builders import deployment, template
from tests.support.jobs import edit, live_pods, running, wire
from tests.views.commands import Commands


def test_no_change_of_policy_is_advised_for_a_bad_annotation(cluster, operator):
    wire(cluster, 2, 2)
    cluster.create(deployment("web", 1, template("web", "latency", notes={"reserved-replicas": "2"})))
    running(cluster, "web", 1)
    notes = {"leafwise.dev/reserved-replicas": "8x"}
    edit(cluster, "Deployment", "web", template={"metadata": {"annotations": notes}})
    cluster.wait_for(lambda: len(live_pods(cluster, "web")) == 2)
    found = Commands(cluster.plane.kubeconfig, "-n", cluster.namespace).json("explain", "deployment/web")
    assert (found["wait"]["reason"], found["advice"]) == ("InvalidAnnotation", [])
