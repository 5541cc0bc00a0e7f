"""A real Prometheus for the demo's cluster, on simulated figures, with one port made sick."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server

from leafwise.sandbox.control_plane import free_ports
from leafwise.sandbox.demo.exporter import SICK_PORT_LABEL, SimulatedExporter
from leafwise.sandbox.demo.jobs import FINETUNE
from leafwise.sandbox.demo.stage import Stage
from leafwise.sandbox.errors import SandboxError
from leafwise.sandbox.programs import install

_LOOPBACK = "127.0.0.1"
_SCRAPE_SECONDS = 5
_WINDOW_SECONDS = 30


@contextmanager
def monitoring(stage: Stage) -> Iterator[list[str]]:
    """Yields commands to try next. If Prometheus cannot be installed there are none, and the demo goes on."""
    plane, narrator = stage.plane, stage.narrator
    narrator.step("Give the operator a Prometheus, and make one link sick")
    try:
        program = install(["prometheus"]) / "prometheus"
    except SandboxError as error:
        narrator.say(f"Prometheus could not be installed, so the demo goes on with nothing measured. {error}")
        yield []
        return
    rails = plane.client.get("Fabric", "compute")["spec"]["rails"]
    registry = CollectorRegistry()
    registry.register(SimulatedExporter(plane.client, rails))
    exporter, _ = start_http_server(0, _LOOPBACK, registry)
    try:
        address, config = f"{_LOOPBACK}:{free_ports(1)[0]}", plane.folder / "prometheus.yaml"
        config.write_text(_configuration(exporter.server_port))
        flags = [f"--config.file={config}", f"--storage.tsdb.path={plane.folder / 'prometheus'}"]
        prometheus = plane.processes.start("prometheus", [program, *flags, f"--web.listen-address={address}"])
        narrator.say(
            "Prometheus is real. Every figure in it is simulated: a GPU with a pod on it is busy, and a port "
            "has errors while its node's label says so."
        )
        node = stage.running(FINETUNE)[0]["spec"]["nodeName"]
        sicken = ("label", "node", node, f"{SICK_PORT_LABEL}={rails[3]}")
        narrator.command(f"kubectl {' '.join(sicken)}")
        plane.run("kubectl", *sicken)
        source = [f"--prometheus-url=http://{address}", f"--prometheus-window={_WINDOW_SECONDS}"]
        narrator.command(f"leafwise run {source[0]} &")
        stage.operator.restart(*stage.operator.flags, *source)
        if not prometheus.running:
            narrator.say("Prometheus has exited, so the demo goes on with nothing measured.")
            yield []
            return
        narrator.say("Within a minute, the dashboard shows the link under Health and Diagnoses.")
        yield [
            f"leafwise diagnose {FINETUNE.name} {' '.join(source)}",
            f"kubectl label node {node} {SICK_PORT_LABEL}-    # repairs the link",
        ]
    finally:
        exporter.shutdown()
        exporter.server_close()


def _configuration(exporter_port: int) -> str:
    job = {"job_name": "simulated", "static_configs": [{"targets": [f"{_LOOPBACK}:{exporter_port}"]}]}
    return json.dumps({"global": {"scrape_interval": f"{_SCRAPE_SECONDS}s"}, "scrape_configs": [job]})
