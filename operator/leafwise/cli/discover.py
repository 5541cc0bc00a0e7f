"""``leafwise discover``: what a site has in, a Fabric out."""

import json
import re
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial

import click
import yaml

from leafwise.api.base import API_VERSION, Json
from leafwise.api.fabric import Transport
from leafwise.api.network import Role
from leafwise.discovery.assemble import fabric_spec
from leafwise.discovery.cables import CableSurvey, DiscoveryError
from leafwise.discovery.differences import compare
from leafwise.discovery.formats import read_cables
from leafwise.discovery.links import weak_links
from leafwise.discovery.selection import select_ports
from leafwise.discovery.sources import InputFile, read_argument
from leafwise.discovery.table import Columns
from leafwise.fabric import audit, hostlist
from leafwise.fabric.capacity import oversubscription
from leafwise.fabric.errors import FabricError
from leafwise.fabric.graph import FabricGraph, build_graph
from leafwise.fabric.matching import match_nodes

_DNS_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
# `kubectl apply` copies the object into an annotation, and annotations hold this much in all.
_APPLY_LIMIT_BYTES = 256 * 1024
_MOST_FINDINGS_SHOWN = 200
_MOST_LIST_LENGTH = 2000


def _object_name(_context: click.Context, _parameter: click.Parameter, name: str | None) -> str | None:
    if name is not None and (len(name) > 63 or not re.fullmatch(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*", name)):
        raise click.BadParameter(
            f"{name!r} cannot name a Fabric: use up to 63 lower-case letters, digits and '-'"
        )
    return name


class _AnyCase(click.Choice[str]):
    """Click's own would show the choices in lower case, which is not how a Fabric spells them."""

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return super().convert(
            {each.lower(): each for each in self.choices}.get(value.lower(), value), param, ctx
        )


@click.command("discover")
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option("--name", callback=_object_name, help="The Fabric's name.  [default: the role, in lower case]")
@click.option(
    "--role",
    type=_AnyCase([role.value for role in Role]),
    default=Role.COMPUTE.value,
    show_default=True,
    help="What the network carries.",
)
@click.option(
    "--transport",
    type=_AnyCase([transport.value for transport in Transport]),
    help="The link technology, where the files do not show it.",
)
@click.option(
    "--device",
    "devices",
    metavar="PATTERN",
    multiple=True,
    help="Take only the host ports with such a name, as in 'mlx5_[0-3]'. Repeat it for several.",
)
@click.option("--host-column", metavar="HEADING", help="A table's column of host names.")
@click.option("--device-column", metavar="HEADING", help="A table's column of the hosts' port names.")
@click.option(
    "--switch-column",
    "switch_columns",
    metavar="HEADING",
    multiple=True,
    help="A table's column of leaves. Repeat it for each tier above.",
)
@click.option(
    "--hosts",
    metavar="PATTERN",
    multiple=True,
    help="Which devices of a cable list or a topology.dot are hosts, as in 'gpu*'. Repeat it for several.",
)
@click.option(
    "--topology", metavar="NAME", help="Which one of a Slurm topology.yaml.  [default: the cluster's default]"
)
@click.option(
    "--plan",
    metavar="FILE",
    help="List where the cables differ from this plan. Flags for columns, hosts and topology describe it.",
)
@click.option("--nodes", metavar="FILE", help="Audit the hosts against the output of `kubectl get nodes`.")
@click.option("--strict", is_flag=True, help="Exit with 1 if the audit has a finding.")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["yaml", "json"]),
    default="yaml",
    show_default=True,
    help="The format.",
)
def command(
    files: tuple[str, ...],
    name: str | None,
    role: str,
    transport: str | None,
    devices: tuple[str, ...],
    host_column: str | None,
    device_column: str | None,
    switch_columns: tuple[str, ...],
    hosts: tuple[str, ...],
    topology: str | None,
    plan: str | None,
    nodes: str | None,
    strict: bool,
    output: str,
) -> None:
    """Print a Fabric from what a site has, and warn of wrong cables.

    It reads ibnetdiscover, iblinkinfo, lldpctl (json, json0 or keyvalue, saved as HOST.json), Slurm's
    topology.conf, topology.yaml and `scontrol show topology`, Cumulus' topology.dot, and CSV, including
    NetBox's cables and UFM's NDT. Several files of one kind make one Fabric. With no FILE, or with -, it
    reads standard input.

    \b
    Examples:
      leafwise discover dump.txt | kubectl apply -f -
      leafwise discover lldp/*.json --role Storage --device ens1np0
      leafwise discover dump.txt --plan cables.csv --strict > fabric.yaml
    """
    if not files and sys.stdin.isatty():
        raise click.UsageError("give a FILE, or pipe the output of ibnetdiscover in")
    name = name or role.lower()
    try:
        columns = Columns(host_column, device_column, switch_columns)
        read_described = partial(read_cables, columns=columns, topology=topology, hosts=hosts)
        sources = [read_argument(file) for file in dict.fromkeys(files or ["-"])]
        survey = read_cables(sources) if plan else read_described(sources)
        if plan:
            survey = _against_plan(survey, plan, read_described([read_argument(plan)]), devices)
        survey = select_ports(survey, devices)
        chosen = {"role": Role(role), "transport": Transport(transport) if transport else survey.transport}
        spec = fabric_spec(survey).model_copy(update=chosen)
        graph = build_graph(name, spec)
        unmatched = _unmatched(graph, read_argument(nodes)) if nodes else []
    except (DiscoveryError, FabricError) as error:
        raise click.ClickException(str(error)) from None

    fabric = {"apiVersion": API_VERSION, "kind": "Fabric", "metadata": {"name": name}, "spec": spec.to_json()}
    findings = [*survey.findings, *audit.audit(graph, weak_links(survey))]
    warnings = [*survey.warnings, *unmatched]
    warnings += (f"{each.type}: {each.message}" for each in audit.sample(findings, _MOST_FINDINGS_SHOWN))
    if len(findings) > _MOST_FINDINGS_SHOWN:
        warnings.append(f"{len(findings) - _MOST_FINDINGS_SHOWN} more findings are not shown")
    warnings += (
        f"Oversubscribed: {ratio} on {len(leaves)} of {len(graph.leaves)} leaves: {_brief(leaves)}"
        for ratio, leaves in oversubscription(graph).items()
    )
    if len(json.dumps(fabric, separators=(",", ":"))) > _APPLY_LIMIT_BYTES - 1024:
        warnings.append("this Fabric is too large for plain `kubectl apply`; add --server-side")
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)
    _print(fabric, graph, output)
    if strict and (findings or unmatched):
        raise click.ClickException(f"the audit has {len(findings) + len(unmatched)} finding(s)")


