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


def roles(prefill, decode, **fields):
    return [
        service(ref, size, colocate="llm", **fields)
        for ref, size in (("prefill", prefill), ("decode", decode))
    ]


@table(
    Row("both roles in the group that holds them, not the one that serves", "aaa bbbb",
        [service("chat", on="a1"), *roles(2, 2)], {"decode": "b1 b2", "prefill": "b3 b4"}),
    Row("the one that serves if it does", "aaaaa bbbb",
        [service("chat", on="a1"), *roles(2, 2)], {"decode": "a2 a3", "prefill": "a4 a5"}),
    Row("the tightest that holds both", "aa bbbbbb cccc", roles(2, 2),
        {"decode": "c1 c2", "prefill": "c3 c4"}),
    Row("a partner whose pods are yet to be made counts", "aa bbbb",
        [service("prefill", 2, colocate="llm"), service("decode", replicas=2, colocate="llm")],
        {"prefill": "b1 b2"}),
    Row("and so does its reservation", "aa bbbb",
        [service("prefill", 1, colocate="llm"), service("decode", 1, reserved=3, colocate="llm")],
        {"decode": "b1", "prefill": "b4"}),
    Row("no group holds them: the fewest, with both roles in each", "a bb cccc", roles(2, 4),
        {"decode": "b1 c1 c3 c4", "prefill": "b2 c2"}),
    Row("the same with reservations", "a bb cccc", roles(3, 3, reserved=3),
        {"decode": "b1 c1 c3", "prefill": "c2 b2 c4"}),
    Row("with too little room, what fits starts", "a b", roles(1, 2), {"decode": "a1 b1"},
        {"prefill": "InsufficientCapacity"}),
)  # fmt: skip
def test_partners_are_planned_together(row):
    row.check()
