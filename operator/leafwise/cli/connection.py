"""The options and errors that every command which reads a cluster shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from leafwise.cluster.server import ApiServer

context_option = click.option("--context", help="The kubeconfig context to use.")
namespace_option = click.option("-n", "--namespace", help="The namespace. The default is the context's.")
output_option = click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True
)


@contextmanager
def connected(context: str | None) -> Iterator["ApiServer"]:
    """Turns a failed request in its body into one line on standard error."""
    from leafwise.cluster.errors import ApiError
    from leafwise.cluster.server import ApiServer

    try:
        yield ApiServer.connect(context)
    except ApiError as error:
        raise click.ClickException(str(error)) from None
