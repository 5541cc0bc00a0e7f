"""``leafwise teams``: each team's guarantee, use, borrowing and waiting work."""

import click

from leafwise.cli.connection import connected, context_option, output_option
from leafwise.cli.viewing import accelerator_option, one_line_errors, show


@click.command("teams")
@accelerator_option
@context_option
@output_option
def command(accelerators: tuple[str, ...], context: str | None, output: str) -> None:
    """Show each team's guarantee, use, borrowing and waiting work.

    It also shows the idle GPUs that each service keeps from training, with or without teams.
    """
    from leafwise.controllers.offline import read_cluster
    from leafwise.views.report import Report
    from leafwise.views.teams import teams_document
    from leafwise.views.teams_text import teams_lines

    with connected(context) as server, one_line_errors():
        found = teams_document(Report(read_cluster(server.read_only(), accelerators)))
    show(found, output, teams_lines)
