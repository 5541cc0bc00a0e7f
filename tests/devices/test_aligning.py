"""`align-devices` through the operator's pure path: the rails that are planned, and the claims made."""

import re
from dataclasses import replace
from itertools import count

import pytest

from leafwise.api.ref import WorkloadRef
from leafwise.records.devices.aligning import deferred_claims
from leafwise.workload.actions import Ungate
from leafwise.workload.claim_notes import claims_condition
from tests.devices.builders import (
    ALIGN,
    CHANNEL,
    GPU,
    NIC,
    ROOT,
    DraStage,
    ask,
    bus_id,
    claim_spec,
    claim_template,
    claiming,
    dra,
    fabric,
    job,
    service,
)
from tests.integrations.builders import template
from tests.support.jobs import policy
from tests.workload.stage import NAMESPACE, owned_by

NODES = ("a1", "a2", "b1", "b2")
PAIR = claim_template("t", ask(GPU), ask(NIC))
_tokens = count()


def hooked(pod):
    """As the webhook leaves a pod or its dry run."""
    claims = deferred_claims(pod["spec"]["resourceClaims"], lambda: f"{next(_tokens):012x}")
    return pod | {"spec": pod["spec"] | {"resourceClaims": claims}}


def submit(stage, name, pods, stated="bulk", templates=("t",), is_hooked=True, notes=None, **spec):
    """A gang of bare pods, or for latency the replicas of a ReplicaSet."""
    is_gang = stated != "latency"
    made = template(name, stated, notes=(notes or {}) | ({"gang-size": str(pods)} if is_gang else {}))
    made["spec"] |= claiming(*templates) | spec
    made["metadata"]["annotations"] |= ALIGN
    made["metadata"]["labels"] |= {"leafwise.dev/gang": name} if is_gang else {}
    for rank in range(pods):
        pod = {"kind": "Pod", **(hooked(made) if is_hooked else made)}
        owners = owned_by(None if is_gang else ("ReplicaSet", name))
        stage.put(
            pod | {"metadata": made["metadata"] | {"name": f"{name}-{rank}", "ownerReferences": owners}}
        )


def start(stage):
    """Takes every step as the reconciler does, and returns each pod's node, footprint and chosen devices."""
    started = {}
    for _ in range(6):
        stage.settle()
        for ref, tracked in list(stage.scheduler.observer.tracked.items()):
            workload, result = tracked.assessment.seen.workload, stage.step(ref)
            if result.save:
                stage.put(
                    {
                        "kind": "Placement",
                        "metadata": workload.placement_metadata,
                        "spec": result.save.to_json(),
                    }
                )
            for each in (each for each in result.actions if isinstance(each, Ungate)):
                allocation, claims = stage.cache.devices.aligned(
                    each.pod, each.allocation, is_replica=bool(workload.replicas)
                )
                assert stage.cache.assume(each.pod, allocation)
                chosen = sorted(re.findall(r"mlx5_\d+|0000:\w\w:00\.0", str(claims)))
                started[each.pod.name] = (allocation.node, allocation.use.rails, chosen)
    return started


def beside(*rails):
    return sorted([*map(bus_id, rails), *(f"mlx5_{rail}" for rail in rails)])


def note(stage):
    stage.settle()
    (tracked,) = stage.scheduler.observer.tracked.values()
    return claims_condition(tracked.assessment)


def test_peers_share_a_rail_and_each_gang_takes_the_next():
    stage = DraStage(NODES[:2])
    stage.add(PAIR)
    for name in ("x", "y", "z"):
        submit(stage, name, 2)
    assert start(stage) == {
        f"{name}-{rank}": (node, (rail,), beside(rail))
        for rail, name in enumerate("xyz")
        for rank, node in enumerate(NODES[:2])
    }


def test_a_gang_takes_the_rail_on_which_it_is_most_compact():
    stage = DraStage(NODES)
    stage.add(PAIR)
    stage.allocate("one", "a1", "gpu-0")
    stage.allocate("other", "b2", "pci-0", driver=NIC)
    submit(stage, "x", 2)
    assert {(node[0], rails) for node, rails, _ in start(stage).values()} in ({("a", (1,))}, {("b", (1,))})


def test_a_gang_with_more_pods_than_nodes_gets_as_few_rails_as_hold_it():
    stage = DraStage(NODES[:2])
    stage.add(PAIR)
    submit(stage, "x", 4)
    expected = [(node, (0, 1), beside(rail)) for node in NODES[:2] for rail in (0, 1)]
    assert sorted(start(stage).values()) == expected


