import pytest

from leafwise.placement.fit.requirements import HostPort
from leafwise.records.requirements import occupied_requirements

GPU = "nvidia.com/gpu"


def container(cpu=None, *, limits=None, sidecar=False, **more):
    resources = {"requests": {"cpu": cpu} if cpu else {}, "limits": limits or {}}
    return {"name": "c", "resources": resources, **({"restartPolicy": "Always"} if sidecar else {}), **more}


REQUESTS = {
    "containers add up": ({"containers": [container("1"), container("250m")]}, {"cpu": 1250}),
    "a limit stands in for a missing request": (
        {"containers": [container("1", limits={"cpu": "4", GPU: 8, "memory": "1Ki"})]},
        {"cpu": 1000, GPU: 8, "memory": 1024},
    ),
    "the largest init container counts if it is larger": (
        {"containers": [container("1")], "initContainers": [container("3"), container("2")]},
        {"cpu": 3000},
    ),
    "a sidecar runs beside the containers": (
        {"containers": [container("2")], "initContainers": [container("2.5"), container("1", sidecar=True)]},
        {"cpu": 3000},
    ),
    "and beside later init containers": (
        {"containers": [container("2")], "initContainers": [container("1", sidecar=True), container("2.5")]},
        {"cpu": 3500},
    ),
    "overhead comes on top": ({"containers": [container("1")], "overhead": {"cpu": "0.1"}}, {"cpu": 1100}),
    "the pod's own request replaces its containers'": (
        {"containers": [container("1", limits={GPU: 1})], "resources": {"requests": {"cpu": "4"}}},
        {"cpu": 4000, GPU: 1},
    ),
    "a request of nothing is none": ({"containers": [container("0")]}, {}),
}


@pytest.mark.parametrize(("spec", "expected"), REQUESTS.values(), ids=REQUESTS)
def test_requests(spec, expected):
    requirements = occupied_requirements({"spec": spec}, [GPU])
    assert (dict(requirements.requests), requirements.accelerators) == (
        {**expected, "pods": 1},
        expected.get(GPU, 0),
    )


def test_a_pod_that_is_shrinking_keeps_its_room_until_the_kubelet_has_done_it():
    status = {"containerStatuses": [{"name": "c", "allocatedResources": {"cpu": "4"}}]}
    assert (
        dict(
            occupied_requirements({"spec": {"containers": [container("1")]}, "status": status}, []).requests
        )["cpu"]
        == 4000
    )


@pytest.mark.parametrize(
    ("host_network", "ports"), [(False, (HostPort(81),)), (True, (HostPort(81), HostPort(82)))]
)
def test_host_ports(host_network, ports):
    listens = container(ports=[{"containerPort": 81, "hostPort": 81}, {"containerPort": 82}])
    assert (
        occupied_requirements({"spec": {"containers": [listens], "hostNetwork": host_network}}, []).ports
        == ports
    )


@pytest.mark.parametrize(
    "granted", [{"allocatedResources": {"cpu": "4"}}, {"resources": {"requests": {"cpu": "4"}}}]
)
def test_so_does_a_sidecar(granted):
    spec = {
        "containers": [container("1")],
        "initContainers": [container("1", name="s", restartPolicy="Always")],
    }
    status = {"initContainerStatuses": [{"name": "s", **granted}]}
    assert dict(occupied_requirements({"spec": spec, "status": status}, []).requests)["cpu"] == 5000
