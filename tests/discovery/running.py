"""``leafwise discover``, as a user runs it."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner, Result

from leafwise.api.fabric import FabricSpec
from leafwise.cli.main import main
from leafwise.fabric.graph import FabricGraph, build_graph
from tests.support.paths import PUBLIC_DATA

needs_data = pytest.mark.skipif(not PUBLIC_DATA.is_dir(), reason="the public fabric files are absent")


def discover(*arguments: str | Path, stdin: str | bytes = "") -> Result:
    words = ["discover", "-o", "json", *map(str, arguments)]
    return CliRunner().invoke(main, words, input=stdin, catch_exceptions=False)


def spec_of(result: Result) -> FabricSpec:
    assert result.exit_code == 0, result.stderr
    return FabricSpec.model_validate(json.loads(result.stdout)["spec"])


def graph_from(result: Result) -> FabricGraph:
    return build_graph("f", spec_of(result))


def leaves_from(result: Result) -> dict[str, str]:
    return {host: " ".join(each.leaves) for host, each in graph_from(result).attachments.items()}


def error_of(result: Result) -> str:
    assert (result.exit_code, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line
