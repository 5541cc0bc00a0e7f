"""``leafwise discover``: a fabric dump in, a Fabric out."""

import json
import re
import sys
from pathlib import Path

import click
import yaml

from leafwise.api.base import API_VERSION, Json
from leafwise.discovery.assemble import fabric_spec
from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.formats import read_cables
from leafwise.discovery.sources import Source, read_file, read_stream
from leafwise.fabric.graph import FabricError, build_graph

_DNS_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
# `kubectl apply` copies the object into an annotation, and annotations hold this much in all.
_APPLY_LIMIT_BYTES = 256 * 1024


def _object_name(_context: click.Context, _parameter: click.Parameter, name: str) -> str:
    if len(name) > 63 or not re.fullmatch(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*", name):
        raise click.BadParameter(
            f"{name!r} cannot name a Fabric: use up to 63 lower-case letters, digits and '-'"
        )
    return name


@click.command("discover")
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option(
    "--name", default="compute", show_default=True, callback=_object_name, help="The Fabric's name."
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(["yaml", "json"]),
    default="yaml",
    show_default=True,
    help="The format.",
)
def command(files: tuple[str, ...], name: str, output: str) -> None:
    """Print a Fabric from the output of ibnetdiscover.

    Several files, one for each subnet, make one Fabric. With no FILE, or with -, read standard input.

    \b
    Example:
      leafwise discover dump.txt | kubectl apply -f -
    """
    if not files and sys.stdin.isatty():
        raise click.UsageError("give a FILE, or pipe the output of ibnetdiscover in")
    try:
        survey = read_cables([_read(file) for file in dict.fromkeys(files or ["-"])])
        spec = fabric_spec(survey)
        graph = build_graph(name, spec)
    except (DiscoveryError, FabricError) as error:
        raise click.ClickException(str(error)) from None

    fabric = {"apiVersion": API_VERSION, "kind": "Fabric", "metadata": {"name": name}, "spec": spec.to_json()}
    warnings = list(survey.warnings)
    if len(json.dumps(fabric, separators=(",", ":"))) > _APPLY_LIMIT_BYTES - 1024:
        warnings.append("this Fabric is too large for plain `kubectl apply`; add --server-side")
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)
    if output == "json":
        click.echo(json.dumps(fabric, indent=2))
        return
    click.echo(
        f"# hosts: {len(graph.attachments)}, rails: {len(graph.rails)}, "
        f"leaves: {len(graph.leaves)}, leaf groups: {len(graph.groups)}"
    )
    click.echo(_yaml(fabric), nl=False)


def _read(file: str) -> Source:
    return read_stream("standard input", sys.stdin.buffer) if file == "-" else read_file(Path(file))


class _Dumper(yaml.SafeDumper):
    """Quotes more than PyYAML would: kubectl reads a bare ``y``, ``08`` or ``1e3`` as no string."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9_./-]+", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if plain else '"')

    def represent_items(self, items: list[object]) -> yaml.SequenceNode:
        on_one_line = all(isinstance(item, str) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=on_one_line)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)


def _yaml(fabric: Json) -> str:
    return yaml.dump(fabric, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=1_000_000)
