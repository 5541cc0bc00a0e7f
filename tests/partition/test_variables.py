"""The variables as each library reads them, the names that can go into them, and how a pod gets them."""

from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafwise.api import names
from leafwise.api.fabric import FabricSpec
from leafwise.api.partition import Partition
from leafwise.fabric.devices import DeviceKind, Devices, compute_devices, device_kind
from leafwise.fabric.graph import build_graph
from leafwise.records.variables import (
    VARIABLES,
    Environment,
    given_variables,
    read_environments,
    wanted_variables,
    with_variables,
)

RDMA, INTERFACE = DeviceKind.RDMA, DeviceKind.INTERFACE
NAMED = {each.name: each for each in VARIABLES}
NCCL, UCX, NVSHMEM = NAMED["NCCL_IB_HCA"], NAMED["UCX_NET_DEVICES"], NAMED["NVSHMEM_HCA_LIST"]
SOCKET, GLOO = NAMED["NCCL_SOCKET_IFNAME"], NAMED["GLOO_SOCKET_IFNAME"]
GPU = {"limits": {"nvidia.com/gpu": 1}}
FROM_CONFIG_MAP = [{"configMapRef": {"name": "tuning"}}]


def fabric(transport, rails, role="Compute", **entry):
    wiring = {"nodes": "n[1-2]", "leaves": [f"leaf-{rail}" for rail in range(len(rails or "ab"))], **entry}
    spec = {"role": role, "transport": transport, "rails": rails, "wiring": [wiring]}
    return build_graph("compute", FabricSpec.model_validate(spec))


def pod(*containers, annotations=None, **spec):
    return {"metadata": {"annotations": annotations or {}}, "spec": {"containers": list(containers), **spec}}


