"""A PlacementPolicy from a manifest, for the commands that need no cluster."""

from pathlib import Path

import click

from leafwise.api.policy import NAME, ONLY_NAME, PlacementPolicySpec
from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.load import checked_spec, objects_of_kind
from leafwise.discovery.sources import read_file


def load_policy(path: Path) -> PlacementPolicySpec:
    """The file may hold other objects too. Raises ClickException."""
    try:
        source = read_file(path)
        policies = objects_of_kind(source, "PlacementPolicy")
        if len(policies) != 1:
            raise DiscoveryError(f"{source.name} has {len(policies)} objects of kind PlacementPolicy, not 1")
        metadata = policies[0].get("metadata")
        name = metadata.get("name", NAME) if isinstance(metadata, dict) else NAME
        if name != NAME:
            raise DiscoveryError(f"{source.name}: PlacementPolicy {name}: {ONLY_NAME}")
        return checked_spec(source, PlacementPolicySpec, policies[0].get("spec") or {})
    except DiscoveryError as error:
        raise click.ClickException(str(error)) from None
