import click

from leafwise.sandbox import gpu_node
from leafwise.sandbox.demo.narrator import Narrator
from leafwise.sandbox.demo.seating import draw, read_seating

NODES = [
    gpu_node(
        f"{group}{number}",
        labels={
            "leafwise.dev/spine": "spine-1",
            "leafwise.dev/leaf": group,
            "leafwise.dev/rail-0": f"{group}-r0",
            "leafwise.dev/rail-1": f"{group}-r1",
        },
    )
    for group in "ab"
    for number in (1, 2, 3)
]


def seating(serving, ranks):
    workers = [
        {
            "metadata": {"labels": {"batch.kubernetes.io/job-completion-index": str(rank)}},
            "spec": {"nodeName": node},
        }
        for rank, node in enumerate(ranks)
    ]
    return read_seating(NODES, [{"spec": {"nodeName": node}} for node in serving], workers)


def test_the_map_marks_shared_leaves_and_counts_hops():
    mixed = seating(["a1", "a1"], ["b1", "a2", "b2"])
    apart = seating(["a1", "a1"], ["b1", "b2", "b3"])
    assert [click.unstyle(line) for line in draw({"mixed": mixed, "apart": apart})] == [
        "spine   leaf group    mixed                       apart",
        "spine-1 a             i2  1  . !                  i2  .  .",
        "spine-1 b              0  2  .                     0  1  2",
        "",
        "shared leaves          2                           0",
        "inference groups       1                           1",
        "training groups        2                           1",
        "training spines        1                           1",
        "rank-to-rank hops      2                           0",
    ]


def test_a_wide_table_loses_whole_columns(capsys):
    Narrator().table(f"{'NAME':<60}{'PHASE':<10}REASON\n{'job':<60}{'Pending':<10}NotEnoughNodes\n")
    assert capsys.readouterr().out.split() == ["NAME", "PHASE", "job", "Pending"]