def setting(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


def reference(variable):
    return {"name": variable.name, "valueFrom": {"fieldRef": variable.source}}


@pytest.mark.parametrize(
    ("transport", "rails", "kind"),
    [
        ("InfiniBand", "mlx5_0 mlx5_10", RDMA),
        ("InfiniBand", "mlx4_0 mlx4_0:2", RDMA),
        ("InfiniBand", "ibp24s0 ibP2p3s0 mlx5_ib0 hfi1_0", RDMA),
        ("InfiniBand", "fabric_a fabric_b", RDMA),
        ("RoCE", "rocep1s0f0 roceP2p1s0f0 mlx5_bond_0 bnxt_re0 roce_rail0", RDMA),
        (None, "mlx5_0 rdmap16s27", RDMA),
        ("Ethernet", "eth1 ens1f0np0 enP2p1s0 bond0.100 data-0", INTERFACE),
        (None, "eth1 data0", INTERFACE),
        (None, "em1 p2p1 enxb8cef6000001", INTERFACE),
        # A node description, which only the host can turn into a device.
        ("InfiniBand", "HCA-1 HCA-2", None),
        ("InfiniBand", "mlx5_0 HCA-2:2", None),
        # What LLDP and the agent report on RoCE, and IP over InfiniBand.
        *(("RoCE", name, None) for name in ("ens1f0np0", "em1", "p2p1", "enxb8cef6000001", "eth_rail0")),
        *(("RoCE", name, None) for name in ("bond0:2", "rdma0", "net1")),
        ("InfiniBand", "ib0 ib1", None),
        # What people write in a cable plan.
        *(("InfiniBand", name, None) for name in ("hca1", "nic0", "rail_0", "port1", "1")),
        ("Ethernet", "mlx5_0 mlx5_1", None),
        ("Ethernet", "bond0 bond0:2", None),
        (None, "mlx5_0 eth1", None),
        (None, "data0 data1", None),
        *((transport, "", None) for transport in ("InfiniBand", "Ethernet", None)),
    ],
)
def test_names_are_used_only_where_they_suit_the_transport(transport, rails, kind):
    assert device_kind(fabric(transport, rails.split() or None)) is kind


def test_a_port_with_no_cable_needs_no_name():
    assert device_kind(fabric("InfiniBand", ["mlx5_0", "HCA-2"], leaves=["leaf-0", ""])) is RDMA


@pytest.mark.parametrize(
    ("transport", "rails", "fix"),
    [
        ("InfiniBand", ["HCA-1"], "spec.rails, such as mlx5_0"),
        ("RoCE", ["ens1f0"], "spec.rails, such as mlx5_0"),
        ("Ethernet", None, "spec.rails, such as eth1"),
        ("Ethernet", ["mlx5_0"], "set it to RoCE"),
        (None, ["data0"], "set its spec.transport"),
    ],
)
def test_unusable_names_come_with_their_fix(transport, rails, fix):
    assert compute_devices([fabric(transport, rails)]).problem.endswith(fix)


def test_only_compute_fabrics_count():
    graphs = [fabric("InfiniBand", ["HCA-1"] * 3, role="Storage"), fabric("RoCE", ["mlx5_0", "mlx5_1"])]
    assert compute_devices(graphs) == Devices(2, {RDMA}, {("mlx5_0", "mlx5_1")}, "", {"RoCE"})


@pytest.mark.parametrize(
    ("variable", "devices", "known", "value"),
    [
        (NCCL, "mlx5_0 mlx5_1", "mlx5_2", "=mlx5_0,mlx5_1"),
        (NCCL, "mlx4_0 mlx4_1", "mlx4_0:2", "=mlx4_0:1,mlx4_1"),
        (NCCL, "mlx4_0:2", "mlx4_0", "=mlx4_0:2"),
        (UCX, "mlx5_0 mlx4_0:2", "", "mlx5_0:1,mlx4_0:2"),
        (NVSHMEM, "mlx5_0 mlx4_0:2", "", "mlx5_0:1,mlx4_0:2"),
        (SOCKET, "eth1 eth2", "", "=eth1,eth2"),
        (GLOO, "eth1 eth2", "", "eth1,eth2"),
        (UCX, "eth1 eth2", "", "eth1,eth2"),
    ],
)
def test_each_library_has_its_own_spelling(variable, devices, known, value):
    kind = INTERFACE if devices.startswith("eth") else RDMA
    assert variable.spell(devices.split(), kind, known.split()) == value


ADAPTERS = "mlx5_0 mlx5_1 mlx5_10 mlx4_0 mlx4_0:2"
INTERFACES = "eth1 eth10 ens2"


@pytest.mark.parametrize(
    ("variable", "value", "reached"),
    [
        (NCCL, "mlx5", "mlx5_0 mlx5_1 mlx5_10"),
        (NCCL, "mlx5_1", "mlx5_1 mlx5_10"),
        (NCCL, "=mlx5_1", "mlx5_1"),
        (NCCL, "^mlx5_1", "mlx5_0 mlx4_0 mlx4_0:2"),
        (NCCL, "^=mlx5_1,mlx4_0", "mlx5_0 mlx5_10"),
        (NCCL, "=^mlx5_1", ""),
        (NCCL, "^mlx4, mlx5_0", "mlx5_0 mlx5_1 mlx5_10"),
        (NCCL, "=mlx4_0", "mlx4_0 mlx4_0:2"),
        (NCCL, "=mlx4_0:1,,mlx5_0:2", "mlx4_0"),
        (NCCL, "=mlx4_0:2:0:1,mlx5_0::3", "mlx5_0 mlx4_0:2"),
        (NCCL, "=mlx5_0:1 ,mlx5_1:x", "mlx5_0"),
        (NVSHMEM, "mlx5_1,mlx4_0:2", "mlx5_1 mlx4_0:2"),
        (NVSHMEM, "mlx5_0:1:4,mlx4_0", "mlx5_0 mlx4_0 mlx4_0:2"),
        (NVSHMEM, "^mlx5_1,mlx4_0:1", "mlx5_0 mlx5_10 mlx4_0:2"),
        (NVSHMEM, "=mlx5_1", ""),
        (UCX, "mlx5_1:1,mlx4_0", "mlx5_1 mlx4_0 mlx4_0:2"),
        (UCX, "mlx5", ""),
        (UCX, "^mlx5_1:1,mlx4_0:2", "mlx5_0 mlx5_10 mlx4_0"),
        (UCX, "mlx5_[1-10]:1,mlx4_0:[2-3]", "mlx5_1 mlx5_10 mlx4_0:2"),
        (UCX, "^mlx5_[0-1]", "mlx5_10 mlx4_0 mlx4_0:2"),
        (SOCKET, "eth1", "eth1 eth10"),
        (SOCKET, "=eth1:2", "eth1"),
        (SOCKET, "^lo,eth", "ens2"),
        (GLOO, "eth1,ens2", "eth1 ens2"),
        (GLOO, "^eth1", ""),
        *((each, each.unrestricted, ADAPTERS) for each in (NCCL, UCX, NVSHMEM)),
        *((each, each.unrestricted, INTERFACES) for each in (SOCKET, GLOO)),
    ],
    ids=lambda each: getattr(each, "name", None),
)
def test_a_users_value_reaches_what_its_library_would_take(variable, value, reached):
    devices = (ADAPTERS if variable.takes(RDMA) else INTERFACES).split()
    assert [device for device in devices if variable.matches(value, device)] == reached.split()


@settings(derandomize=True, deadline=None)
@given(st.data(), st.sampled_from([(RDMA, ADAPTERS + " mlx4_1:1 mlx4_1:2"), (INTERFACE, INTERFACES)]))
def test_a_spelled_list_selects_its_devices_and_no_others(data, naming):
    kind, known = naming[0], naming[1].split()
    chosen = data.draw(st.lists(st.sampled_from(known), min_size=1, unique=True))
    for variable in (each for each in VARIABLES if each.takes(kind)):
        value = variable.spell(chosen, kind, known)
        assert {device for device in known if variable.matches(value, device)} == set(chosen)


def lanes(**marks):
    return {"lanes": {"latency": marks, "bulk": dict.fromkeys(marks, 0)}}


FOR_RDMA = "NCCL_IB_HCA NVSHMEM_HCA_LIST UCX_NET_DEVICES"


@pytest.mark.parametrize(
    ("partition", "graphs", "wanted"),
    [
        ({}, [("InfiniBand", ["mlx5_0"])], ""),
        ({"latencyRails": [0]}, [], FOR_RDMA),
        ({"latencyRails": [0]}, [("RoCE", ["mlx5_0"])], FOR_RDMA),
        (
            {"latencyRails": [0]},
            [("Ethernet", ["eth1"])],
            "NCCL_SOCKET_IFNAME GLOO_SOCKET_IFNAME UCX_NET_DEVICES",
        ),
        ({"latencyRails": [0]}, [("InfiniBand", ["HCA-1"])], ""),
        (lanes(serviceLevel=1), [("InfiniBand", ["HCA-1"])], "NCCL_IB_SL UCX_IB_SL NVSHMEM_IB_SL"),
        (lanes(trafficClass=138), [], f"{FOR_RDMA} NCCL_IB_TC UCX_IB_TRAFFIC_CLASS NVSHMEM_IB_TRAFFIC_CLASS"),
    ],
)
def test_pods_get_only_the_variables_that_the_policy_and_the_fabric_can_fill(partition, graphs, wanted):
    devices = compute_devices(fabric(*each) for each in graphs)
    found = wanted_variables(Partition.model_validate(partition), devices)
    assert [each.name for each in found] == wanted.split()


def test_variables_come_before_the_users_in_every_container_and_restrict_nothing_yet():
    before = pod(setting(COPY="$(NCCL_IB_HCA)"), initContainers=[{}], annotations={"team": "a"})
    after = with_variables(before, [NCCL, UCX])
    ours = [reference(NCCL), reference(UCX)]
    assert after["spec"]["containers"] == [{"env": [*ours, {"name": "COPY", "value": "$(NCCL_IB_HCA)"}]}]
    assert after["spec"]["initContainers"] == [{"env": ours}]
    assert after["metadata"]["annotations"] == {"team": "a", NCCL.annotation: "", UCX.annotation: "all"}


@pytest.mark.parametrize(
    ("container", "overrides", "gets"),
    [
        (setting(NCCL_IB_HCA=""), "", {NVSHMEM}),
        (setting(NCCL_IB_HCA="mlx5"), "true", {NVSHMEM}),
        (setting(NVSHMEM_HCA_PE_MAPPING="mlx5_0:1:8"), "", {NCCL}),
        ({"envFrom": FROM_CONFIG_MAP}, "", set()),
        ({"envFrom": FROM_CONFIG_MAP}, "true", {NCCL, NVSHMEM}),
        ({"envFrom": [{"prefix": "NCCL_", **FROM_CONFIG_MAP[0]}]}, "", set()),
        ({"envFrom": [{"prefix": "APP_", **FROM_CONFIG_MAP[0]}]}, "", {NCCL, NVSHMEM}),
        ({"envFrom": [{"secretRef": {"name": "token"}}]}, "", {NCCL, NVSHMEM}),
    ],
)
def test_the_users_own_choice_is_not_overruled(container, overrides, gets):
    after = with_variables(
        pod(container, annotations={names.OVERRIDE_ANNOTATION: overrides}), [NCCL, NVSHMEM]
    )
    assert [each.given for each in read_environments(after["spec"])] == [gets]


def test_a_reference_that_was_copied_without_its_annotation_is_still_filled_in():
    after = with_variables(pod({"env": [reference(UCX)]}), [UCX])
    assert after["metadata"]["annotations"] == {UCX.annotation: "all"}


@pytest.mark.parametrize(
    ("env", "own"),
    [
        ([{"name": "NCCL_IB_HCA"}], (NCCL, "")),
        ([reference(NCCL), {"name": "NCCL_IB_HCA", "value": "mlx5"}], (NCCL, "mlx5")),
        ([{"name": "NCCL_IB_HCA", "value": "=$(DEVICES)"}], (NCCL, None)),
        (
            [{"name": "NCCL_IB_HCA", "valueFrom": {"configMapKeyRef": {"name": "a", "key": "b"}}}],
            (NCCL, None),
        ),
        ([reference(UCX) | {"name": "NCCL_IB_HCA"}], (NCCL, None)),
        (setting(NVSHMEM_HCA_PE_MAPPING="mlx5_0:1:8")["env"], (NVSHMEM, "mlx5_0:1:8")),
        (setting(NVSHMEM_HCA_LIST="mlx5_1", NVSHMEM_HCA_PE_MAPPING="mlx5_0:1:8")["env"], (NVSHMEM, "mlx5_1")),
    ],
)
def test_the_users_value_is_read_as_the_container_will_get_it(env, own):
    assert read_environments({"containers": [{"env": env}]}) == (Environment(own=(own,)),)


def container(value, **more):
    return setting(NCCL_IB_HCA=value) | more


@pytest.mark.parametrize(
    ("containers", "init_containers", "counted"),
    [
        ([container("a", resources=GPU), container("b", resources={"limits": {"cpu": 1}})], [], "a"),
        ([container("a"), container("b", resources={"claims": [{"name": "nic"}]})], [], "b"),
        ([container("a"), container("b"), container("a")], [], "ab"),
        ([container("a", resources=GPU)], [container("b", resources=GPU)], "a"),
        ([container("a")], [container("b", resources=GPU, restartPolicy="Always")], "b"),
    ],
)
def test_only_containers_that_can_send_count(containers, init_containers, counted):
    found = read_environments({"containers": containers, "initContainers": init_containers})
    assert [dict(each.own)[NCCL] for each in found] == list(counted)


_ENTRIES = st.fixed_dictionaries(
    {
        "name": st.sampled_from([*NAMED, "NVSHMEM_HCA_PE_MAPPING", "OTHER"]),
        "value": st.sampled_from(["", "1"]),
    }
)
_CONTAINERS = st.fixed_dictionaries(
    {}, optional={"env": st.lists(_ENTRIES, max_size=4), "envFrom": st.just(FROM_CONFIG_MAP)}
)


@settings(derandomize=True, deadline=None)
@given(st.lists(_CONTAINERS, min_size=1, max_size=3), st.sets(st.sampled_from(VARIABLES)))
def test_any_pod_keeps_its_own_values_gets_the_rest_and_is_changed_only_once(containers, wanted):
    before = pod(*containers)
    before["spec"]["hostNetwork"] = True
    untouched = deepcopy(before)
    after = with_variables(before, wanted)
    assert before == untouched
    assert with_variables(after, wanted) is after
    referred_to = set()
    for old, new in zip(containers, after["spec"]["containers"], strict=True):
        (was,), (now,) = (read_environments({"containers": [each]}) for each in (old, new))
        assert now.own == was.own
        assert now.given == (set() if "envFrom" in old else wanted - dict(was.own).keys())
        referred_to |= now.given
    assert set(given_variables(after["metadata"]["annotations"])) == referred_to
