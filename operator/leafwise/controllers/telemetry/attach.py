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
        telemetry = Telemetry(loop, self.source, self.runs_slo_queries) if self.source else None
        if telemetry:
            # First, so that its conditions are there before any status is written.
            loop.reporters.insert(0, telemetry)
        if self.metrics_address:
            host, port = self.metrics_address
            metrics = Metrics(loop, telemetry)
            try:
                metrics.serve(host, port)
            except OSError as error:
                raise SystemExit(f"Error: cannot serve metrics on {host}:{port}: {error.strerror}") from None
