"""The process: kopf logs in, serves the webhook, answers probes and handles signals.

kopf is given no handler on any object, so it adds no finalizer and stores nothing. It does not watch either:
one object that its parser cannot read would end the process.
"""

import asyncio
import gc
import itertools
import logging
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import kopf

from leafwise.cluster.server import ApiServer, Credentials
from leafwise.controllers.certificate_renewal import CertificateRenewal
from leafwise.controllers.health import Watchdog
from leafwise.controllers.leadership import Leadership
from leafwise.controllers.loop import Loop
from leafwise.controllers.pinner import Pinner
from leafwise.controllers.telemetry.attach import Observability
from leafwise.controllers.webhook import register_webhook, with_pinning
from leafwise.records.objects import Key
from leafwise.records.pins import SETTLE_SECONDS
from leafwise.workload.settings import Settings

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
    configuration: str | None = None
    """In place of `certificates`, the webhook configuration whose certificate the operator issues."""


def run(
    server: ApiServer,
    settings: Settings,
    ports: Ports,
    observability: Observability,
    lease_key: Key | None,
    unhealthy_after: float,
) -> None:
    gc.set_threshold(GC_THRESHOLD)
    loop = Loop(server, settings)
    cache = loop.cache
    for store in cache.stores:
        if not store.optional:
            server.check_access(store)
    observability.attach(loop)
    impatient = server.impatient(3)
    lease = lease_key and impatient.lease(lease_key, loop.wake, fit=lambda: not watchdog.fault)
    if lease:
        loop.leads = Leadership(server, loop, lease).leads
    renewal = CertificateRenewal(impatient, ports.configuration) if ports.configuration else None
    watches = [server.watch(store, loop.post) for store in cache.stores]
    thread = threading.Thread(target=loop.run, name="loop", daemon=True)
    registry = kopf.OperatorRegistry()

    def symptoms(last_look: float) -> Iterator[str]:
        if not thread.is_alive():
            yield "the loop is dead"
        elif loop.busy_since < last_look:
            yield "the loop is hung"
        if lease and not lease.alive:
            yield "the election is dead"
        if renewal and not renewal.alive:
            yield "the renewal of the certificate is dead"
        for watch in watches:
            if watch.failing:
                yield f"the watch of {watch.store.resource.plural} is dead"

    watchdog = Watchdog(impatient, unhealthy_after, symptoms)

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.AiohttpSession:
        return _session(await asyncio.to_thread(server.credentials))

    @kopf.on.startup(registry=registry)
    async def start(**_: Any) -> None:
        for watch in watches:
            watch.start()
        thread.start()
        if renewal:
            renewal.start()
        watchdog.start()
        if lease:
            lease.start()

    @kopf.on.cleanup(registry=registry)
    async def stop(**_: Any) -> None:
        watchdog.stop()
        if renewal:
            renewal.stop()
        for watch in watches:
            watch.stop()
        loop.stop()
        await asyncio.to_thread(thread.join, 5)
        if lease and not thread.is_alive():
            # The next leader would not know of the nodes that are held for withdrawn pins.
            await asyncio.sleep(min(loop.pins.holds_until - cache.clock(), SETTLE_SECONDS))
            await asyncio.to_thread(lease.resign)

    @kopf.on.probe(id="deciding", errors=kopf.ErrorsMode.PERMANENT, registry=registry)
    async def deciding(**_: Any) -> bool:
        if fault := watchdog.fault:
            raise kopf.PermanentError(fault)
        return cache.synced and (not lease or lease.term is not None)

    kopf_settings = _kopf_settings()
    if ports.webhook:
        register_webhook(registry, loop)
        serve, pinner = _webhook_server(ports, renewal), Pinner(cache, loop.pins, impatient, lease or None)
        kopf_settings.admission.server = lambda fn: serve(with_pinning(fn, loop, pinner))
    host = f"[{ports.address}]" if ":" in ports.address else ports.address
    endpoint = f"http://{host}:{ports.health}/healthz" if ports.health else None
    kopf.run(
        registry=registry,
        settings=kopf_settings,
        standalone=True,
        clusterwide=True,
        liveness_endpoint=endpoint,
    )


def _webhook_server(ports: Ports, renewal: CertificateRenewal | None) -> kopf.WebhookServerProtocol:
    assert ports.webhook
    if renewal:
        return partial(renewal.serve, ports.address, ports.webhook)
    assert ports.certificates
    # kopf reloads the certificate when its files change.
    return kopf.WebhookServer(
        addr=ports.address,
        port=ports.webhook,
        certfile=ports.certificates / "tls.crt",
        pkeyfile=ports.certificates / "tls.key",
    )


def _kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.networking.error_backoffs = _Forever()
    settings.networking.connect_timeout = 5
    return settings


def _session(found: Credentials) -> kopf.AiohttpSession:
    """The same cluster, route and credentials as our own. kopf's own login would prefer in-cluster ones, and
    knows nothing of a kubeconfig's tls-server-name."""
    scheme, _, token = found.authorization.partition(" ")
    info = kopf.ConnectionInfo(
        server=found.server,
        ca_path=found.ca_path,
        insecure=found.insecure,
        scheme=scheme or None,
        token=token or None,
        certificate_path=found.certificate_path,
        private_key_path=found.private_key_path,
    )

    async def named(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.server_hostname = found.server_name
        return await send(request)

    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=info.as_ssl_context()),
        headers=info.as_http_headers(),
        proxy=found.proxy_url,
        middlewares=[named, _read_whole],
    )
    return kopf.AiohttpSession(server=found.server, aiohttp_session=session)


async def _read_whole(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """kopf retries a request, but exits if the body is cut short afterwards. It makes no watch to stream."""
    response = await send(request)
    try:
        await response.read()
    except aiohttp.ClientPayloadError as error:
        raise aiohttp.ClientConnectionError(str(error)) from error
    return response
