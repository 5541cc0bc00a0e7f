"""``leafwise dashboard``: the fabric and the queue, live in a browser."""

import signal
import threading
from contextlib import suppress

import click

from leafwise.cli.connection import connected, context_option, namespace_option
from leafwise.cli.viewing import accelerator_option, one_line_errors

LOOPBACK = "127.0.0.1"


@click.command("dashboard")
@click.option("--address", default=LOOPBACK, show_default=True, help="Where to listen. It has no login.")
@click.option("--port", type=click.IntRange(0, 65535), default=8090, show_default=True, help="0 is any.")
@click.option(
    "--allow-host", "hosts", multiple=True, metavar="NAME", help="A host name that it is opened by."
)
@accelerator_option
@context_option
@namespace_option
def command(
    address: str,
    port: int,
    hosts: tuple[str, ...],
    accelerators: tuple[str, ...],
    context: str | None,
    namespace: str | None,
) -> None:
    """Serve a live, read-only page of the fabric and the queue, until Ctrl-C.

    It shows every namespace. With -n, the link that it prints narrows the lists to one.
    """
    from urllib.parse import urlencode

    from leafwise.views.dashboard.server import serving

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        connected(context) as server,
        one_line_errors(),
        serving(server, address, port, hosts, accelerators) as url,
    ):
        if address not in (LOOPBACK, "localhost", "::1"):
            click.echo(f"Warning: whoever can reach {address} sees every node and workload", err=True)
        click.echo(url + (f"#{urlencode({'q': f'{namespace}/'})}" if namespace else ""))
        threading.Event().wait()
