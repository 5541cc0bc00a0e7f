"""A long run: python -m tests.chaos --faults 1000 --seed 1"""

import click

from leafwise.api.crds import all_crds
from leafwise.sandbox import ControlPlane
from tests.chaos.harness import QUICK_FAULTS, SLOW_FAULTS, Chaos
from tests.support.chart import install_chart
from tests.support.cluster import Cluster


@click.command()
@click.option("--faults", default=1000, show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(faults: int, seed: int) -> None:
    with ControlPlane(crds=all_crds()) as plane:
        install_chart(plane)
        cluster = Cluster(plane)
        with Chaos(cluster, seed) as chaos:
            try:
                chaos.start_canaries()
                for number in range(1, faults + 1):
                    chaos.inject(chaos.draw(QUICK_FAULTS | SLOW_FAULTS))
                    assert not chaos.auditor.violations, chaos.auditor.violations[:3]
                    if number % 100 == 0:
                        click.echo(f"{number} of {faults} faults", err=True)
                chaos.verify()
            except AssertionError:
                click.echo(cluster.describe(), err=True)
                for replica in chaos.replicas:
                    click.echo(f"--- {replica.name}\n{replica.process.log()[-20_000:]}", err=True)
                raise
            finally:
                gangs = sum(replica.process.log().count(": Started: ") for replica in chaos.replicas)
                done, events = chaos.injected.total(), chaos.auditor.events
                click.echo(f"{done} faults, {gangs} gangs started, {events} pod events")
                click.echo(", ".join(f"{count} {fault}" for fault, count in chaos.injected.most_common()))
    click.echo("Every promise held.")


main()