@pytest.mark.parametrize(
    ("templates", "model", "rails", "chosen"),
    [
        pytest.param([[ask(GPU, 2), ask(NIC, 2)]], {}, (0, 1), beside(0, 1), id="two pairs"),
        pytest.param([[ask(GPU)], [ask(NIC)], [ask(CHANNEL)]], {}, (0,), beside(0), id="a template for each"),
        pytest.param([[ask(NIC)]], {}, (0,), ["mlx5_0"], id="only a NIC"),
        pytest.param(
            [[ask(GPU, 2), ask(NIC)]],
            {"per_root": 2},
            (0,),
            [bus_id(0), bus_id(1), "mlx5_0"],
            id="two on a root",
        ),
        pytest.param(
            [[ask(GPU), ask(NIC, 1, f'device.attributes["{NIC}"].numaNode == 1')]],
            {},
            (4,),
            beside(4),
            id="own selector",
        ),
    ],
)
def test_what_a_pod_is_given(templates, model, rails, chosen):
    stage = DraStage(NODES[:2], **model)
    stage.add(*(claim_template(f"t{n}", *asks) for n, asks in enumerate(templates)))
    submit(stage, "x", 2, templates=[f"t{n}" for n in range(len(templates))])
    assert start(stage) == {"x-0": ("a1", rails, chosen), "x-1": ("a2", rails, chosen)}


def test_a_templates_own_match_is_kept():
    stage = DraStage(NODES[:1])
    stage.add(claim_template("t", ask(GPU), ask(NIC), match=[ROOT]))
    submit(stage, "x", 1)
    assert start(stage) == {"x-0": ("a1", (0,), beside(0))}


def test_the_fabric_pairs_them_where_pcie_roots_do_not():
    stage = DraStage(NODES[:1], rooted=False)
    stage.add(PAIR)
    submit(stage, "x", 1)
    assert note(stage).reason == "NotPaired" and "railGpus" in note(stage).message
    stage.add(fabric(NODES[:1], railGpus=[bus_id(7), *(f"gpu-{6 - rail}" for rail in range(7))]))
    assert note(stage) is None
    assert start(stage) == {"x-0": ("a1", (0,), [bus_id(7), "mlx5_0"])}


def test_inference_and_training_share_a_leaf_group_and_no_leaf():
    stage = DraStage(NODES[:2])
    stage.add(PAIR)
    submit(stage, "x", 2)
    start(stage)
    submit(stage, "serve", 3, "latency")
    expected = [("a1", (6,), beside(6)), ("a1", (7,), beside(7)), ("a2", (6,), beside(6))]
    assert sorted(start(stage).values()) == expected


def test_replicas_keep_to_the_latency_rails_and_training_keeps_off_them():
    stage = DraStage(NODES[:2])
    stage.add(PAIR, policy(partition={"latencyRails": [0]}))
    submit(stage, "serve", 3, "latency")
    submit(stage, "x", 2)
    assert sorted((name[0], rails, chosen) for name, (_, rails, chosen) in start(stage).items()) == [
        *[("s", (0,), beside(0))] * 2,
        *[("x", (1,), beside(1))] * 2,
    ]


@pytest.mark.parametrize(
    ("more", "chosen", "words"),
    [
        ({"hostNetwork": True}, beside(0), "can reach other NICs"),
        (
            {"volumes": [{"name": "ib", "hostPath": {"path": "/dev/infiniband"}}]},
            beside(0),
            "can reach other NICs",
        ),
        ({"is_hooked": False}, [], "must pass Leafwise's webhook"),
    ],
)
def test_a_pod_that_is_not_confined_keeps_its_whole_footprint_and_is_told(more, chosen, words):
    stage = DraStage(NODES[:1])
    stage.add(PAIR)
    submit(stage, "x", 1, **more)
    assert words in note(stage).message
    assert start(stage) == {"x-0": ("a1", (), chosen)}


def test_the_narrowing_policy_and_a_separation_of_leaf_group_keep_the_whole_footprint():
    stage = DraStage(NODES)
    stage.add(PAIR, policy(narrowing={"namespaceSelector": {"matchLabels": {"trusted": "true"}}}))
    submit(stage, "x", 1)
    submit(stage, "serve", 1, "latency", notes={"separation": "LeafGroup"})
    started = start(stage)
    assert {each[1] for each in started.values()} == {()} and started["x-0"][0][0] != started["serve-0"][0][0]


