"""Whether this replica can still decide. If not, /healthz fails and it gives up the Lease.

A restart cannot fix the API server, so a symptom counts only for as long as the server itself answers.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable

from leafwise.cluster.errors import ApiError
from leafwise.cluster.server import ApiServer
from leafwise.records.resources import NAMESPACES

logger = logging.getLogger(__name__)

_LOOKS_PER_PATIENCE = 12


class Watchdog:
    def __init__(
        self, server: ApiServer, patience: float, symptoms: Callable[[float], Iterable[str]]
    ) -> None:
        """`symptoms` is given the monotonic time of the last look, and says what is wrong now."""
        self._server = server
        self._patience = patience
        self._symptoms = symptoms
        self._since: dict[str, float] = {}
        self._faults: list[str] = []
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="watchdog", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    @property
    def fault(self) -> str:
        """Empty while all is well."""
        return "; ".join(self._faults) if self._thread.is_alive() else "the watchdog is dead"

    def _run(self) -> None:
        looked_at = time.monotonic()
        while not self._stopped.wait(self._patience / _LOOKS_PER_PATIENCE):
            symptoms, now = list(self._symptoms(looked_at)), time.monotonic()
            counted = symptoms if symptoms and self._server_answers() else self._faults
            self._since = {each: self._since.get(each, now) for each in counted if each in symptoms}
            faults = [each for each, since in self._since.items() if now - since >= self._patience]
            before, self._faults, looked_at = self._faults, faults, now
            if faults and faults != before:
                logger.error("Unhealthy: %s", self.fault)
            elif before and not faults:
                logger.info("Healthy again")

    def _server_answers(self) -> bool:
        try:
            self._server.probe(NAMESPACES)
        except ApiError:
            return False
        return True
