"""``leafwise agent``."""

import logging
import random
import signal
import socket
import threading
import time
from pathlib import Path

import click

from leafwise.cli.connection import context_option
from leafwise.cli.parameters import Number

logger = logging.getLogger("leafwise.agent")


@click.command("agent")
@click.option(
    "--node", envvar="NODE_NAME", help="This Node's name.  [default: $NODE_NAME, or the host's name]"
)
@context_option
@click.option(
    "--interval",
    type=Number(min=0.1, max=86400),
    metavar="SECONDS",
    default=60,
    show_default=True,
    help="How often to look. A report is stale after 30 times this long.",
)
@click.option("--once", is_flag=True, help="Report once and exit.")
@click.option("--lldpd-socket", metavar="PATH", help="lldpd's socket, if it is not the usual one.")
@click.option(
    "--sysfs",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="/sys",
    show_default=True,
    help="Where sysfs is mounted.",
)
def command(
    node: str | None, context: str | None, interval: float, once: bool, lldpd_socket: str | None, sysfs: Path
) -> None:
    """Report this node's cables, for Fabrics with discovery.agent.

    InfiniBand needs infiniband-diags and /dev/infiniband; Ethernet needs lldpd.
    """
    from leafwise.agent.ethernet import EthernetProbe
    from leafwise.agent.infiniband import InfiniBandProbe
    from leafwise.agent.reporter import Reporter
    from leafwise.cluster.errors import ApiError
    from leafwise.cluster.server import ApiServer

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    node = node or socket.gethostname().lower()
    try:
        server = ApiServer.connect(context)
        reporter = Reporter(
            server, node, [InfiniBandProbe(sysfs), EthernetProbe(node, sysfs, lldpd_socket)], interval
        )
        if once:
            reporter.report(time.time())
            return
    except ApiError as error:
        raise click.ClickException(f"cannot report for Node {node}: {error}") from None

    stopped = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopped.set())
    while not stopped.is_set():
        try:
            reporter.report(time.time())
        except ApiError as error:
            logger.warning("Cannot report for Node %s: %s", node, error)
        # Agents that were started together drift apart.
        stopped.wait(interval * random.uniform(0.8, 1.2))
