from collections import Counter
from random import Random

import pytest

from benchmarks.simulation.compactness import groups_taken
from leafwise.simulation import rules
from leafwise.simulation.cluster import node_set
from tests.simulation.builders import cluster


def taken(rule, drawing, size, busy="", seed=0):
    machines = cluster(drawing)
    free = machines.everything & ~node_set(machines.index[name] for name in busy.split())
    nodes = rule(machines, free, size, Random(seed))
    assert len(set(nodes)) == size
    assert not node_set(nodes) & ~free
    return Counter(machines.names[node][0] for node in nodes)


@pytest.mark.parametrize(
    ("rule", "drawing", "size", "expected"),
    [
        (rules.kueue, "aaa bbbbb cccc", 4, {"c": 4}),
        (rules.kueue, "aaa bbbbb cccc", 7, {"a": 3, "b": 4}),
        (rules.slurm, "aaa bbbbb cccc", 7, {"b": 5, "a": 2}),
        (rules.kueue, "aaaa bbbb | cc dd ee", 5, {"c": 2, "d": 2, "e": 1}),
        (rules.slurm, "aaaa b | ccc", 6, {"a": 4, "b": 1, "c": 1}),
    ],
)
def test_worked_examples(rule, drawing, size, expected):
    assert taken(rule, drawing, size) == expected


def test_volcano_takes_the_fullest_leaf_that_holds_the_gang_and_not_the_smallest():
    assert taken(rules.volcano, "aa bbbbbb", 2, busy="b1 b2 b3") == {"b": 2}


def test_volcano_fills_each_leaf_that_it_enters_and_stays_under_one_spine():
    outcomes = {tuple(taken(rules.volcano, "aaa bbb | cccc", 5, seed=seed).items()) for seed in range(20)}
    assert outcomes == {(("a", 3), ("b", 2)), (("b", 3), ("a", 2))}


def test_the_planner_never_takes_more_leaf_groups_than_a_peer_and_sometimes_fewer():
    trials = list(groups_taken(cluster("aaaaaa bbbb ccccc | dddddddd ee fff | gggg hhhhhhh"), 300, seed=1))
    assert all(each["leafwise"] == min(each.values()) for each in trials)
    assert any(each["leafwise"] < each["kueue"] for each in trials)
