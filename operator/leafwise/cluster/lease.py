"""Leader election on a Lease.

The client's own election has no request timeout, so a leader on a hung connection would go on believing.
Here leading is a monotonic deadline that only a successful renewal moves, and that ends well before another
replica may take over. No clock is compared with another machine's.
"""

import logging
import math
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from leafwise.api.base import Json
from leafwise.cluster.client import Client
from leafwise.cluster.errors import ApiError
from leafwise.records.objects import Key
from leafwise.records.resources import LEASES

logger = logging.getLogger(__name__)

DURATION_SECONDS = 12
_LEADING_SECONDS = 8
_RENEW_SECONDS = 2
_POLL_SECONDS = 0.5
_KNOWN_SECONDS = 1.5


class Term(NamedTuple):
    number: int
    seized: bool
    """The last leader did not let go, so one of its writes could still be on its way."""


class Lease:
    def __init__(
        self, client: Client, key: Key, changed: Callable[[], object], fit: Callable[[], bool]
    ) -> None:
        """While it is not `fit` to lead, it lets the Lease run out."""
        self._fit = fit
        self._client = client
        self._key = key
        self._changed = changed
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._held: tuple[Term, float] = (Term(0, False), -math.inf)
        self._seen = ("", 0.0)
        self._number = (0, -math.inf)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="lease", daemon=True)

    @property
    def term(self) -> Term | None:
        """None unless this replica leads at this very moment."""
        term, until = self._held
        return term if time.monotonic() < until else None

    @property
    def current_number(self) -> int | None:
        """The number of the current term, whoever leads. None unless it is ours or has just been read."""
        term, (number, read_at) = self.term, self._number
        if term:
            return term.number
        return number if time.monotonic() < read_at + _KNOWN_SECONDS else None

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def next_term_if_free(self) -> Term | None:
        """The term that begins next, if nobody holds the Lease now. None if that is not known. It blocks."""
        try:
            lease = self._client.get(LEASES, *self._key)
        except ApiError:
            return None
        spec = lease["spec"] if lease else {}
        return None if spec.get("holderIdentity") else Term(spec.get("leaseTransitions", 0) + 1, seized=False)

    def start(self) -> None:
        self._thread.start()

    def resign(self) -> None:
        """Call it once nothing more will be written. The other replica then takes over at once."""
        self._stopped.set()
        self._thread.join(3)
        self._held = (self._held[0], -math.inf)
        with suppress(ApiError):
            lease = self._client.get(LEASES, *self._key)
            if lease and lease["spec"].get("holderIdentity") == self._identity:
                self._write(lease, {"holderIdentity": None})

    def _run(self) -> None:
        while not self._stopped.is_set():
            before = self.term
            try:
                if self._fit():
                    self._try()
            except ApiError as error:
                logger.log(logging.DEBUG if error.overtaken else logging.WARNING, "The Lease: %s", error)
            if self.term != before:
                self._changed()
            self._stopped.wait(_RENEW_SECONDS if self.term else _POLL_SECONDS)

    def _try(self) -> None:
        started, moment = time.monotonic(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        lease = self._client.get(LEASES, *self._key)
        if lease is None:
            # If it was deleted, its holder may still lead. So it is made for nobody, and must run out first.
            holder = "nobody" if self._seen[0] else None
            metadata = {"namespace": self._key[0], "name": self._key[1]}
            spec = {"holderIdentity": holder, "leaseTransitions": self._held[0].number}
            lease = self._client.create(LEASES, {"metadata": metadata, "spec": spec})
        if lease["metadata"]["resourceVersion"] != self._seen[0]:
            self._seen = (lease["metadata"]["resourceVersion"], time.monotonic())
        holder, number = lease["spec"].get("holderIdentity"), lease["spec"].get("leaseTransitions", 0)
        self._number = (number, started)
        renewal = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": DURATION_SECONDS,
            "renewTime": moment,
        }
        if holder == self._identity:
            term = self._held[0] if self._held[0].number == number else Term(number, seized=True)
        elif not holder or time.monotonic() - self._seen[1] >= DURATION_SECONDS:
            term = Term(number + 1, seized=bool(holder))
            renewal |= {"acquireTime": moment, "leaseTransitions": term.number}
        else:
            self._held = (self._held[0], -math.inf)
            return
        self._write(lease, renewal)
        self._held = (term, started + _LEADING_SECONDS)

    def _write(self, lease: Json, spec: Json) -> None:
        patch = {"metadata": {"resourceVersion": lease["metadata"]["resourceVersion"]}, "spec": spec}
        self._client.patch(LEASES, *self._key, patch)
