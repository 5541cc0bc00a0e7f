"""Exporters that a test controls, a real Prometheus that scrapes them, and a gateway in front of it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.error import HTTPError

from tests.support.cluster import Cluster
from tests.support.jobs import edit, wire
from tests.telemetry.exporters import Live, Machine, Series, address, node_series
from tests.telemetry.servers import Handler, fetch, prometheus, reply, serving

TOKEN = "s3cr3t-token"


@dataclass
class World:
    """What the exporters show, and a gateway in front of Prometheus that can be made to fail."""

    machines: dict[str, Machine] = field(default_factory=dict)
    extra: list[Series] = field(default_factory=list)
    failure: str = ""
    queries: list[str] = field(default_factory=list)
    ended: threading.Event = field(default_factory=threading.Event)
    upstream: str = ""
    flags: tuple[str, ...] = ()

    def series(self) -> Iterator[Series]:
        for number, (node, machine) in enumerate(list(self.machines.items())):
            yield from node_series(node, number, machine, "address")
        yield from self.extra

    def gateway(self, handler: Handler) -> None:
        self.queries.append(handler.path)
        if self.failure == "hung":
            self.ended.wait()
        elif self.failure == "rubbish":
            reply(handler, f"<html>{handler.headers}</html>")
        elif not self.failure:
            try:
                reply(handler, fetch(self.upstream + handler.path))
            except HTTPError as error:
                reply(handler, error.read(), error.code)

    def add(self, cluster: Cluster, *sizes: int) -> None:
        for number, node in enumerate(wire(cluster, *sizes)):
            status = {"addresses": [{"type": "InternalIP", "address": address(number)}]}
            cluster.patch("Node", node, {"status": status}, subresource="status")
            self.machines[node] = Machine()
        edit(cluster, "Fabric", "compute", linkGbps=400, transport="InfiniBand")

    def await_polls(self, cluster: Cluster, count: int) -> None:
        self.queries.clear()
        cluster.wait_for(lambda: sum("node_uname_info" in path for path in self.queries) > count)


@contextmanager
def measured_world(folder: Path) -> Iterator[World]:
    world, token = World(), folder / "token"
    token.write_text(TOKEN)
    with (
        serving(Live(world.series)) as exporter,
        prometheus(targets=[exporter]) as world.upstream,
        serving(world.gateway) as gateway,
    ):
        settings = (f"url=http://{gateway}", "window=5", f"token-file={token}")
        world.flags = tuple(f"--prometheus-{each}" for each in settings)
        yield world
        world.ended.set()
