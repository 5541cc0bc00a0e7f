"""Slurm's topology.yaml, the output of `scontrol show topology`, and nodes that are listed twice."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.discovery.running import discover, error_of, graph_from, leaves_from, spec_of

TREE = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n3\nSwitchName=s Switches=a,b\n"
TREE_YAML = """\
- topology: ib
  tree:
    switches:
      - {switch: s, children: "a,b"}
      - switch: a
        nodes: n[1-2]
      - {switch: b, nodes: n3}
"""
TREE_SHOWN = """\
SwitchName=a Level=0 LinkSpeed=1 Nodes=n[1-2]
SwitchName=b Level=0 LinkSpeed=1 Nodes=n3
SwitchName=s Level=1 LinkSpeed=1 Nodes=n[1-3] Switches=a,b
"""
BLOCKS = "BlockName=x Nodes=n1\nBlockName=y Nodes=n[2-3]\nBlockSizes=1,2\n"
BLOCKS_YAML = """\
- topology: racks
  cluster_default: true
  block:
    block_sizes: [1, 2]
    blocks:
      - {block: x, nodes: n1}
      - {block: y, nodes: [n2, n3]}
      - {block: spare}
"""
BLOCKS_SHOWN = """\
BlockName=x BlockIndex=0 Nodes=n1 BlockSize=1
BlockName=y BlockIndex=1 Nodes=n[2-3] BlockSize=1
AggregatedBlock=x,y BlockIndex=2 Nodes=n[1-3] BlockSize=2
"""
FLAT_YAML = "- topology: plain\n  cluster_default: true\n  flat: true\n"

ALIKE = {
    "a tree in YAML": (TREE_YAML, TREE),
    "YAML in a terminal": (f"[me@login ~]$ scontrol show topoconf\n{TREE_YAML}[me@login ~]$ ", TREE),
    "YAML with its old form in a comment": (f"# SwitchName=z Nodes=n9\n---\n{TREE_YAML}", TREE),
    "blocks in YAML": (BLOCKS_YAML, BLOCKS),
    "the default topology": (TREE_YAML + BLOCKS_YAML, BLOCKS),
    "a flat default": (FLAT_YAML + TREE_YAML, TREE),
    "a tree from scontrol": (TREE_SHOWN, TREE),
    "with no levels": (TREE.replace("Switches", "Nodes=n[1-3] Switches"), TREE),
    "with no children": (TREE_SHOWN.replace(" Switches=a,b", ""), TREE),
    "an empty leaf": (TREE_SHOWN + "SwitchName=c Level=0 LinkSpeed=1 Nodes=(null)\n", TREE),
    "blocks from scontrol": (BLOCKS_SHOWN, BLOCKS),
}


@pytest.mark.parametrize(("text", "conf"), ALIKE.values(), ids=ALIKE)
def test_it_reads_like_topology_conf(text: str, conf: str) -> None:
    assert spec_of(discover("--strict", stdin=text)) == spec_of(discover(stdin=conf))


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.sampled_from([True, False, None]))
def test_any_tree_reads_alike_in_yaml(sizes: list[int], flow: bool | None) -> None:
    leaves = {f"0{leaf}": f"r{leaf}n[1-{size}]" for leaf, size in enumerate(sizes)}
    switches = [{"switch": leaf, "nodes": nodes} for leaf, nodes in leaves.items()]
    text = yaml.safe_dump([{"topology": "t", "tree": {"switches": switches}}], default_flow_style=flow)
    conf = "".join(f"SwitchName={leaf} Nodes={nodes}\n" for leaf, nodes in leaves.items())
    assert spec_of(discover(stdin=text)) == spec_of(discover(stdin=conf))


def test_a_name_that_yaml_would_take_for_a_number_stays_a_name() -> None:
    text = "- topology: t\n  block:\n    blocks: [{block: 010, nodes: n1}, {block: no, nodes: n2}]"
    assert leaves_from(discover(stdin=text)) == {"n1": "010", "n2": "no"}


def test_a_flag_chooses_among_topologies() -> None:
    both = TREE_YAML + BLOCKS_YAML
    assert "read topology racks and left out ib" in discover(stdin=both).stderr
    assert graph_from(discover("--topology=ib", stdin=both)).leaves == {"a", "b"}
    assert "no tree or block topology named 'x'; it has ib, racks" in error_of(
        discover("--topology=x", stdin=both)
    )


BAD = {
    "no tree or block topology; it has plain": FLAT_YAML,
    "switch 2 has the unknown field 'node'": TREE_YAML.replace("nodes: n[", "node: n["),
    "switch 3 is truncated or wrong": TREE_YAML.replace(", nodes: n3", ""),
    "switch b is never defined": TREE_YAML.replace("switch: b", "switch: c"),
    "needs a list of switches": "- topology: t\n  tree:\n",
    "nodes must be a hostlist": TREE_YAML.replace("n3", "{a: b}"),
    "line 1 has SwitchName twice": TREE.replace("\n", " "),
    "Level must be a number": TREE_SHOWN.replace("Level=0", "Level=x"),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message: str) -> None:
    assert message in error_of(discover(stdin=BAD[message]))


TWICE = {
    "one node": (["1-4", "2,5-8", "9-12"], 1, ["n2"]),
    "ranges that overlap": (["1-4", "3-8"], 1, ["n3", "n4"]),
    "a leaf for that node alone": (["1-4", "2"], 1, ["n2"]),
    "a third leaf among two rails": (["1-3", "1-3", "1,4-6", "4-6"], 2, ["n1"]),
    "two rails": (["1-4", "1-4"], 2, []),
    "two rails, some with a cable out": (["1-4", "2-5"], 2, []),
    "a few nodes with a second rail of their own": (["1-8", "1-2"], 2, []),
}


@pytest.mark.parametrize(("leaves", "rails", "twice"), TWICE.values(), ids=TWICE)
def test_a_node_under_two_leaves_is_a_finding(leaves: list[str], rails: int, twice: list[str]) -> None:
    text = "".join(f"SwitchName=s{index} Nodes=n[{nodes}]\n" for index, nodes in enumerate(leaves))
    result = discover(stdin=text)
    assert len(graph_from(result).rails) == rails
    assert [line.split()[2] for line in result.stderr.splitlines() if "DuplicateHost" in line] == twice
    assert not twice or discover("--strict", stdin=text).exit_code == 1
