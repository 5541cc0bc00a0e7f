"""Writes the command reference from the commands' own help. Run it from the top of a checkout."""

from pathlib import Path

import click

from leafwise.cli.main import main

PAGE = Path("docs/cli.md")


def reference_page() -> str:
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


if __name__ == "__main__":
    PAGE.write_text(reference_page())
