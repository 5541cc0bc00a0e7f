"""Pods that are pinned as they are created: what the Placement offers, and what the webhook makes of it."""

from copy import deepcopy
from dataclasses import replace

import pytest

from leafwise.records.patches import merged
from leafwise.records.pinning import ungate_patch
from leafwise.records.pins import SETTLE_SECONDS, as_gated, pinned_ranks, read_new_pod
from leafwise.workload.transitions import changed
from tests.chaos.zones import mounts
from tests.integrations.builders import GATE, REQUIRED, pod, replicated, template
from tests.support.checks import node_of
from tests.support.jobs import policy
from tests.workload.hooked import Hooked, admitted
from tests.workload.kinds import GANGS, NAME
from tests.workload.stage import NAMESPACE, STAMP, START, described, owned_by

LABELLED = ["Job", "JobSet", "TrainJob", "PyTorchJob", "MPIJob", "TFJob", "JAXJob", "StatefulSet"]
MANY = 20
NOT_SPOT = {"matchExpressions": [{"key": "example.com/spot", "operator": "DoesNotExist"}]}
APART = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": NAME}}}


def test_a_training_job_is_bound_with_two_writes_of_its_placement_and_none_of_a_pod():
    stage = admitted()
    assert described(stage.step()) == "make Service, make Job"
    assert [node_of(stage.admit(stage.new_pod(rank))) for rank in (1, 0)] == ["a2", "a1"]
    for states in ("--", "p-", "rp"):
        stage.pods(states)
        assert described(stage.step()) == ""
    stage.pods("rr")
    bound = stage.advance()
    assert (bound.state, bound.pins) == ("Bound", None)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"limit": 600},
        {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [NOT_SPOT]}}}},
        {"volumes": mounts("data")},
    ],
    ids=["plain", "limited", "own affinity", "volume"],
)
@pytest.mark.parametrize(
    "partition", [{}, {"lanes": {"latency": {"serviceLevel": 0}, "bulk": {"serviceLevel": 1}}}]
)
def test_a_pinned_pod_is_what_the_ungating_patch_makes_of_it_and_can_be_gated_again(options, partition):
    stage = Hooked("TrainingJob", **options)
    stage.put(policy(partition=partition), namespace="")
    stage.advance()
    stage.template = deepcopy(stage.tracked.assessment.seen.ranks[0].pod_set.template)
    pod = stage.new_pod(1)
    pinned = stage.admit(pod)

    record, allocation = read_new_pod(pod, ["nvidia.com/gpu"]), stage.tracked.assessment.demand.reserved[1]
    patch = ungate_patch(
        record, allocation, stage.cache.state, stage.cache.rules.spec.partition, in_gang=True
    )
    expected = merged(pod, patch)
    assert pinned["spec"] == expected["spec"]
    assert pinned["metadata"]["annotations"] == expected["metadata"]["annotations"]

    gated = as_gated(pinned, stage.cache.state)
    assert read_new_pod(gated, ["nvidia.com/gpu"]).requirements == record.requirements
    assert gated["spec"]["schedulingGates"] == [GATE]
    assert not any(key.startswith(STAMP) for key in gated["metadata"]["annotations"])


@pytest.mark.parametrize(
    "change",
    [
        {"spec": {"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": 4}}}]}},
        {"spec": {"nodeSelector": {"pool": "other"}}},
        {"spec": {"tolerations": [{"operator": "Exists"}]}},
        {"spec": {"volumes": mounts("data")}},
        {"spec": {"priority": 7}},
        {"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}},
        {"spec": {"initContainers": [{"name": "sidecar", "resources": {"requests": {"cpu": "1"}}}]}},
        {"spec": {"schedulingGates": [GATE, {"name": "example.com/other"}]}},
        {"metadata": {"annotations": {STAMP + "preemptible": "true"}}},
        {"metadata": {"annotations": {"leafwise.dev/attempt": f"TrainingJob-{NAME}/2"}}},
        {"metadata": {"annotations": {"leafwise.dev/attempt": "an-earlier-job/1"}}},
        {"metadata": {"labels": {"batch.kubernetes.io/job-completion-index": "2"}}},
        {"metadata": {"labels": {"batch.kubernetes.io/job-completion-index": None}}},
        {"metadata": {"namespace": "other"}},
        {"metadata": {"ownerReferences": owned_by(("Job", "a-copy"))}},
    ],
    ids=str,
)
def test_a_pod_that_is_not_the_expected_one_keeps_its_gate(change):
    stage = admitted()
    assert stage.admit(merged(stage.new_pod(0), change)) is None
    assert stage.admit(stage.new_pod(0))


def test_a_pod_with_its_own_network_variable_keeps_its_gate():
    stage = admitted()
    pod = stage.new_pod(0)
    pod["spec"]["containers"][0]["env"] = [{"name": "NCCL_IB_HCA", "value": "mlx5"}]
    assert stage.admit(pod) is None


