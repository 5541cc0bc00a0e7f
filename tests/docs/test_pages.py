"""The manual's links lead somewhere, and what it says to type is either run or excused."""

import re
import shlex
import subprocess

import click
import pytest

from leafwise.cli.main import main
from tests.docs.manual import PAGES, Step, steps
from tests.docs.not_run import NOT_RUN, ON_KIND
from tests.support.paths import ROOT

COMMANDS = [step.command.replace("\\\n", " ") for page in PAGES for step in steps(page)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_flags_exist_even_where_a_command_is_not_run_or_stands_in_a_sentence():
    inline = (span for page in PAGES for span in re.findall(r"`([^`\n]+)`", page.read_text()))
    text = "\n".join([*COMMANDS, *inline]).replace("\\|", "|")
    for line in re.findall(r"(?:^|\| )leafwise ([a-z][^|#>\n]*)", text, re.MULTILINE):
        name, *words = shlex.split(line)
        context = click.Context(main)
        command = main.get_command(context, name)
        assert command, line
        known = {flag for each in command.get_params(context) for flag in (*each.opts, *each.secondary_opts)}
        assert {word.partition("=")[0] for word in words if re.match("--?[a-z]", word)} <= known, line


@pytest.mark.parametrize("beginning", NOT_RUN)
def test_each_excuse_is_still_needed(beginning):
    assert any(command.startswith(beginning) for command in COMMANDS)


def test_the_end_to_end_tests_run_what_is_left_to_kind():
    def recipe(*targets):
        dry_run = ["make", "--dry-run", "--no-print-directory", "ENGINE=docker", *targets]
        return set(subprocess.check_output(dry_run, cwd=ROOT, text=True).splitlines())

    run_there = re.findall(r'run\("make", "([\w-]+)"\)', (ROOT / "tests/e2e/conftest.py").read_text())
    assert recipe(*(command.removeprefix("make ") for command in ON_KIND)) <= recipe(*run_there)


@pytest.mark.parametrize(
    ("shown", "printed", "agree"),
    [
        ("a  Running  5s", "a Running 2m3s\n", True),
        ("by 2026-01-01T00:00:00Z, in 3 h 52 min.", "by 2027-02-03T04:05:06Z,\nin 119 min.", True),
        ("first\n...\nlast", "first\nsecond\nthird\nlast", True),
        ("57 workers fit", "58 workers fit", False),
        ("first", "first\nsecond", False),
        ("a Running 5s", "a Pending 5s", False),
    ],
)
def test_outputs_are_compared_where_they_are_stable(shown, printed, agree):
    assert Step("", "", shown).agrees_with(printed) == agree
