"""A long run: python -m tests.chaos --faults 1000 --seed 1"""

import time

import click

from leafwise.api.crds import all_crds
from leafwise.sandbox import ControlPlane
from tests.chaos.faults import QUICK_FAULTS, SLOW_FAULTS
from tests.chaos.harness import SITUATIONS, Chaos
from tests.integrations.webhook import WebhookRelease
from tests.support.chart import install_chart
from tests.support.cluster import Cluster

FAULTS = QUICK_FAULTS | SLOW_FAULTS


@click.command()
@click.option("--faults", default=1000, show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option(
    "--without",
    multiple=True,
    type=click.Choice([*FAULTS, *SITUATIONS]),
    help="Leave out this kind of fault, or this situation. It can be repeated.",
)
@click.option(
    "--webhook/--no-webhook",
    default=True,
    show_default=True,
    help="Without it no pod is pinned as it is created, and every pod is ungated by a patch.",
)
def main(faults: int, seed: int, without: tuple[str, ...], webhook: bool) -> None:
    if FAULTS.keys() <= set(without):
        raise click.UsageError("--without leaves no fault.")
    began = time.monotonic()
    with ControlPlane(crds=all_crds(), harsh=True) as plane:
        install_chart(plane)
        cluster = Cluster(plane)
        release = WebhookRelease(cluster, plane.folder) if webhook else None
        if release:
            release.install()
        with Chaos(cluster, seed, without, release) as chaos:
            try:
                chaos.start_canaries()
                for number in range(1, faults + 1):
                    chaos.inject(chaos.draw(FAULTS))
                    if number % 50 == 0:
                        click.echo(f"{number} of {faults} faults, {time.monotonic() - began:.0f} s", err=True)
                chaos.verify()
            finally:
                report(chaos, time.monotonic() - began)
    click.echo("Every promise held.")


def report(chaos: Chaos, seconds: float) -> None:
    """Says what was injected, and how often each check was put to the test."""
    click.echo(f"{chaos.injected.total()} faults in {seconds:.0f} s, {chaos.auditor.events} events audited")
    click.echo(", ".join(f"{count} {fault}" for fault, count in chaos.injected.most_common()))
    troubled = sum(replica.proxy.troubled_requests for replica in chaos.replicas)
    click.echo(f"{troubled} slow or failed dry runs and reads, {chaos.tenant.stored.total()} hostile objects")
    for check in sorted(chaos.auditor.checks, key=lambda check: check.promise):
        seen = ", ".join(f"{count} {situation}" for situation, count in check.seen.items())
        click.echo(f"promise {check.promise}, {check.title}: {'BROKEN after ' * bool(check.breaches)}{seen}")


main()
