"""Ring order under each of torchrun's ways of giving ranks."""

import pytest

from tests.integrations.builders import replica_specs, workload
from tests.workload.kinds import GANGS, NAME
from tests.workload.stage import Stage

SIZE = 12
NODES = tuple(f"{group}{number}" for group in "abc" for number in range(4))
BY_INDEX = list(range(SIZE))
AS_TEXT = [0, 1, 10, 11, 2, 3, 4, 5, 6, 7, 8, 9]
C10D = {"command": ["torchrun", "--rdzv-backend=c10d", "train.py"]}


def variables(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


def admitted(kind, container, **pod_spec):
    stage = Stage(kind._replace(size=SIZE), NODES)
    main = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": 8}}, **container}
    stage.submit(containers=[main], **pod_spec)
    if not kind.ref.startswith("TrainingJob"):
        stage.pods("g" * SIZE)
    return stage


def ring(stage):
    """The pods' indexes, in the order of the nodes that they were given."""
    nodes = stage.step().save.nodes
    return sorted(range(SIZE), key=nodes.__getitem__)


@pytest.mark.parametrize(
    ("container", "order"),
    [
        ({"command": ["torchrun", "train.py"]}, BY_INDEX),
        ({"args": ["--rdzv_endpoint=train-0:29500"]}, BY_INDEX),
        (C10D, AS_TEXT),
        ({"command": ["torchrun"], "args": ["--rdzv_backend", "etcd-v2"]}, AS_TEXT),
        ({"command": ["sh", "-c", "torchrun \\\n  --rdzv-backend 'c10d' train.py"]}, AS_TEXT),
        (variables(PET_RDZV_BACKEND="c10d"), AS_TEXT),
        (variables(PET_RDZV_BACKEND="c10d") | {"args": ["--rdzv-backend=static"]}, BY_INDEX),
        (variables(HOW="c10d") | {"args": ["--rdzv-backend=$(HOW)"]}, AS_TEXT),
        (C10D | {"args": ["--local-addr=$(POD_IP)"]}, BY_INDEX),
        ({"args": 7, "env": [None, {"name": [], "value": {}}]}, BY_INDEX),
    ],
)
def test_the_command_and_the_variables_decide(container, order):
    kind = GANGS["PyTorchJob"]

    def owners(size, pods):
        (main,) = pods["spec"]["containers"]
        return kind.owners(size, pods | {"spec": pods["spec"] | {"containers": [main | container]}})

    assert ring(admitted(kind._replace(owners=owners), {})) == order


@pytest.mark.parametrize(
    "name", ["TrainingJob", "Job", "JobSet", "TrainJob", "StatefulSet", "LeaderWorkerSet"]
)
def test_it_holds_for_each_kind(name):
    assert ring(admitted(GANGS[name], C10D)) == AS_TEXT


def test_on_the_hosts_network_the_names_are_not_the_pods():
    assert ring(admitted(GANGS["Job"], C10D, hostNetwork=True)) == BY_INDEX


@pytest.mark.parametrize(("policy", "order"), [({}, AS_TEXT), ({"rdzvBackend": "etcd"}, BY_INDEX)])
def test_an_elastic_pytorch_job_uses_c10d_unless_it_says_otherwise(policy, order):
    def owners(*given):
        return [
            workload(
                "PyTorchJob", NAME, pytorchReplicaSpecs=replica_specs(Worker=given), elasticPolicy=policy
            )
        ]

    assert ring(admitted(GANGS["PyTorchJob"]._replace(owners=owners), {})) == order


def test_a_gang_that_was_placed_in_index_order_keeps_every_node():
    stage = admitted(GANGS["Job"], C10D)
    stage.pods("r" * SIZE)
    stage.placement("Bound")
    stage.pods("r" * 10 + "-r")
    stage.pods("r" * 10 + "gr")
    assert [each.allocation.node for each in stage.step().actions] == [NODES[10]]
