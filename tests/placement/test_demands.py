import pytest

from leafwise.placement.demands import PodSet, classify
from leafwise.placement.fit.requirements import Taint
from tests.placement.builders import BULK, LIGHT, Row, gang, node, requirements, runs


@pytest.mark.parametrize(
    ("pods", "gpus", "says_bulk", "uses_claims", "expected"),
    [
        pytest.param(2, 8, False, False, BULK, id="at the threshold"),
        pytest.param(15, 1, False, False, LIGHT, id="under it"),
        pytest.param(1, 16, False, False, LIGHT, id="one pod sends nothing over the fabric"),
        pytest.param(2, 0, False, True, BULK, id="DRA claims hide the count"),
        pytest.param(1, 0, True, False, BULK, id="it says so"),
    ],
)
def test_the_class_of_a_gang(pods, gpus, says_bulk, uses_claims, expected):
    pod_sets = [PodSet(pods, requirements(gpus))]
    assert classify(pod_sets, says_bulk=says_bulk, uses_claims=uses_claims, threshold=16) is expected


def test_a_wait_counts_each_node_once_and_names_the_first_few_in_the_way():
    busy = [runs(f"job-{number}", f"a{number}") for number in range(1, 6)]
    pending = Row("", "aaaaaaa", [*busy, node("a6", cordoned=True), gang("job", 2)]).plan().pending["job"]
    assert pending.message == (
        "Needs room for 2 pods; there is room for 1 now. "
        "Of 7 nodes: 5 short of nvidia.com/gpu (job-1, job-2, job-3 and 2 more); 1 cordoned. "
        "1 more node like a1 would start it."
    )


def test_a_wait_stays_under_a_kibibyte():
    tainted = [node(f"a{number}", taints=(Taint(str(number) * 300),)) for number in range(1, 9)]
    message = Row("", "a" * 8, [tainted, gang("job", 2)]).plan().pending["job"].message
    assert message.startswith("Needs room for 2 pods")
    assert len(message) < 1024
