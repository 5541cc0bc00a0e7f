"""From the policy to what a container sees, for every integration, on the operator's pure path."""

import json
from copy import deepcopy
from dataclasses import replace

import pytest

from leafwise.api.ref import WorkloadRef
from leafwise.records.pinning import ungate_patch
from leafwise.records.variables import with_variables
from leafwise.workload.actions import ApplyOwned, Ungate
from tests.integrations.builders import pod, template
from tests.support.checks import environment_of
from tests.support.jobs import custom, inference_job, policy
from tests.views.test_plan_on_a_file import merged
from tests.workload.kinds import GANGS, SERVICES
from tests.workload.stage import NAMESPACE, Stage, described

DEVICES = ["mlx5_0", "mlx5_1", "mlx5_10"]
RAILS = {"latencyRails": [2]}
LANES = {
    "lanes": {
        "latency": {"serviceLevel": 0, "trafficClass": 138},
        "bulk": {"serviceLevel": 1, "trafficClass": 106},
    }
}
EVERY_RAIL, BULK_RAILS, LATENCY_RAIL = "=mlx5_0,mlx5_1,mlx5_10", "=mlx5_0,mlx5_1", "=mlx5_10"


class OneGroup(Stage):
    """Three nodes of three rails. Its pods have the variables that the webhook would give them."""

    def __init__(self, kind, partition, stated="bulk", devices=DEVICES, transport=None, **spec):
        super().__init__(kind, ("a1", "a2", "a3"), stated)
        self.cache.settings = replace(self.cache.settings, webhook=True)
        wiring = [{"nodes": "a[1-3]", "leaves": ["r0", "r1", "r2"]}]
        self.put(
            custom("Fabric", "compute", {"rails": devices, "wiring": wiring, "transport": transport}),
            namespace="",
        )
        self.put(policy(partition=partition, **spec), namespace="")
        self.settle()

    def hooked(self, made_from):
        return with_variables(made_from, self.cache.variables)

    def arrive(self, env=(), notes=None, hooked=True, pod_spec=None, **container):
        self.submit(**pod_spec or {})
        self.template["metadata"]["annotations"] |= {f"leafwise.dev/{k}": v for k, v in (notes or {}).items()}
        self.template["spec"]["containers"][0] |= {"env": list(env), **container}
        self.template = self.hooked(self.template) if hooked else self.template
        if not self.kind.ref.startswith("TrainingJob"):
            self.pods("gg")

    def serve(self, **pod_spec):
        """A replica of another team runs on a3."""
        replica = pod(
            "chat", self.hooked(template("chat", "latency", 1, nodeSelector={"name": "a3"}, **pod_spec))
        )
        self.put({**replica, "status": {}}, namespace="other")
        (running,) = self.ungate("Pod other/chat")
        return running

    def put_node(self, name, **spec):
        super().put_node(name, **spec)
        node = self._unwatched["Node", "", name]
        node["status"]["allocatable"]["rdma/shared"] = 8
        self.put(node, namespace="", labels={"name": name})

    def ungate(self, ref=None):
        """Stores each pod as the patch that ungates it would leave it, and returns them."""
        pods = []
        for action in self.step(ref).actions:
            assert isinstance(action, Ungate), action
            patch = ungate_patch(
                action.pod, action.allocation, self.cache.state, self.cache.rules.spec.partition
            )
            raw = merged(self._unwatched["Pod", *action.pod.key], json.loads(json.dumps(patch)))
            raw["spec"]["nodeName"] = action.allocation.node
            pods.append(self.put(raw, action.pod.namespace, uid=action.pod.uid))
        return pods

    def admit(self):
        """Stores the Placement that the planner gives the gang, and takes it as far as Releasing."""
        spec = self.step().save
        if spec.state == "Reserved":
            self.template = self.workload.roster.pod_sets[0].template
            self.pods("gg")
        self.placement("Releasing", **spec.to_json() | {"state": "Releasing"})
        return spec

    def placement(self, _, **spec):
        self.put({"kind": "Placement", "metadata": self.workload.placement_metadata, "spec": spec})

    @property
    def workload(self):
        return self.scheduler.observer.tracked[WorkloadRef.of(self.kind.ref)].assessment.seen.workload

    def why(self):
        self.settle()
        return self.scheduler.result.pending[self.kind.ref]


