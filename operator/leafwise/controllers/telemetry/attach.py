"""Adds to a loop whichever of the poller and the metrics server were asked for."""

from dataclasses import dataclass

from leafwise.controllers.loop import Loop
from leafwise.controllers.telemetry.controller import Telemetry
from leafwise.controllers.telemetry.metrics import Metrics
from leafwise.telemetry.source import Source


@dataclass(frozen=True, kw_only=True)
class Observability:
    source: Source | None = None
    runs_slo_queries: bool = False
    metrics_address: tuple[str, int] | None = None

    def attach(self, loop: Loop) -> None:
        context, telemetry = loop.context, None
        if self.source:
            telemetry = Telemetry(
                context, loop.post, loop.fabrics.set_links, self.source, self.runs_slo_queries
            )
            # First, so that its conditions are there before any status is written.
            loop.parts.insert(0, telemetry)
        if self.metrics_address:
            host, port = self.metrics_address
            # Looked up at each scrape, since an election is attached later.
            metrics = Metrics(context, loop.post, lambda: loop.leads(), telemetry)
            context.observers.append(metrics)
            try:
                metrics.serve(host, port)
            except OSError as error:
                raise SystemExit(f"Error: cannot serve metrics on {host}:{port}: {error.strerror}") from None
