"""``leafwise demo``: the whole product on a throw-away local control plane."""

import os
import shlex
import signal
import time
from contextlib import suppress

import click

from leafwise.api.crds import all_crds
from leafwise.cli.dashboard import LOOPBACK
from leafwise.cli.viewing import one_line_errors
from leafwise.sandbox import ControlPlane, SandboxError, WaitTimeout
from leafwise.sandbox.demo.narrator import Narrator
from leafwise.sandbox.demo.story import Story
from leafwise.sandbox.operator_process import OperatorProcess


@click.command("demo")
@click.option("--keep", is_flag=True, help="Stay up until Ctrl-C, with the dashboard, for your own kubectl.")
def command(keep: bool) -> None:
    """Run the whole product on a throw-away local control plane.

    It needs neither root, Docker nor a cluster, and does not touch your kubeconfig. The first run downloads
    Kubernetes (about 170 MB) into ~/.cache/leafwise, or into LEAFWISE_CACHE_DIR.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    narrator = Narrator()
    narrator.step("Start a Kubernetes control plane on this machine")
    narrator.say(
        "etcd, kube-apiserver, kube-scheduler and kube-controller-manager are real. "
        "The kubelet is played, so no container runs."
    )
    try:
        with ControlPlane(crds=all_crds()) as plane:
            operator = OperatorProcess(plane)
            try:
                Story(plane, operator, narrator).tell()
            except WaitTimeout as error:
                # The log is about to be deleted with everything else.
                tail = "\n".join(operator.log().splitlines()[-20:])
                raise SandboxError(f"{error}. The operator's log ends:\n{tail}") from None
            if keep:
                _stay_up(plane, operator, narrator)
    except SandboxError as error:
        raise click.ClickException(str(error)) from None
    click.echo("\nEverything has been stopped." + ("" if keep else " To look around: leafwise demo --keep"))


def _stay_up(plane: ControlPlane, operator: OperatorProcess, narrator: Narrator) -> None:
    from leafwise.cluster.client import Client
    from leafwise.views.dashboard.server import serving

    os.environ["KUBECONFIG"] = str(plane.kubeconfig)
    with suppress(KeyboardInterrupt), one_line_errors(), serving(Client(), LOOPBACK, 0) as url:
        narrator.step("Your turn, in a browser and in another terminal")
        narrator.show(
            [
                f"The dashboard is at {url}",
                "",
                f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}",
                f'export PATH={shlex.quote(str(plane.bin))}:"$PATH"',
                "kubectl get leafwise",
                "leafwise map",
                "leafwise explain finetune",
                "kubectl scale inferencejob chat --replicas 200",
                "leafwise explain chat",
                f"kubectl delete -f {shlex.quote(str(plane.folder / 'finetune.yaml'))}",
                "",
                "Ctrl-C here stops everything.",
            ]
        )
        while True:
            plane.check_running()
            operator.check_running()
            time.sleep(1)
