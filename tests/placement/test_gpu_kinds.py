"""One kind of GPU for a gang, and whole GPUs for bulk work."""

from dataclasses import replace

from leafwise.api.training import Level
from leafwise.placement.demands import PodSet
from leafwise.placement.fit.requirements import AffinityTerm, PreferredTerm, Requirement
from leafwise.placement.inputs import Policy
from tests.placement.builders import (
    LATENCY,
    ON_RAIL,
    Row,
    gang,
    light,
    may_narrow,
    node,
    requirements,
    runs,
    service,
    stranger,
    table,
)
from tests.placement.test_exclusive import jobs, labelled
from tests.placement.test_preferences import SPOT

PRODUCT = "nvidia.com/gpu.product"


def typed(gpu_type, names, **labels):
    return [node(name, gpu_type=gpu_type, labels={PRODUCT: gpu_type, **labels}) for name in names.split()]


def sliced(names, sharing="time-sliced"):
    labels = {PRODUCT: "H100-SHARED", "pool": "dev"}
    return [node(name, 32, gpu_type="H100", gpu_sharing=sharing, labels=labels) for name in names.split()]


def selecting(key, *values):
    return requirements(selector=(Requirement(key, "In", values),))


LAUNCHER = PodSet(1, requirements(0), auxiliary=True)
PREFERS_H100 = requirements(
    preferred=(PreferredTerm(1, AffinityTerm((Requirement(PRODUCT, "In", ("H100",)),))),)
)


@table(
    Row("one type within a group", "aaaa", [typed("A100", "a1 a3"), typed("H100", "a2 a4"), gang("job", 2)],
        {"job": "a1 a3"}),
    Row("one type is worth another group", "aaa bb", [typed("A100", "a1"), gang("job", 3)],
        {"job": "a2 a3 b1"}),
    Row("the most compact type", "aaaa bb",
        [typed("A100", "a1 b1 b2"), typed("H100", "a2 a3 a4"), gang("job", 3)], {"job": "a2 a3 a4"}),
    Row("mixed where no type has room", "aaaa", [typed("A100", "a1 a2"), gang("job", 3)],
        {"job": "a1 a3 a4"}),
    Row("a required topology comes first", "aa b",
        [typed("A100", "a1"), gang("job", 2, required=Level.LEAF)], {"job": "a1 a2"}),
    Row("isolation comes first", "aa bb",
        [typed("A100", "a1"), service("chat", on="b1"), gang("job", 2)], {"job": "a1 a2"},
        policy=Policy(may_share=True)),
    Row("one type is worth a rail", "aa bbb",
        [typed("A100", "a1"), service("chat", on="b1", use=ON_RAIL), may_narrow("job", 2)], {"job": "b2 b3"},
        narrowed="job"),
    Row("a gang that serves", "aaa", [typed("A100", "a1"), gang("llm", 2, traffic_class=LATENCY)],
        {"llm": "a2 a3"}),
    Row("replicas take any type", "aa", [typed("A100", "a1"), service("chat", 2)], {"chat": "a1 a2"}),
    Row("unlike workers, and a launcher that has no GPU", "aaaa",
        [typed("A100", "a1 a2"), stranger("a2"),
         gang("job", 3, pod_sets=(LAUNCHER, PodSet(1, requirements(cpu=2000)), PodSet(1, requirements())))],
        {"job": "a3 a3 a4"}),
    Row("pod sets that select different types each keep to one", "aaaaa",
        [typed("A100", "a1"), typed("L40", "a2"), typed("H100", "a3 a4"), typed("B200", "a5"),
         gang("job", 3, pod_sets=(PodSet(1, selecting(PRODUCT, "A100")),
                                  PodSet(2, selecting(PRODUCT, "L40", "H100", "B200"))))],
        {"job": "a1 a3 a4"}),
    Row("a preference chooses the type", "aa bb",
        [typed("A100", "a1 a2"), typed("H100", "b1 b2"), gang("job", 2, pod=PREFERS_H100)], {"job": "b1 b2"}),
    Row("a preference mixes no types", "aaa",
        [typed("A100", "a1 a2"), typed("H100", "a3"), gang("job", 2, pod=PREFERS_H100)], {"job": "a1 a2"}),
    Row("a substitute has the gang's type", "aaaa",
        [typed("H100", "a1 a2 a4"), stranger("a2"), gang("job", 2, nominated="a1 a2")], {"job": "a1 a4"}),
    Row("a restart moves rather than mix", "aaa bb",
        [typed("A100", "a3"), stranger("a2"), gang("job", 2, nominated="a1 a2")], {"job": "b1 b2"}),
    Row("a restart mixes rather than wait", "aaa",
        [typed("A100", "a3"), stranger("a2"), gang("job", 2, nominated="a1 a2")], {"job": "a1 a3"}),
    Row("a pod that joins takes the type that runs", "aa b",
        [typed("H100", "a1 b1"), runs("job", "a1"), gang("more", 1, joins=("a1",), near=("a1",))],
        {"more": "b1"}),
)  # fmt: skip
def test_one_type(row):
    row.check()


