"""The process: kopf logs in, watches the kinds that users write, answers probes and handles signals.

Only event handlers are registered, so kopf adds no finalizer and stores nothing on the objects.
"""

import asyncio
import gc
import itertools
import logging
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kopf

from leafwise.cluster.client import ApiError, Client
from leafwise.cluster.lease import Lease
from leafwise.cluster.watch import Watch, deliver
from leafwise.controllers.context import Settings
from leafwise.controllers.health import Deliveries, Watchdog
from leafwise.controllers.leadership import Leadership
from leafwise.controllers.loop import Loop
from leafwise.controllers.offline import explained
from leafwise.controllers.telemetry.attach import Observability
from leafwise.controllers.webhook import serve_webhook
from leafwise.records.objects import Key, Object
from leafwise.records.store import Store

logger = logging.getLogger(__name__)

# The caches are large and have no cycles, so frequent collections would only pause decisions.
GC_THRESHOLD = 50_000


class _Forever:
    """Pauses between kopf's retries. With a finite list, it would exit after a minute of server errors."""

    def __iter__(self) -> Iterator[float]:
        return itertools.chain((0.2, 0.5, 1, 2), itertools.repeat(5))


@dataclass(frozen=True, kw_only=True)
class Ports:
    """Nothing listens unless its port is given."""

    address: str
    health: int | None = None
    webhook: int | None = None
    certificates: Path | None = None


def run(
    client: Client,
    settings: Settings,
    ports: Ports,
    observability: Observability,
    lease_key: Key | None,
    unhealthy_after: float,
) -> None:
    gc.set_threshold(GC_THRESHOLD)
    loop = Loop(client, settings)
    cache = loop.context.cache
    _check_access(client, cache.stores)
    observability.attach(loop)
    impatient = Client(client.context, timeout=3)
    lease = lease_key and Lease(impatient, lease_key, loop.wake, fit=lambda: not watchdog.fault)
    if lease:
        loop.leads = Leadership(loop.context, lease).leads
    watches = [
        Watch(client, store, loop.post, lists_only=store in cache.written_by_users) for store in cache.stores
    ]
    thread = threading.Thread(target=loop.run, name="loop", daemon=True)
    registry = kopf.OperatorRegistry()
    forwarded = [_forward_events(registry, store, loop) for store in cache.written_by_users]

    def symptoms(last_look: float) -> Iterator[str]:
        if not thread.is_alive():
            yield "the loop is dead"
        elif loop.busy_since < last_look:
            yield "the loop is hung"
        if lease and not lease.alive:
            yield "the election is dead"
        dead = [watch.store for watch in watches if watch.failing]
        for store in (*dead, *(each.store for each in forwarded if each.stalled(last_look))):
            yield f"the watch of {store.resource.plural} is dead"

    watchdog = Watchdog(impatient, unhealthy_after, symptoms)

    @kopf.on.login(registry=registry)
    def login(**_: Any) -> kopf.ConnectionInfo:
        return _connection(client)

    @kopf.on.startup(registry=registry)
    async def start(**_: Any) -> None:
        for watch in watches:
            watch.start()
        thread.start()
        watchdog.start()
        if lease:
            lease.start()

    @kopf.on.cleanup(registry=registry)
    async def stop(**_: Any) -> None:
        watchdog.stop()
        for watch in watches:
            watch.stop()
        loop.stop()
        await asyncio.to_thread(thread.join, 5)
        if lease and not thread.is_alive():
            await asyncio.to_thread(lease.release)

    @kopf.on.probe(id="deciding", errors=kopf.ErrorsMode.PERMANENT, registry=registry)
    async def deciding(**_: Any) -> bool:
        if fault := watchdog.fault:
            raise kopf.PermanentError(fault)
        return cache.synced and (not lease or lease.term is not None)

    kopf_settings = _kopf_settings()
    if ports.webhook and ports.certificates:
        serve_webhook(registry, kopf_settings, ports.address, ports.webhook, ports.certificates)
    host = f"[{ports.address}]" if ":" in ports.address else ports.address
    endpoint = f"http://{host}:{ports.health}/healthz" if ports.health else None
    kopf.run(
        registry=registry,
        settings=kopf_settings,
        standalone=True,
        clusterwide=True,
        liveness_endpoint=endpoint,
    )


def _forward_events(registry: kopf.OperatorRegistry, store: Store[Object], loop: Loop) -> Deliveries:
    deliveries = Deliveries(store)

    @kopf.on.event(
        store.resource.api_version, store.resource.plural, id=store.resource.plural, registry=registry
    )
    async def forward(event: kopf.RawEvent, **_: Any) -> None:
        deliveries.delivered(int(event["object"]["metadata"]["resourceVersion"]))
        deliver(store, loop.post, event["type"], dict(event["object"]))

    return deliveries


def _kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.networking.error_backoffs = _Forever()
    settings.networking.connect_timeout = 5
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.queueing.idle_timeout = 0.5
    return settings


def _connection(client: Client) -> kopf.ConnectionInfo:
    """The same cluster and credentials as the client's. kopf's own login would prefer in-cluster ones."""
    client.reconnect()
    settings = client.settings
    scheme, _, token = (client.authorization() or "").partition(" ")
    return kopf.ConnectionInfo(
        server=settings.host,
        ca_path=settings.ssl_ca_cert,
        insecure=not settings.verify_ssl,
        scheme=scheme or None,
        token=token or None,
        certificate_path=settings.cert_file,
        private_key_path=settings.key_file,
        proxy_url=settings.proxy,
    )


def _check_access(client: Client, stores: list[Store[Any]]) -> None:
    for store in stores:
        try:
            client.request("GET", store.resource.path(), query={"limit": "1"})
        except ApiError as error:
            raise explained(store, error) from None
