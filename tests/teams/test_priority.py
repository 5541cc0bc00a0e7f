"""Priority counts within a team, and against work of no team. Every node has 8 GPUs."""

from leafwise.placement.fit.constraints import PodIdentity
from leafwise.placement.snapshot.allocations import SERVICE, Allocation, Removal, Standing
from tests.placement.builders import Row, gang, requirements, runs, service, table
from tests.teams.builders import job, policy, team

A1, A2, A3, B1, CHAT = map(job, ["a/1", "a/2", "a/3", "b/1", "a/chat"])
FULL, LIMIT, SOON = "InsufficientCapacity", "TeamLimitReached", "PodsTerminating"
PREEMPTS = policy(team("a"), team("b"), preempts=True)
LIMITED = policy(team("a", 0, 16), team("b"), preempts=True)


def replica(namespace, node):
    standing, identity = Standing("web", -1, Removal.REPLICA), PodIdentity(namespace, {})
    return [
        Allocation(node, requirements(), f"Pod {namespace}/web", SERVICE, pod=identity, standing=standing)
    ]


@table(
    Row("another team's gang stays", "a", [runs(B1, "a1"), gang(A1, 1, priority=9)], pending={A1: FULL},
        policy=PREEMPTS),
    Row("so does its replica", "a", [replica("b", "a1"), gang(A1, 1, priority=9)], pending={A1: FULL},
        policy=PREEMPTS),
    Row("for a replica too", "a", [runs(B1, "a1"), service(CHAT, 1, priority=9)], pending={CHAT: FULL},
        policy=PREEMPTS),
    Row("its own replica goes", "a", [replica("a", "a1"), gang(A1, 1)], nominations={A1: "a1"},
        evicts={"Pod a/web": "Preempted"}, pending={A1: SOON}, policy=PREEMPTS),
    Row("and one of no team", "a", [replica("other", "a1"), gang(A1, 1)], nominations={A1: "a1"},
        evicts={"Pod other/web": "Preempted"}, pending={A1: SOON}, policy=PREEMPTS),
    Row("what one team may not evict, the next may", "a",
        [runs(B1, "a1"), gang(A1, 1, priority=9), gang(job("b/2"), 1, priority=9, created=5)],
        nominations={job("b/2"): "a1"}, evicts={B1: "Preempted"}, pending={A1: FULL, job("b/2"): SOON},
        policy=PREEMPTS),
    Row("at the limit, nothing goes that would free too little of it", "aaaa",
        [runs(A2, "a1", priority=9), runs(A3, "a2"), gang(A1, 2, priority=2)], pending={A1: LIMIT},
        policy=LIMITED),
    Row("nor work of no team, which frees none", "aaa",
        [runs(A2, "a1 a2", priority=9), runs(job("other/1"), "a3"), gang(A1, 1, priority=2)],
        pending={A1: LIMIT}, policy=LIMITED),
    Row("nor any where the policy forbids it", "aaa", [runs(A2, "a1 a2"), gang(A1, 1, priority=2)],
        pending={A1: LIMIT}, policy=policy(team("a", 0, 16))),
)  # fmt: skip
def test_priority_with_teams(row):
    row.check()


def test_no_hint_offers_a_preemption_that_teams_rule_out():
    def hinted(namespace):
        row = Row("", "a", [replica(namespace, "a1"), gang(A1, 1)], policy=policy(team("a"), team("b")))
        return "could preempt" in row.plan().pending[A1].message

    assert hinted("a") and not hinted("b")
