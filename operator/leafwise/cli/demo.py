"""``leafwise demo``: the whole product on a throw-away local control plane."""

import os
import shlex
import signal
import sysconfig
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import click

from leafwise.api.crds import all_crds
from leafwise.api.names import TRAINING_JOB_LABEL
from leafwise.cli.dashboard import LOOPBACK
from leafwise.cli.viewing import one_line_errors
from leafwise.discovery.load import load_fabric
from leafwise.sandbox import ControlPlane, SandboxError, WaitTimeout
from leafwise.sandbox.demo.exits import EXIT_LABEL, end_labelled_pods
from leafwise.sandbox.demo.narrator import Narrator
from leafwise.sandbox.demo.one_group import OneGroup
from leafwise.sandbox.demo.stage import Stage
from leafwise.sandbox.demo.story import Story
from leafwise.sandbox.operator_process import OperatorProcess

_NOTICE = "This is a demo. Its nodes and pods are simulated, and so is every measurement."


@click.command("demo")
@click.option("--keep", is_flag=True, help="Stay up until Ctrl-C, with the dashboard, for your own kubectl.")
@click.option(
    "--fabric",
    type=click.Path(path_type=Path),
    help="Skip the tour, and stay up with empty 8-GPU nodes cabled as in this Fabric manifest or dump.",
)
@click.option(
    "--prometheus/--no-prometheus",
    default=True,
    help="With --keep and no --fabric, also run a Prometheus on simulated figures. It is on by default.",
)
def command(keep: bool, fabric: Path | None, prometheus: bool) -> None:
    """Run the whole product on a throw-away local control plane.

    It needs neither root, Docker nor a cluster, and does not touch your kubeconfig. The first run downloads
    Kubernetes (about 170 MB) into ~/.cache/leafwise, or into LEAFWISE_CACHE_DIR. Prometheus is downloaded
    there too, and the demo goes on without it if that fails.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with one_line_errors():
        cabling = load_fabric(fabric) if fabric else None
    narrator = Narrator()
    narrator.step("Start a Kubernetes control plane on this machine")
    narrator.say(
        "etcd, kube-apiserver, kube-scheduler and kube-controller-manager are real. "
        "The kubelet is simulated, so no container runs."
    )
    try:
        with ControlPlane(crds=all_crds()) as plane, ExitStack() as extras:
            stage = Stage(plane, OperatorProcess(plane), narrator)
            with _showing_the_log(stage):
                suggestions = stage.open_on(*cabling) if cabling else Story(stage).tell()
                if keep and prometheus and not cabling:
                    from leafwise.sandbox.demo.monitoring import monitoring

                    # Its first window of samples fills while the second story is told.
                    suggestions = [*extras.enter_context(monitoring(stage)), *suggestions]
            if not cabling:
                _visit_one_group(narrator)
            if keep := keep or bool(cabling):
                _stay_up(stage, suggestions)
    except SandboxError as error:
        raise click.ClickException(str(error)) from None
    click.echo("\nEverything has been stopped." + ("" if keep else " To look around: leafwise demo --keep"))


@contextmanager
def _showing_the_log(stage: Stage) -> Iterator[None]:
    """Adds the end of the operator's log to a timeout, as it is about to be deleted with everything else."""
    try:
        yield
    except WaitTimeout as error:
        tail = "\n".join(stage.operator.log().splitlines()[-20:])
        raise SandboxError(f"{error}. The operator's log ends:\n{tail}") from None


def _visit_one_group(narrator: Narrator) -> None:
    """It has a control plane of its own, so that the first cluster can stay up as its story left it."""
    with ControlPlane(crds=all_crds()) as plane:
        stage = Stage(plane, OperatorProcess(plane), narrator)
        with _showing_the_log(stage):
            OneGroup(stage).tell()
    narrator.show([""])
    narrator.say("The second cluster has been stopped.")


def _stay_up(stage: Stage, suggestions: list[str]) -> None:
    from leafwise.cluster.server import ApiServer
    from leafwise.views.dashboard.server import serving

    plane, narrator = stage.plane, stage.narrator
    os.environ["KUBECONFIG"] = str(plane.kubeconfig)
    # `make demo` installs the command where no shell looks for it.
    programs = os.pathsep.join((sysconfig.get_path("scripts"), str(plane.bin)))
    with (
        suppress(KeyboardInterrupt),
        one_line_errors(),
        serving(ApiServer.connect(), LOOPBACK, 0, notice=_NOTICE) as url,
    ):
        narrator.step("Your turn, in a browser and in another terminal")
        narrator.show(
            [
                f"The dashboard is at {url}",
                "",
                f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}",
                f'export PATH={shlex.quote(programs)}:"$PATH"',
                *suggestions,
                "",
                "A simulated pod runs until you give it an exit code. To finish a job,",
                "or to fail one pod:",
                f"kubectl label pods -l {TRAINING_JOB_LABEL}=JOB {EXIT_LABEL}=0",
                f"kubectl label pod POD {EXIT_LABEL}=1",
                "",
                "Ctrl-C here stops everything.",
            ]
        )
        while True:
            stage.check_running()
            end_labelled_pods(plane, narrator)
            time.sleep(1)