def _against_plan(survey: CableSurvey, file: str, plan: CableSurvey, devices: tuple[str, ...]) -> CableSurvey:
    """The survey, with its differences from the plan among its findings."""
    if not plan.host_cables:
        raise DiscoveryError("; ".join([f"{file}: no named host is cabled to a switch", *plan.warnings]))
    compared = survey
    if devices:
        compared = select_ports(survey, devices)
        # The plan may have other names for the ports, or none.
        with suppress(DiscoveryError):
            plan = select_ports(plan, devices)
    findings, assumed = compare(compared, plan)
    return replace(
        survey,
        warnings=(*survey.warnings, *(f"{file}: {warning}" for warning in (*plan.warnings, *assumed))),
        findings=(*survey.findings, *plan.findings, *findings),
    )


def _node_names(listing: InputFile) -> list[str]:
    """The listing is kubectl's table, or what `-o name` gives."""
    rows = [line.split() for _, line in listing.lines() if line]
    column = 0
    for index, row in enumerate(rows):
        headings = [word.upper() for word in row]
        if "NAME" in headings:
            column = headings.index("NAME")
            rows = [each for each in rows[index:] if each != row]
            break
    return [row[column].removeprefix("node/") for row in rows if len(row) > column]


def _unmatched(graph: FabricGraph, listing: InputFile) -> list[str]:
    nodes = _node_names(listing)
    odd = [node for node in nodes if not hostlist.HOST_NAME.fullmatch(node) or len(node) > 253]
    if odd:
        raise DiscoveryError(f"{listing.name}: {odd[0][:64]!r} is no Node; use `kubectl get nodes -o name`")
    match = match_nodes(graph.among(nodes), nodes)
    lists = {"HostWithoutNode": match.hosts_without_node, "NodeWithoutHost": match.nodes_without_host}
    return [f"{kind}: {len(names)} in all: {_brief(names)}" for kind, names in lists.items() if names]


def _brief(names: list[str]) -> str:
    text = hostlist.compress(names)
    return text if len(text) <= _MOST_LIST_LENGTH else f"{text[:_MOST_LIST_LENGTH]}..."


def _print(fabric: Json, graph: FabricGraph, output: str) -> None:
    if output == "json":
        click.echo(json.dumps(fabric, indent=2))
        return
    click.echo(
        f"# hosts: {len(graph.attachments)}, rails: {len(graph.rails)}, "
        f"leaves: {len(graph.leaves)}, leaf groups: {len(graph.groups)}"
    )
    click.echo(_yaml(fabric), nl=False)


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