def seen(pods, *names):
    assert pods
    (values,) = {tuple(environment_of(each).get(name) for name in names) for each in pods}
    return values if len(names) > 1 else values[0]


@pytest.mark.parametrize("kind", GANGS.values(), ids=GANGS)
@pytest.mark.parametrize(
    ("partition", "serves", "expected"),
    [
        (RAILS, True, (BULK_RAILS, "mlx5_0:1,mlx5_1:1", None, None)),
        (RAILS, False, (EVERY_RAIL, "mlx5_0:1,mlx5_1:1,mlx5_10:1", None, None)),
        (LANES, True, (EVERY_RAIL, "mlx5_0:1,mlx5_1:1,mlx5_10:1", "1", "106")),
        ({}, False, (None, None, None, None)),
    ],
    ids=["beside a replica", "alone", "in its lane", "no partition"],
)
def test_what_a_gang_sees(kind, partition, serves, expected):
    stage = OneGroup(kind, partition)
    if serves:
        stage.serve()
    stage.arrive()
    stage.admit()
    assert (
        seen(stage.ungate(), "NCCL_IB_HCA", "UCX_NET_DEVICES", "NCCL_IB_SL", "UCX_IB_TRAFFIC_CLASS")
        == expected
    )


@pytest.mark.parametrize("kind", SERVICES.values(), ids=SERVICES)
@pytest.mark.parametrize(
    ("partition", "separation", "devices", "lane"),
    [
        (RAILS, None, LATENCY_RAIL, None),
        (RAILS, "Lane", LATENCY_RAIL, None),
        (RAILS, "LeafGroup", EVERY_RAIL, None),
        (RAILS, "None", EVERY_RAIL, "Unprotected"),
        (LANES, None, EVERY_RAIL, "Latency"),
        (LANES, "Rail", EVERY_RAIL, None),
        (RAILS | LANES, None, LATENCY_RAIL, "Latency"),
        (RAILS | LANES, "rail", LATENCY_RAIL, None),
        ({}, "None", None, "Unprotected"),
    ],
)
def test_a_replica_gets_the_cheapest_separation_that_it_accepts(kind, partition, separation, devices, lane):
    stage = OneGroup(kind, partition, "latency")
    stage.arrive(notes={"separation": separation} if separation else {})
    stage.deployment()
    pods = stage.ungate()
    assert seen(pods, "NCCL_IB_HCA", "NCCL_IB_TC") == (devices, "138" if "lanes" in partition else None)
    assert {each["metadata"]["annotations"].get("placed.leafwise.dev/lane") for each in pods} == {lane}


@pytest.mark.parametrize(
    ("separation", "devices"), [(None, EVERY_RAIL), ("Lane", EVERY_RAIL), ("Rail", LATENCY_RAIL)]
)
def test_a_latency_gang_is_narrowed_only_if_it_says_so(separation, devices):
    stage = OneGroup(GANGS["LeaderWorkerSet"], RAILS, "latency")
    stage.arrive(notes={"separation": separation} if separation else {})
    stage.admit()
    assert seen(stage.ungate(), "NCCL_IB_HCA") == devices


def own(name, value):
    return {"env": [{"name": name, "value": value}]}


FROM_CONFIG_MAP = {"envFrom": [{"configMapRef": {"name": "nccl"}}]}


@pytest.mark.parametrize(
    ("partition", "pods", "words"),
    [
        (RAILS, own("NCCL_IB_HCA", "mlx5"), "set NCCL_IB_HCA themselves: remove it"),
        (RAILS, own("NCCL_IB_HCA", "mlx5_0,mlx5_1"), "set NCCL_IB_HCA"),  # mlx5_1 takes mlx5_10.
        (RAILS, own("NCCL_IB_HCA", "^mlx5_0"), "set NCCL_IB_HCA"),
        (RAILS, own("NCCL_IB_HCA", "=renamed0"), "set NCCL_IB_HCA"),
        (RAILS, own("NCCL_IB_HCA", "$(DEVICES)"), "set NCCL_IB_HCA"),
        (RAILS, own("UCX_NET_DEVICES", "all"), "set UCX_NET_DEVICES"),
        (RAILS, {"hooked": False}, "lack NCCL_IB_HCA"),
        (RAILS, FROM_CONFIG_MAP, "ConfigMap nccl, which may set NCCL_IB_HCA: annotate"),
        (LANES, own("NCCL_IB_SL", "0"), "set NCCL_IB_SL"),
        (LANES, {"hooked": False}, "lack NCCL_IB_SL"),
    ],
)
def test_a_gang_that_cannot_be_narrowed_waits_and_is_told_the_fix(partition, pods, words):
    stage = OneGroup(GANGS["Job"], partition)
    stage.serve()
    stage.arrive(**pods)
    assert stage.why().reason == "IsolationConflict"
    assert words in stage.why().message