def test_a_node_is_given_to_one_pod_of_a_rank():
    stage = admitted()
    assert stage.admit(stage.new_pod(0))
    assert stage.admit(stage.new_pod(0)) is None
    stage.pods("-t")  # As another replica has pinned it.
    assert stage.admit(stage.new_pod(1)) is None


def test_no_pod_is_pinned_to_a_node_that_has_just_been_cordoned_or_past_the_deadline():
    stage = admitted()
    stage.put_node("a1", unschedulable=True)
    assert stage.admit(stage.new_pod(0)) is None
    stage.now += 61
    assert stage.admit(stage.new_pod(1)) is None


@pytest.mark.parametrize(
    "spec",
    [
        {"affinity": {"podAntiAffinity": {REQUIRED: [APART]}}},
        {"topologySpreadConstraints": [APART | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]},
    ],
)
def test_pods_with_constraints_among_themselves_get_no_pins(spec):
    stage = Hooked("TrainingJob", **spec)
    for name in stage.nodes:
        raw = stage._unwatched["Node", "", name]
        stage.put(raw, namespace="", labels={"kubernetes.io/hostname": name})
    placement = stage.advance()
    assert (placement.state, placement.pins) == ("Reserved", None)


def test_without_the_webhook_there_are_no_pins():
    stage = Hooked("TrainingJob")
    stage.cache.settings = replace(stage.cache.settings, webhook=False)
    assert stage.advance().pins is None


@pytest.mark.parametrize("takes", ["a node", "the leaf"])
def test_pins_are_withdrawn_as_soon_as_a_stranger_takes(takes):
    stage = admitted()
    stage.pods("r-")
    stage.settle()
    if takes == "a node":
        stage.stranger("a2")
    else:
        stage.put(pod("chat", template("chat", "latency", 0, schedulingGates=[], nodeName="a1")), "other")
    assert stage.kind.ref in stage.scheduler.observe()
    placement = stage.advance()
    assert (placement.state, placement.pins) == ("Reserved", None)
    assert stage.admit(stage.new_pod(1)) is None
    stage.pods("rg")
    assert described(stage.step()) == "Aborting NodeTaken"


def test_a_gated_pod_among_pinned_ones_is_ungated_at_once():
    stage = admitted(3)
    stage.pods("pg-")
    assert stage.advance().state == "Releasing"
    assert described(stage.step()) == "ungate a2"
    assert node_of(stage.admit(stage.new_pod(2))) == "a3"


def test_a_pinned_pod_that_cannot_start_aborts_the_attempt():
    stage = admitted()
    stage.pods("u-")
    stage.stranger("a1")
    assert described(stage.step()) == "Aborting NodeTaken"


def test_an_abort_outlasts_the_pods_that_may_still_be_created_pinned():
    stage = admitted()
    stage.pods("--")
    stage.now += 61
    assert stage.advance().state == "Aborting"
    assert stage.admit(stage.new_pod(0)) is None
    stage.now += SETTLE_SECONDS - 1
    assert described(stage.step()) == "delete Job"
    stage.now += 1
    placement = stage.advance()
    assert (placement.state, placement.pins) == ("Waiting", None)


@pytest.mark.parametrize("how", ["suspended", "deleted"])
def test_nodes_that_were_offered_go_to_nobody_until_no_pod_can_come(how):
    stage = admitted()
    stage.rival(2)
    job = stage._unwatched["TrainingJob", NAMESPACE, NAME]
    if how == "suspended":
        stage.put(merged(job, {"spec": {"suspend": True}}))
        assert stage.advance().nodes == ()
    else:
        stage.cache.training_jobs.remove(stage.cache.training_jobs.get((NAMESPACE, NAME)))
        stage.now += 30  # Another replica goes by the Placement, until the garbage collector has taken it.
        assert not stage.rival_starts()
        stage.cache.placements.remove(stage.cache.placements.get((NAMESPACE, NAME)))
    assert not stage.rival_starts()
    assert stage.admit(stage.new_pod(0)) is None
    assert stage.pins.next_due == stage.pins.holds_until == stage.now + SETTLE_SECONDS
    stage.now += SETTLE_SECONDS
    assert stage.rival_starts()


def test_an_orphaned_placement_holds_nodes_only_until_its_deadline():
    stage = admitted()
    stage.rival(2)
    stage.cache.training_jobs.remove(stage.cache.training_jobs.get((NAMESPACE, NAME)))
    while not stage.rival_starts():
        stage.now = stage.pins.next_due
    assert stage.now == START + 60 + SETTLE_SECONDS


def test_a_new_pod_and_its_reserved_place_count_once_before_the_gang_is_looked_at():
    stage = admitted()
    stage.pods("--")
    stage.settle()
    stage.pods("p-")
    stage.pins.catch_up(stage.scheduler.observe())
    snapshot = stage.cache.state.snapshot()
    assert [len(snapshot.state(node).allocations) for node in stage.nodes] == [1, 1]


