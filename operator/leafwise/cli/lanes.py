"""``leafwise lanes``: the network's settings that the policy's lanes assume."""

from pathlib import Path

import click

from leafwise.api import policy
from leafwise.cli.connection import connected, context_option
from leafwise.cli.policy_file import load_policy
from leafwise.cli.viewing import one_line_errors
from leafwise.views.lane_settings import opensm_settings, roce_settings

_WRITERS = {"opensm": opensm_settings, "roce": roce_settings}


@click.command("lanes")
@click.option(
    "--for",
    "target",
    type=click.Choice(list(_WRITERS), case_sensitive=False),
    required=True,
    help="Options for InfiniBand's subnet manager, or a script for RoCE NICs with a table for the switches.",
)
@click.option("--placement-policy", type=Path, metavar="FILE", help="Read this policy, and use no cluster.")
@context_option
def command(target: str, placement_policy: Path | None, context: str | None) -> None:
    """Print the settings that the PlacementPolicy's lanes assume.

    Leafwise cannot set a switch: apply them yourself, before the lanes go into the cluster's policy.
    """
    spec = load_policy(placement_policy) if placement_policy else _cluster_policy(context)
    if spec.partition.lanes is None:
        raise click.ClickException("the PlacementPolicy has no lanes: set spec.partition.lanes")
    with one_line_errors():
        click.echo(_WRITERS[target](spec.partition.lanes))


def _cluster_policy(context: str | None) -> policy.PlacementPolicySpec:
    from leafwise.records.resources import POLICIES

    with connected(context) as server:
        found = server.get(POLICIES, "", policy.NAME)
    if found is None:
        raise click.ClickException("the cluster has no PlacementPolicy: give --placement-policy FILE")
    return policy.PlacementPolicySpec.model_validate(found.get("spec") or {})