def test_a_job_that_has_no_pods_yet_records_its_rail():
    stage, train = DraStage(NODES[:2]), job("train", 2, "t", notes=ALIGN, traffic={"class": "Bulk"})
    train["spec"]["template"] = hooked(train["spec"]["template"])
    stage.add(PAIR, train)
    saved = stage.step(WorkloadRef("TrainingJob", NAMESPACE, "train")).save
    assert (saved.nodes, saved.network.rails, saved.narrowed) == (("a1", "a2"), (0,), True)


def test_a_reservation_on_some_rails_leaves_the_others_of_its_nodes_free():
    stage, serve = DraStage(NODES[:2]), service("serve", 0, "t", notes=ALIGN, reservedReplicas=4)
    serve["spec"]["template"] = hooked(serve["spec"]["template"])
    stage.add(PAIR, serve)
    submit(stage, "x", 2)
    assert {rails for _, rails, _ in start(stage).values()} == {(0,)}
    assert stage.scheduler.result.reserved_capacity == {f"InferenceJob {NAMESPACE}/serve": 4}


@pytest.mark.parametrize(("webhook", "nics"), [(True, 1), (False, 0)])
def test_a_template_with_no_dry_run_is_taken_as_the_webhook_will_leave_it(webhook, nics):
    stage = DraStage(NODES[:2])
    stage.cache.settings, stage.lookups = replace(stage.cache.settings, webhook=webhook), "fail"
    stage.add(PAIR, job("train", 2, "t", notes=ALIGN))
    assert stage.demand("train").gang.main.requirements.claims.nics == nics


@pytest.mark.parametrize(
    "resource", ["count/resourceclaims.resource.k8s.io", f"{NIC}.deviceclass.resource.k8s.io/devices"]
)
@pytest.mark.parametrize("is_hooked", [True, False], ids=["made by Leafwise", "made by Kubernetes"])
def test_pods_that_exist_wait_together_for_the_quota_of_their_claims(resource, is_hooked):
    stage = DraStage(NODES)
    stage.add(PAIR, {"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {resource: "3"}}})
    submit(stage, "x", 4, is_hooked=is_hooked)
    assert not start(stage)
    (pending,) = stage.scheduler.result.pending.values()
    assert f"Needs 4 of {resource}" in pending.message

    pod = next(iter(stage.cache.pods))
    stage.put(
        dra("ResourceClaim", pod.claims.refs[0].claim or "made", **claim_spec(ask(GPU), ask(NIC))),
        ownerReferences=[{"kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}],
        annotations={"resource.kubernetes.io/pod-claim-name": "t"},
    )
    assert len(start(stage)) == 4


def test_a_gang_that_waits_beside_idle_devices_is_told_of_its_rail():
    stage = DraStage(NODES)
    stage.add(PAIR)
    stage.allocate("all", "a1", *(f"gpu-{n}" for n in range(8)))
    submit(stage, "x", 4)
    assert not start(stage)
    (pending,) = stage.scheduler.result.pending.values()
    assert "Needs room for 4 pods with their NICs on rail 0; there is room for 3 now." in pending.message


def test_a_service_that_fills_the_latency_rails_is_told_of_them():
    stage = DraStage(NODES[:2])
    stage.add(PAIR, policy(partition={"latencyRails": [7]}))
    submit(stage, "x", 3, "latency")
    assert len(start(stage)) == 2
    (pending,) = stage.scheduler.result.pending.values()
    assert "with their NICs on rail 7." in pending.message


def test_a_gang_that_lists_more_rails_starts_on_fewer_nodes():
    stage = DraStage(NODES)
    stage.add(PAIR)
    for node in NODES[:2]:
        stage.allocate(node, node, *(f"gpu-{n}" for n in range(8)))
    submit(stage, "x", 4, notes={"rails": "0,1"})
    assert sorted(node for node, _, _ in start(stage).values()) == ["b1", "b1", "b2", "b2"]


def test_no_device_is_chosen_beside_a_pod_whose_claim_has_not_been_seen_yet():
    stage = DraStage(NODES[:1])
    stage.add(PAIR)
    submit(stage, "early", 1, "latency", nodeName="a1", schedulingGates=[])
    submit(stage, "serve", 1, "latency")
    (ungate,) = stage.step(f"ReplicaSet {NAMESPACE}/serve").actions
    assert stage.cache.devices.aligned(ungate.pod, ungate.allocation, is_replica=True) is None
