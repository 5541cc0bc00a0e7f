from leafwise.placement.demands import PodSet
from tests.placement.builders import LATENCY, Row, gang, requirements, service, table

UNLIKE = (PodSet(1, requirements(4)), PodSet(1, requirements(8)))


@table(
    Row("a gang joins the group of its peers", "aa bbbb", [gang("job", 2, near=("b1",))], {"job": "b1 b2"}),
    Row("or else their spine", "aa | b ccc", [gang("job", 2, near=("b1",))], {"job": "c1 c2"}),
    Row("never at the price of another group", "aa | b c", [gang("job", 2, near=("b1",))], {"job": "a1 a2"}),
    Row("unlike pods too", "aa bbb", [gang("job", 2, pod_sets=UNLIKE, near=("b1",))], {"job": "b2 b1"}),
    Row("it follows what starts earlier in the plan", "aa bbbbb",
        [gang("first", 3, colocate="llm"), gang("second", 2, colocate="llm")],
        {"first": "b1 b2 b3", "second": "b4 b5"}),
    Row("but not under another key", "aa bbbbbb",
        [gang("first", 3, colocate="llm"), gang("second", 2, colocate="other")],
        {"first": "b1 b2 b3", "second": "a1 a2"}),
    Row("nearness outranks leaves that serve already", "aaa bbb",
        [service("chat", on="a1"), gang("llm", 2, traffic_class=LATENCY, near=("b3",))], {"llm": "b1 b2"}),
    Row("for replicas too, group first and then spine", "aaa | b c",
        [service("chat", on="a1"), service("decode", 3, near=("c1",))], {"decode": "c1 b1 a2"}),
)  # fmt: skip
def test_colocation(row):
    row.check()
