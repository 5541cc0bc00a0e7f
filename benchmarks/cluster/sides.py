"""The ways to run the same gang that are compared, and what each needs on the cluster for its turn."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

from benchmarks.cluster import kueue
from benchmarks.cluster.bench import Bench, gang, manifest
from leafwise.sandbox import Json, wait_for
from tests.integrations.webhook import NAME


class Side(StrEnum):
    PLAIN = "plain"
    """An Indexed Job, with nothing installed."""
    WITH_SERVICE = "plain with a Service"
    """The same, with the headless Service that gives a TrainingJob's workers their names."""
    KUEUE = "Kueue"
    LEAFWISE = "Leafwise"
    """A TrainingJob."""
    GATED = "Leafwise gated"
    """The same, without the webhook that pins pods as they are created."""
    LABELLED = "Leafwise labelled"
    """The plain Job, with the class label."""

    @property
    def has_leafwise(self) -> bool:
        return self in (Side.LEAFWISE, Side.GATED, Side.LABELLED)


def job(side: Side, name: str, app: str, workers: int) -> list[Json]:
    """All that a user would apply for one job."""
    made = gang(name, app, workers, plain=side not in (Side.LEAFWISE, Side.GATED))
    template = made["spec"]["template"]
    if side is Side.LABELLED:
        template["metadata"]["labels"]["leafwise.dev/class"] = "bulk"
    elif side is Side.KUEUE:
        made["metadata"]["labels"] = kueue.JOB_LABELS
        template["metadata"]["annotations"] = kueue.POD_ANNOTATIONS
    elif side is Side.WITH_SERVICE:
        template["spec"]["subdomain"] = name
        selector = {"batch.kubernetes.io/job-name": name}
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
        return [manifest("v1", "Service", name, spec), made]
    return [made]


@contextmanager
def turn(bench: Bench, side: Side, kueue_command: str | None) -> Iterator[None]:
    """Leafwise and Kueue are installed only for their own turns. Afterwards the cluster is empty again."""
    if side.has_leafwise:
        with _leafwise(bench, pins=side is not Side.GATED):
            yield
    elif side is Side.KUEUE:
        assert kueue_command
        with kueue.running(bench, kueue_command):
            yield
    else:
        yield
    bench.empty()


@contextmanager
def _leafwise(bench: Bench, *, pins: bool) -> Iterator[None]:
    client = bench.client
    with bench.installed() as flags:
        if flags and not pins:
            found = client.get("MutatingWebhookConfiguration", NAME)
            kept = [each for each in found["webhooks"] if not each["name"].startswith("pinned.")]
            client.patch("MutatingWebhookConfiguration", NAME, {"webhooks": kept})
        served = bench.operator.log().count("Serving the certificate")
        bench.operator.start(*flags)
        wait_for(lambda: not flags or bench.operator.log().count("Serving the certificate") > served)
        wait_for(
            lambda: client.get("Fabric", "compute")["status"]["nodes"] == len(bench.nodes),
            not_yet=(KeyError,),
        )
        yield
        bench.operator.kill()