@table(
    Row("bulk work takes whole GPUs", "a bb cc", [sliced("a1"), gang("job", 4)], {"job": "b1 b2 c1 c2"}),
    *(Row(f"and waits for them beside {sharing} ones", "a bb",
          [sliced("a1", sharing), runs("other", "b1"), gang("job", 2)],
          pending={"job": "InsufficientCapacity"},
          says={"job": f"1 with {sharing} GPUs. 1 more node like b1 would start it. Bulk work takes shared"})
      for sharing in ("time-sliced", "MPS-shared", "MIG")),
    Row("a larger request selects nothing", "a b", [sliced("a1"), gang("job", 1, 16)],
        pending={"job": "NeverFits"}, says={"job": "only if its node selector or affinity asks"}),
    Row("it selects them by their product", "a bb",
        [sliced("a1"), typed("H100", "b1"), gang("job", 2, pod=selecting(PRODUCT, "H100", "H100-SHARED"))],
        {"job": "a1 a1"}),
    Row("it selects them by their pool", "a bb", [sliced("a1"), gang("job", 2, pod=selecting("pool", "dev"))],
        {"job": "a1 a1"}),
    Row("a pool that has both selects nothing", "a bb",
        [sliced("a1"), typed("H100", "b1 b2", pool="dev"), gang("job", 2, pod=selecting("pool", "dev"))],
        {"job": "b1 b2"}),
    Row("a cluster that has no others", "a", [sliced("a1"), gang("job", 2)], {"job": "a1 a1"}),
    Row("a gang that runs on them replaces its pods there", "a b",
        [sliced("a1"), runs("job", "a1"), gang("more", 1, joins=("a1",))], {"more": "a1"}),
    Row("a restart leaves them", "a bb", [sliced("a1"), gang("job", 2, nominated="a1 a1")], {"job": "b1 b2"}),
    Row("light work and replicas may use them", "a b",
        [sliced("a1"), stranger("b1"), light("small", 1, 1), service("chat", 1)],
        {"small": "a1", "chat": "a1"}),
    Row("nobody is evicted from them for bulk work", "a b",
        [sliced("a1"), runs("low", "a1", 32), runs("high", "b1", priority=9), gang("job", 1, priority=5)],
        pending={"job": "InsufficientCapacity"}, policy=Policy(preempts=True)),
)  # fmt: skip
def test_shared_gpus(row):
    row.check()


def test_a_gang_with_exclusive_topology_keeps_to_one_type_and_to_its_preferences():
    nodes = [
        replace(
            each,
            gpu_type="A100" if each.name[0] == "a" else "H100",
            soft_taints=(SPOT,) * (each.name[0] == "b"),
        )
        for each in labelled("aa bb cc ddd")
    ]
    Row("", "aa bb cc ddd", [nodes, jobs("job", 2, 2)], {"job": "c1 c2 d1 d2"}).check()
