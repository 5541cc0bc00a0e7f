"""Writes the references of the commands and the metrics. Run it from the top of a checkout."""

import re
from pathlib import Path

import click

from leafwise.cli.main import main
from leafwise.controllers.telemetry.exported import DEFINITIONS, PREFIX

_COMMANDS = Path("docs/cli.md")
_METRICS = Path("docs/metrics.md")
_METRICS_TABLE = re.compile(r"^\| metric \|.*\n(?:\|.*\n)*", re.MULTILINE)


def _commands_page() -> str:
    root = click.Context(main, info_name="leafwise", terminal_width=100, **main.context_settings)
    parts = [
        "# Command reference",
        "`make generate` writes this page. `kubectl leafwise` is the same command.",
    ]
    for name in main.list_commands(root):
        command = main.get_command(root, name)
        assert command is not None
        parts += [f"## {name}", f"```text\n{command.get_help(click.Context(command, root, name))}\n```"]
    return "\n\n".join(parts) + "\n"


def _metrics_page() -> str:
    rows = [("metric", "type", "labels", "meaning"), ("---",) * 4]
    for name, each in DEFINITIONS.items():
        labels = ", ".join(f"`{label}`" for label in each.labels)
        rows.append((f"`{PREFIX}{name}`", "histogram" if each.buckets else "gauge", labels, each.meaning))
    before, after = _METRICS_TABLE.split(_METRICS.read_text())
    return before + "".join(f"| {' | '.join(row)} |\n" for row in rows) + after


@click.command()
@click.option("--check", is_flag=True, help="Write nothing, and fail if a page is out of date.")
def write(check: bool) -> None:
    for path, text in {_COMMANDS: _commands_page(), _METRICS: _metrics_page()}.items():
        if not check:
            path.write_text(text)
        elif path.read_text() != text:
            raise click.ClickException(f"run `make generate`; out of date: {path}")


if __name__ == "__main__":
    write()
