"""The manual's manifests are accepted by the real API server, and its links and commands exist."""

import re
import shlex
import subprocess
import sys

import click
import pytest
import yaml

from leafwise.cli.main import main
from leafwise.cli.reference import PAGE
from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_whole_manifests_of_our_kinds_are_accepted(cluster):
    documents = [
        each for page in PAGES for block in blocks(page, "yaml") for each in yaml.safe_load_all(block)
    ]
    ours = [each for each in documents if str(each and each.get("apiVersion")).startswith("leafwise.dev/")]
    assert len(ours) > 5
    for manifest in ours:
        path = cluster.path(manifest["kind"])
        cluster.request("POST", path, manifest, query={"dryRun": "All", "fieldValidation": "Strict"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_their_flags_exist(page):
    text = "\n".join(blocks(page, "(?:sh|console)")).replace("\\\n", " ")
    for line in re.findall(r"(?:^|\$ |\| )leafwise ([a-z][^|#>\n]*)", text, re.MULTILINE):
        name, *words = shlex.split(line)
        context = click.Context(main)
        command = main.get_command(context, name)
        assert command, line
        known = {flag for each in command.get_params(context) for flag in (*each.opts, *each.secondary_opts)}
        assert {word.partition("=")[0] for word in words if re.match("--?[a-z]", word)} <= known, line


def test_the_command_reference_is_current(tmp_path):
    """In a process of its own, since click keeps a command's help option as it was first asked for."""
    (tmp_path / "docs").mkdir()
    subprocess.run([sys.executable, "-m", "leafwise.cli.reference"], cwd=tmp_path, check=True)
    assert (ROOT / PAGE).read_text() == (tmp_path / PAGE).read_text(), "run `make generate`"