@pytest.mark.parametrize(
    ("partition", "pods", "devices"),
    [
        (RAILS, own("NCCL_IB_HCA", "=mlx5_1"), "=mlx5_1"),
        (RAILS, own("NCCL_IB_HCA", "^=mlx5_10"), "^=mlx5_10"),
        (RAILS, own("NCCL_SOCKET_IFNAME", "eth0"), BULK_RAILS),
        (RAILS, {"envFrom": [{"secretRef": {"name": "token"}}]}, BULK_RAILS),
        (RAILS, FROM_CONFIG_MAP | {"notes": {"override-env-from": "true"}}, BULK_RAILS),
        (RAILS, {"notes": {"rails": "1"}}, "=mlx5_1"),
        (LANES, own("NCCL_IB_SL", "1"), EVERY_RAIL),
        (RAILS | LANES, own("NCCL_IB_SL", "0"), BULK_RAILS),
    ],
)
def test_a_gang_whose_own_settings_keep_it_apart_starts(partition, pods, devices):
    stage = OneGroup(GANGS["Job"], partition)
    stage.serve()
    stage.arrive(**pods)
    stage.admit()
    assert seen(stage.ungate(), "NCCL_IB_HCA") == devices


def test_a_gang_that_lists_its_rails_is_not_narrowed_further():
    stage = OneGroup(GANGS["Job"], RAILS)
    stage.serve()
    stage.arrive(notes={"rails": "1,2"})
    assert stage.why().reason == "IsolationConflict"


def test_under_a_partition_listed_rails_count_only_if_the_pods_keep_to_them():
    stage = OneGroup(GANGS["Job"], RAILS)
    stage.serve()
    stage.arrive(notes={"rails": "0"}, **own("NCCL_IB_HCA", "mlx5"))
    assert "set NCCL_IB_HCA" in stage.why().message


@pytest.mark.parametrize("devices", [None, ["HCA-1", "HCA-2", "HCA-3"]])
def test_a_fabric_that_names_no_devices_is_named_as_the_cause(devices):
    stage = OneGroup(GANGS["TrainingJob"], RAILS, devices=devices)
    assert seen([stage.serve()], "NCCL_IB_HCA") is None
    stage.arrive()
    assert "Fabric compute does not name the RDMA device on each rail" in stage.why().message


@pytest.mark.parametrize(
    ("pod_spec", "limits", "outcome"),
    [
        ({"hostNetwork": True}, {}, "eth0,eth1"),
        ({}, {}, "made again with hostNetwork"),
        ({"hostNetwork": True}, {"rdma/shared": 1}, "give it the transport RoCE"),
    ],
    ids=["on the host's network", "on the pod network", "with RDMA"],
)
def test_on_ethernet_only_a_pod_with_its_nodes_interfaces_is_narrowed(pod_spec, limits, outcome):
    stage = OneGroup(GANGS["Job"], RAILS, devices=["eth0", "eth1", "eth2"])
    stage.serve(hostNetwork=True)
    stage.arrive(pod_spec=pod_spec, resources={"limits": {"nvidia.com/gpu": 8, **limits}})
    if outcome.startswith("eth"):
        stage.admit()
        assert seen(stage.ungate(), "GLOO_SOCKET_IFNAME") == outcome
    else:
        assert outcome in stage.why().message
        assert ("GLOO_SOCKET_IFNAME" in environment_of(stage.template)) == bool(pod_spec)


@pytest.mark.parametrize(
    ("transport", "mark", "words"),
    [
        ("InfiniBand", "trafficClass", "is InfiniBand, whose switches go by serviceLevel"),
        ("RoCE", "serviceLevel", "is RoCE, whose switches go by trafficClass"),
        ("Ethernet", "trafficClass", "is plain Ethernet"),
    ],
)
def test_a_mark_that_the_switches_do_not_go_by_is_no_lane(transport, mark, words):
    stage = OneGroup(GANGS["Job"], {"lanes": {"latency": {mark: 8}, "bulk": {mark: 0}}}, transport=transport)
    stage.serve()
    stage.arrive()
    assert words in stage.why().message


