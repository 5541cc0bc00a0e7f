"""The command's entry point. A subcommand is imported only when it runs, so that ``--help`` is instant."""

from difflib import get_close_matches
from importlib import import_module

import click

from leafwise import __version__

# Each name is a module of this package that defines ``command``.
SUMMARIES = {
    "advise": "Say what isolation costs here, and which policy would cost less.",
    "agent": "Report this node's cables, for a Fabric's discovery.agent.",
    "calibrate": "Fit the traffic model to an nccl-tests log.",
    "dashboard": "Serve a live, read-only page of the fabric and its work.",
    "demo": "Run the whole product on a throw-away local control plane.",
    "diagnose": "Name what slows a job down, from Prometheus.",
    "discover": "Print a Fabric from a dump, LLDP, a Slurm file or a table.",
    "explain": "Say why a job waits and what would start it, or why it runs there.",
    "lanes": "Print the switch and NIC settings that the policy's lanes assume.",
    "map": "Show who is on which leaf group.",
    "plan": "Show where manifests would land, without applying them.",
    "release": "The way out: lift every gate and detach workloads.",
    "run": "Run the operator.",
    "simulate": "Replay a job trace on a fabric under several policies.",
    "teams": "Show each team's guarantee, use, borrowing and waiting work.",
    "telemetry": "Show which metrics Prometheus has, and for how many nodes.",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES:
            return None
        command: click.Command = import_module(f"leafwise.cli.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Click suggests only from the commands that are loaded."""
        unknown = args[0] not in SUMMARIES and not args[0].startswith("-") and not ctx.resilient_parsing
        if unknown and (close := get_close_matches(args[0], SUMMARIES, 1)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(sorted(SUMMARIES.items()))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="leafwise")
def main() -> None:
    """Fabric-aware scheduling for Kubernetes."""
