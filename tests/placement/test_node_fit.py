from leafwise.placement.demands import PodSet
from leafwise.placement.fit.requirements import (
    AffinityTerm,
    HostPort,
    PodRequirements,
    Requirement,
    Taint,
    Toleration,
)
from tests.placement.builders import GPU, Row, gang, light, node, requirements, stranger, table

REPAIR = Taint("repair", "soon")
H100 = Requirement("model", "In", ("h100",))
BOTH, REFUSED = {"job": "a1 a2"}, {"job": "NeverFits"}


def job(**fields):
    return gang("job", 2, pod=requirements(**fields))


def tolerating(*fields, **named):
    return [node("a1", taints=(REPAIR,)), job(tolerations=(Toleration(*fields, **named),))]


def needing(*terms):
    labelled = [node("a1", labels={"gen": "4"}), node("a2", labels={"gen": "5", "model": "h100"})]
    return [*labelled, gang("job", 1, pod=requirements(affinity=terms))]


def port_beside(theirs, ours):
    return [stranger("a1", pod=requirements(0, ports=(theirs,))), job(ports=(ours,))]


@table(
    Row("an empty cluster", "aa", [job()], BOTH),
    Row("a stranger's GPU counts", "aaa", [stranger("a1", 1), job()], {"job": "a2 a3"}),
    Row("a stranger's CPU counts", "aa", [stranger("a1", pod=requirements(0, cpu=63_500)), job()],
        pending={"job": "InsufficientCapacity"}, says={"job": "1 short of cpu (stranger)"}),
    Row("pods are a resource", "aaa", [node("a1", pods=1), stranger("a1", 0), job()], {"job": "a2 a3"}),
    Row("a pod larger than any node", "aa", [job(gpus=9)],
        pending=REFUSED, says={"job": f"2 with too little {GPU} even when empty"}),
    Row("a request of zero asks for nothing", "aa",
        [stranger("a1", pod=requirements(0, cpu=65_000)), job(cpu=0)], BOTH),
    Row("a pod with no requests", "aa", [gang("job", 2, pod=PodRequirements(()))], {"job": "a1 a1"}),
    Row("cordoned", "aa", [node("a1", cordoned=True), job()], pending=REFUSED, says={"job": "1 cordoned"}),
    Row("a cordon can be tolerated", "aa",
        [node("a1", cordoned=True), job(tolerations=(Toleration(operator="Exists"),))], BOTH),
    Row("not ready", "aaa", [node("a2", ready=False), job()], {"job": "a1 a3"}),
    Row("avoided", "aa", [node("a1", avoided="that rejected pods"), job()],
        pending=REFUSED, says={"job": "1 that rejected pods"}),
    Row("tainted", "aa", tolerating("other", "Exists"), pending=REFUSED, says={"job": "1 tainted repair"}),
    Row("tolerated by value", "aa", tolerating("repair", value="soon"), BOTH),
    Row("tolerated by key", "aa", tolerating("repair", "Exists"), BOTH),
    Row("another value is not tolerated", "aa", tolerating("repair", value="late"), pending=REFUSED),
    Row("another effect is not tolerated", "aa", tolerating("repair", "Exists", effect="NoExecute"),
        pending=REFUSED),
    Row("node selector", "aa", [node("a2", labels={"model": "h100"}), job(selector=(H100,))],
        pending=REFUSED, says={"job": "1 outside the node selector model"}),
    Row("affinity In", "aaa", needing(AffinityTerm((H100,))), {"job": "a2"}),
    Row("affinity NotIn takes a missing label", "aaa",
        needing(AffinityTerm((Requirement("gen", "NotIn", ("4", "5")),))), {"job": "a3"}),
    Row("affinity Exists", "aaa", needing(AffinityTerm((Requirement("model", "Exists"),))), {"job": "a2"}),
    Row("affinity DoesNotExist", "aaa",
        needing(AffinityTerm((Requirement("gen", "DoesNotExist"),))), {"job": "a3"}),
    Row("affinity Gt", "aaa", needing(AffinityTerm((Requirement("gen", "Gt", ("4",)),))), {"job": "a2"}),
    Row("affinity Lt", "aaa", needing(AffinityTerm((Requirement("gen", "Lt", ("4",)),))), pending=REFUSED),
    Row("affinity by name, in the second term", "aaa",
        needing(AffinityTerm(), AffinityTerm(names=(Requirement("metadata.name", "In", ("a3",)),))),
        {"job": "a3"}),
    Row("an empty term matches nothing", "aa", needing(AffinityTerm()),
        pending=REFUSED, says={"job": "2 outside the node affinity"}),
    Row("a host port is taken", "aa", port_beside(HostPort(80, address="10.0.0.1"), HostPort(80)),
        pending={"job": "InsufficientCapacity"}, says={"job": "1 with the host port taken (stranger)"}),
    Row("another protocol is another port", "aa", port_beside(HostPort(80, "UDP"), HostPort(80)), BOTH),
    Row("another address is another port", "aa",
        port_beside(HostPort(80, address="10.0.0.1"), HostPort(80, address="10.0.0.2")), BOTH),
    Row("a gang's own host ports collide", "aa", [job(gpus=1, ports=(HostPort(80),))], BOTH),
    Row("several pods to a node, with adjacent ranks", "aaa", [gang("job", 3, 4)], {"job": "a1 a1 a2"}),
    Row("a small pod fills a node that is in use", "aa", [stranger("a2", 6), light("job", gpus=2)],
        {"job": "a2"}),
    Row("two jobs of one plan do not get the same node", "aaa", [gang("one", 2), gang("two", 2)],
        {"one": "a1 a2"}, pending={"two": "InsufficientCapacity"}, says={"two": "(one)"}),
    Row("a launcher goes to a CPU node, off the fabric", "aa",
        [node("cpu", 0),
            gang("job", 3, pod_sets=(PodSet(1, requirements(0), True), PodSet(2, requirements())))],
        {"job": "cpu a1 a2"}),
    Row("unlike pods are packed together", "aa bb",
        [gang("job", 3, pod_sets=(PodSet(2, requirements(4)), PodSet(1, requirements())))],
        {"job": "a2 a2 a1"}),
)  # fmt: skip
def test_node_fit(row):
    row.check()