def test_a_namespace_that_may_not_narrow_is_told_so():
    stage = OneGroup(
        GANGS["Job"], RAILS, narrowing={"namespaceSelector": {"matchLabels": {"trusted": "yes"}}}
    )
    stage.serve()
    stage.arrive()
    assert "narrowing.namespaceSelector" in stage.why().message


def test_pods_that_turn_out_wider_than_their_placement_are_not_ungated():
    stage = OneGroup(GANGS["Job"], RAILS)
    stage.serve()
    stage.arrive()
    stage.admit()
    stage.arrive(**own("NCCL_IB_HCA", "mlx5"))
    assert described(stage.step()) == "Aborting NodeTaken"


def test_a_gang_keeps_its_rails_when_the_partition_is_removed_under_it():
    stage = OneGroup(GANGS["Job"], RAILS)
    stage.serve()
    stage.arrive()
    stage.admit()
    stage.put(policy(), namespace="")
    assert seen(stage.ungate(), "NCCL_IB_HCA") == BULK_RAILS


def test_a_replacement_gets_the_rails_of_its_gang_after_the_service_has_gone():
    stage = OneGroup(GANGS["Job"], RAILS)
    stage.serve()
    stage.arrive()
    spec = stage.admit()
    stage.ungate()
    stage.placement("Bound", **spec.to_json() | {"state": "Bound", "deadline": None})
    for key in (("other", "chat"), (NAMESPACE, "train-0")):
        stage.cache.pods.remove(stage.cache.pods.get(key))
    stage.pods("g")
    assert seen(stage.ungate(), "NCCL_IB_HCA") == BULK_RAILS


@pytest.mark.parametrize(
    "edited",
    [{}, {"lanes": {"latency": {"serviceLevel": 2}, "bulk": {"serviceLevel": 0}}}],
    ids=["removed", "changed"],
)
def test_a_lane_protects_only_while_the_policy_has_those_marks(edited):
    stage = OneGroup(GANGS["Job"], LANES)
    stage.serve()
    stage.put(policy(partition=edited), namespace="")
    stage.arrive()
    assert stage.why().reason == "IsolationConflict"


def test_a_gang_is_told_of_a_labelled_service_that_is_older_than_the_partition():
    stage = OneGroup(GANGS["TrainingJob"], {})
    stage.serve()
    stage.put(policy(partition=RAILS), namespace="")
    stage.arrive()
    assert (
        "Pod other/chat closes its whole leaf group, because its pods lack NCCL_IB_HCA" in stage.why().message
    )


def test_a_rail_that_does_not_exist_is_named_as_the_cause():
    stage = OneGroup(GANGS["Job"], {"latencyRails": [8]})
    stage.serve()
    stage.arrive()
    assert "partition.latencyRails does not split the Fabric" in stage.why().message


def test_a_launcher_off_the_fabric_gets_the_devices_of_its_workers():
    stage = OneGroup(GANGS["Job"], RAILS)
    stage.serve()
    stage.arrive()
    stage.admit()
    action = stage.step().actions[0]
    patch = ungate_patch(
        action.pod,
        action.allocation._replace(node="login"),
        stage.cache.state,
        stage.cache.rules.spec.partition,
    )
    assert patch["metadata"]["annotations"]["network.leafwise.dev/nccl-ib-hca"] == BULK_RAILS


def test_without_a_webhook_a_deployment_gets_the_variables_only_when_its_pods_are_replaced_anyway():
    stage = Stage(nodes=("a1",))
    job = inference_job("chat", 1)

    def written():
        stage.put(job)
        writes = [
            each for each in stage.step("InferenceJob team/chat").actions if isinstance(each, ApplyOwned)
        ]
        for each in writes:
            stage.put(each.body)
        return [deepcopy(each.body["spec"]["template"]) for each in writes]

    (before,) = written()
    stage.put(policy(partition=LANES), namespace="")
    assert written() == []
    job["spec"]["minReadySeconds"] = 5
    assert written() == [before]
    job["spec"]["template"]["spec"]["containers"][0]["image"] = "example.com/serve:2"
    (after,) = written()
    assert "NCCL_IB_SL" in environment_of(after)
    stage.put(policy(), namespace="")
    job["spec"]["minReadySeconds"] = 6
    assert written() == [after]
