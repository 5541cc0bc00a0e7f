"""Spread constraints and inter-pod affinity on the operator's pure path, from the cache to the patch."""

import pytest

from leafwise.records.pinning import ungate_patch
from tests.integrations.builders import pod, replicated_job, template, workload
from tests.integrations.simulated import JOBSET
from tests.support.constraints import HOST, REQUIRED, ZONE, affinity, spread, term
from tests.support.jobs import RANK
from tests.support.workloads import plain_pod
from tests.workload.kinds import GANGS, NAME
from tests.workload.stage import Stage, described

NODES = ("a1", "a2", "b1", "b2")


def zoned(kind=None):
    stage = Stage(kind, NODES)
    for name in NODES:
        metadata = {"name": name, "labels": {HOST: name, ZONE: name[0]}}
        status = {"allocatable": {"nvidia.com/gpu": 8, "pods": 110}}
        stage.put({"kind": "Node", "metadata": metadata, "status": status}, namespace="")
    return stage


def ungating(stage, name, **spec):
    """Creates a replica, and returns the action that ungates it."""
    stage.put(pod(name, template("chat", "latency", 1, **spec)))
    (action,) = stage.step(f"Pod team/{name}").actions
    return action


def test_a_replica_counts_from_the_moment_that_it_is_ungated():
    stage, over_zones = zoned(), [spread(ZONE, "chat")]
    first = ungating(stage, "first", topologySpreadConstraints=over_zones)
    stage.cache.assume(first.pod, first.allocation)
    second = ungating(stage, "second", topologySpreadConstraints=over_zones)
    assert (first.allocation.node, second.allocation.node) == ("a1", "b1")


def test_a_namespace_that_is_relabelled_is_selected_anew():
    stage = zoned()
    stage.put(pod("db", template("db", None, 0, nodeName="a1")), namespace="other")
    shy = affinity(anti=[term(ZONE, "db", namespaceSelector={"matchLabels": {"tier": "gold"}})])
    for tier, node in (("gold", "b1"), ("tin", "a1")):
        stage.put(
            {"kind": "Namespace", "metadata": {"name": "other", "labels": {"tier": tier}}}, namespace=""
        )
        assert ungating(stage, "chat", affinity=shy).allocation.node == node


CLAIMS = {"resourceClaims": [{"name": "nic", "resourceClaimName": "nic"}]}
APART = {"affinity": affinity(anti=[term(HOST, "chat")])}
SPREAD = {"topologySpreadConstraints": [spread(HOST, "chat")]}


@pytest.mark.parametrize(
    ("spec", "is_pinned"), [(APART, True), (SPREAD, True), (APART | CLAIMS, False), (SPREAD | CLAIMS, True)]
)
def test_only_a_pod_with_a_claim_and_no_spread_is_left_a_choice_of_nodes(spec, is_pinned):
    stage = zoned()
    action = ungating(stage, "chat", **spec)
    patch = ungate_patch(action.pod, action.allocation, stage.cache.state, stage.cache.rules.spec.partition)
    (narrowed,) = patch["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    assert ("matchFields" in narrowed) == is_pinned


def test_a_gang_is_not_ungated_where_a_pod_has_come_that_repels_it():
    stage = zoned(GANGS["JobSet"])
    stage.submit()
    stage.pods("gg")
    stage.placement("Releasing")
    assert described(stage.step()) == "ungate a1, ungate a2"
    stage.put(plain_pod("loner", nodeName="a2", affinity=affinity(anti=[term(HOST, NAME)])))
    assert described(stage.step()) == "Aborting NodeTaken"


def test_a_new_job_spreads_by_itself_though_its_template_has_no_job_name():
    stage = zoned(GANGS["TrainingJob"])
    for name in ("old-0", "old-1"):
        stage.put(pod(name, template(NAME, None, 0, nodeName="a1"), {"job-name": "old"}))
    stage.submit(topologySpreadConstraints=[spread(ZONE, NAME, matchLabelKeys=["job-name"])])
    assert stage.step().save.nodes == ("a1", "b1")


def test_each_job_of_an_exclusive_job_set_gets_a_domain_of_its_own():
    """Only each Job's first pod exists, with the terms that JobSet's webhook gives it."""
    stage, key = zoned(), JOBSET + "job-key"
    owner = workload(
        "JobSet", NAME, replicatedJobs=[replicated_job("all", 2, template(NAME, gpus=1), replicas=2)]
    )
    stage.put(owner, annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": ZONE})
    for index in "01":
        own = [{"key": key, "operator": "In", "values": [index]}]
        others = [{"key": key, "operator": "Exists"}, {"key": key, "operator": "NotIn", "values": [index]}]
        terms = (
            [{"topologyKey": ZONE, "labelSelector": {"matchExpressions": each}, "namespaceSelector": {}}]
            for each in (own, others)
        )
        marks = {"jobset-name": NAME, "replicatedjob-name": "all", "job-index": index, "job-key": index}
        labels = {JOBSET + name: value for name, value in marks.items()} | {RANK: "0"}
        stage.put(pod(f"train-all-{index}-0", template(NAME, gpus=1, affinity=affinity(*terms)), labels))
    assert stage.step("JobSet team/train").save.nodes == ("a1", "a1", "b1", "b1")
