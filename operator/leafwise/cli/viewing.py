"""What `map`, `explain`, `plan`, `advise` and `dashboard` share: options, errors, output and completion."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

import click

from leafwise.api.names import DEFAULT_ACCELERATORS
from leafwise.views.errors import ViewError
from leafwise.views.text import printable

GPUS_PER_NODE = 8

fabric_file_option = click.option(
    "--fabric",
    type=click.Path(path_type=Path),
    help="Use no cluster, but empty nodes cabled as in this Fabric manifest or dump.",
)
gpus_per_node_option = click.option(
    "--gpus-per-node",
    type=click.IntRange(1, 1024),
    metavar="N",
    help=f"With --fabric. The default is {GPUS_PER_NODE}.",
)
accelerator_option = click.option(
    "--accelerator",
    "accelerators",
    multiple=True,
    default=DEFAULT_ACCELERATORS,
    metavar="RESOURCE",
    help="As given to `leafwise run`, if it was.",
)


@contextmanager
def one_line_errors() -> Iterator[None]:
    from leafwise.cluster.errors import NO_ANSWER, ApiError
    from leafwise.discovery.cables import DiscoveryError

    try:
        yield
    except (DiscoveryError, ViewError) as error:
        raise click.ClickException(printable([str(error)])) from None
    except ApiError as error:
        text = str(error)
        if error.status == HTTPStatus.FORBIDDEN:
            text = f"{text.partition(': ')[0]}: ask an administrator for the role in docs/seeing.md"
            text += " (`leafwise explain` works without it)"
        elif error.status == HTTPStatus.UNAUTHORIZED:
            text = "the cluster does not accept your credentials: log in again, or check --context"
        elif error.status == NO_ANSWER and text.startswith("no answer from"):
            text = f"{text.partition(': ')[0]}: is the cluster up? Check KUBECONFIG and --context"
        raise click.ClickException(text) from None


def show(found: dict[str, Any], output: str, lines: Callable[[dict[str, Any]], Iterable[str]]) -> None:
    click.echo(json.dumps(found, indent=2) if output == "json" else printable(lines(found)))


def complete_workload(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    """It reads one namespace only, which is quick and which a researcher may."""
    from leafwise.cluster.errors import ApiError
    from leafwise.cluster.server import ApiServer
    from leafwise.views.lookup import as_typed
    from leafwise.views.own_namespace import workloads_in
    from leafwise.views.report import parts

    try:
        server = ApiServer.connect(ctx.params.get("context"))
        works = workloads_in(server, ctx.params.get("namespace") or server.default_namespace())
    except (ApiError, ViewError):
        return []
    names = {as_typed(work) if "/" in typed else parts(work)[2] for work in works}
    return sorted(name for name in names if name.startswith(typed))
