import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner, Result

from leafwise.api.fabric import FabricSpec
from leafwise.cli.main import main
from leafwise.discovery.ibnetdiscover_writer import write_dump
from leafwise.fabric.graph import FabricGraph, build_graph
from leafwise.fabric.synthetic import rail_optimised
from tests.support.paths import PUBLIC_DATA

SPEC = rail_optimised(groups=2, nodes_per_group=2, rails=2, groups_per_spine=1)
DUMP = write_dump(SPEC)
REAL_DUMPS = PUBLIC_DATA / "ibnetdiscover"
needs_real_dumps = pytest.mark.skipif(not REAL_DUMPS.is_dir(), reason="the public fabric dumps are absent")


def discover(*arguments: str, stdin: str = DUMP) -> Result:
    return CliRunner().invoke(main, ["discover", *arguments], input=stdin, catch_exceptions=False)


def real_graph(file: str) -> FabricGraph:
    fabric = yaml.safe_load(discover(str(REAL_DUMPS / file)).stdout)
    return build_graph("f", FabricSpec.model_validate(fabric["spec"]))


def test_yaml_and_json_say_the_same(tmp_path: Path) -> None:
    (tmp_path / "dump").write_text(DUMP)
    fabric = {
        "apiVersion": "leafwise.dev/v1alpha1",
        "kind": "Fabric",
        "metadata": {"name": "compute"},
        "spec": SPEC.to_json(),
    }
    assert yaml.safe_load(discover(str(tmp_path / "dump"), stdin="").stdout) == fabric
    assert yaml.safe_load(discover().stdout) == fabric
    assert json.loads(discover("-", "-o", "json").stdout) == fabric


@pytest.mark.parametrize("name", ["y", "08", "1e3"])
def test_names_that_kubectl_would_take_for_other_types_are_quoted(name: str) -> None:
    assert f'name: "{name}"' in discover("--name", name).stdout


def test_warnings_go_to_standard_error() -> None:
    result = discover(stdin=DUMP.replace("gpu-001", "localhost"))
    assert result.exit_code == 0
    assert result.stderr.startswith("Warning: left out 2 adapter(s)")
    assert yaml.safe_load(result.stdout)["spec"]["wiring"][0]["nodes"] == "gpu-002"


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        ([], "", "standard input is empty"),
        ([], DUMP[:900], "standard input is truncated"),
        (["no-such-file"], "", "no-such-file: No such file"),
        (["."], "", "Is a directory"),
        (["--name", "My Fabric"], DUMP, "cannot name a Fabric"),
        (["--name", "x" * 64], DUMP, "up to 63"),
    ],
    ids=["empty", "cut off", "no file", "directory", "bad name", "long name"],
)
def test_bad_input(arguments: list[str], stdin: str, message: str) -> None:
    result = discover(*arguments, stdin=stdin)
    assert result.exit_code != 0
    assert result.stdout == ""
    assert message in result.stderr.splitlines()[-1]


def test_a_fabric_of_5000_nodes_fits_kubectl_apply() -> None:
    spec = rail_optimised(groups=250, nodes_per_group=20, rails=8, groups_per_spine=8)
    assert len(json.dumps(spec.to_json())) < 256 * 1024


@needs_real_dumps
@pytest.mark.parametrize(
    ("file", "hosts", "rails"),
    [
        ("selene-compute.txt", 469, 8),
        ("selene-storage.txt", 628, 2),
        ("topograph-example.out", 121, 4),
        ("ufm-small-lab.txt", 5, 4),
    ],
)
def test_real_dumps(file: str, hosts: int, rails: int) -> None:
    graph = real_graph(file)
    assert (len(graph.attachments), len(graph.rails)) == (hosts, rails)


@needs_real_dumps
def test_selene_has_25_groups_in_4_pods() -> None:
    nodes = [each for each in real_graph("selene-compute.txt").attachments.values() if all(each.leaves)]
    assert len(nodes) == 458
    assert len({node.group for node in nodes}) == 25
    assert len({leaf for node in nodes for leaf in node.leaves}) == 200
    # Selene numbers its leaf groups seven to a pod.
    pods = {(node.spine, (int(node.group[2:4]) - 1) // 7) for node in nodes}
    assert len(pods) == len(dict(pods)) == 4


@needs_real_dumps
def test_a_real_swap_stays_with_its_neighbours() -> None:
    graph = real_graph("topograph-example.out")
    swapped, neighbour = graph.attachments["b08-p1-dgx-08-c01"], graph.attachments["b08-p1-dgx-08-c04"]
    assert swapped.leaves != neighbour.leaves
    assert swapped.group == neighbour.group
    assert len(graph.groups) == 8
    assert len({each.spine for each in graph.attachments.values()}) == 1


@pytest.mark.parametrize(
    "listing",
    ["node/gpu-001\n", "Our nodes\nName  Status\ngpu-001  Ready\n", "STATUS  NAME\nReady  gpu-001\n"],
)
def test_a_listing_of_nodes_is_read_from_its_heading_on(tmp_path: Path, listing: str) -> None:
    (tmp_path / "nodes").write_text(listing)
    warnings = discover("--nodes", str(tmp_path / "nodes")).stderr
    assert warnings == "Warning: HostWithoutNode: 3 in all: gpu-[002-004]\n"