@pytest.mark.parametrize("kind", LABELLED)
def test_a_labelled_gang_is_admitted_from_its_template_as_its_first_pod_appears(kind):
    stage = Hooked(kind, MANY)
    stage.pods("g")
    placement = stage.advance()
    assert placement.state == "Releasing"
    assert [node_of(stage.admit(stage.new_pod(rank))) for rank in range(1, MANY)] == list(placement.nodes[1:])


@pytest.mark.parametrize("kind", LABELLED)
def test_a_pod_of_an_earlier_owner_of_the_same_name_keeps_its_gate(kind):
    stage = Hooked(kind, MANY)
    stage.pods("g")
    stage.advance()
    pod = stage.new_pod(1)
    pod["metadata"]["ownerReferences"][0]["uid"] = "earlier"
    pod["metadata"]["labels"]["jobset.sigs.k8s.io/jobset-uid"] = "earlier"
    assert stage.admit(pod) is None


@pytest.mark.parametrize("kind", sorted(GANGS.keys() - {*LABELLED, "TrainingJob", "Pod"}))
def test_a_kind_whose_new_pods_cannot_be_ranked_waits_for_all_of_them(kind):
    stage = Hooked(kind, MANY)
    stage.pods("g")
    assert described(stage.step()) == ""


@pytest.mark.parametrize(
    "why", ["few are missing", "its owner has stalled", "it has failed before", "no dry run"]
)
def test_a_labelled_gang_is_not_admitted_early_when(why):
    stage = Hooked("Job", MANY)
    stage.pods("g" * (10 if why == "few are missing" else 1))
    if why == "its owner has stalled":
        stage.now += 3
    elif why == "it has failed before":
        stage.placement("Waiting", aborts=1, nodes=[])
    elif why == "no dry run":
        stage.dry_run_refusal = "not on Sundays"
        stage.restart()
    assert described(stage.step()) == ""


def test_a_restarting_gang_gets_its_nodes_back_as_its_first_new_pod_appears():
    stage = Hooked("JobSet", MANY)
    stage.pods("r" * MANY)
    stage.placement("Bound")
    stage.pods("-" * MANY)
    assert described(stage.step()) == ""
    stage.pods("g")
    assert [stage.advance().state for _ in range(2)] == ["Waiting", "Releasing"]
    assert node_of(stage.admit(stage.new_pod(7))) == "a8"


@pytest.mark.parametrize("kind", LABELLED)
def test_a_replacement_is_pinned_for_as_long_as_its_node_is_held(kind):
    stage = Hooked(kind)
    stage.pods("rr")
    stage.placement("Bound")
    stage.pods("rt")
    assert described(stage.step()) == ""
    stage.pods("r-")
    assert pinned_ranks(stage.advance().pins).keys() == {1}
    assert stage.admit(stage.new_pod(0)) is None
    assert node_of(stage.admit(stage.new_pod(1))) == "a2"
    stage.now += 60
    assert stage.advance().pins is None


def test_a_later_stage_is_pinned_and_the_pins_are_not_rewritten_for_each_pod():
    one_by_one = GANGS["StatefulSet"]._replace(
        owners=lambda size, pods: [replicated("StatefulSet", NAME, size, pods)]
    )
    stage = Hooked(one_by_one, 3)
    stage.pods("g")
    assert pinned_ranks(stage.advance().pins).keys() == {1, 2}
    stage.pods("r")
    assert pinned_ranks(stage.advance().pins).keys() == {1, 2}
    assert node_of(stage.admit(stage.new_pod(1))) == "a2"
    stage.pods("rr")
    assert described(stage.step()) == ""
    stage.pods("rrr")
    placement = stage.advance()
    assert (placement.state, placement.pins) == ("Bound", None)


def staged(size):
    """A running gang whose ranks after the first are still to come, and have pins."""
    stage = Hooked("StatefulSet", size)
    stage.pods("r" * size)
    stage.placement("Bound")
    stage.pods("r" + "-" * (size - 1))
    stage.advance()
    return stage


def test_a_rank_whose_pod_came_gated_loses_its_pin_since_its_node_is_no_longer_held():
    stage = staged(3)
    stage.pods("rg-")
    assert pinned_ranks(stage.advance().pins).keys() == {2}


def test_pins_go_with_any_change_of_the_nodes():
    seen = staged(3).tracked.assessment.seen
    assert changed(seen, START, nodes=("a1", "a2", "a3")).pins
    assert changed(seen, START, nodes=("a1", "a3", "a2")).pins is None


def test_the_quota_of_pods_that_are_still_to_come_is_kept_for_a_gang_that_started_early():
    stage = Hooked("Job", MANY)
    hard = {"hard": {"pods": "100"}}
    stage.put({"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": hard, "status": hard})
    stage.pods("g")
    stage.advance()
    assert [count for _, count in stage.tracked.assessment.demand.unbilled] == [MANY - 1]
