"""Keeps the webhook's certificate in its Secret, and the bundle that trusts it in the webhook configuration.

Every replica does this, whether it leads or not: a new one must serve before an old leader stops. Three rules
leave no gap and no race.

- Each write names the version that it read, so of two replicas that issue at once, one fails and reads again.
- The configuration is read before the Secret, so an older bundle is never written over a newer one.
- A certificate is served only one look after the configuration has it, when every API server has seen that.
"""

import asyncio
import logging
import ssl
import tempfile
import threading
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from http import HTTPStatus

import kopf

from leafwise.api.base import Json
from leafwise.cluster.errors import ApiError
from leafwise.cluster.server import ApiServer
from leafwise.controllers.certificates import Identity, maintained
from leafwise.records.objects import Key
from leafwise.records.resources import SECRETS, WEBHOOK_CONFIGURATIONS, Resource

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 2
# It names the Secret. A change of issuer removes it, so outgoing replicas leave the new bundle alone.
_SECRET_ANNOTATION = "leafwise.dev/certificate-secret"
_SECRET_KEYS = ("tls.crt", "tls.key", "ca.crt")


class CertificateRenewal:
    def __init__(self, server: ApiServer, configuration: str) -> None:
        self._server = server
        self._configuration = configuration
        self._published: Identity | None = None
        self._serving: tuple[Identity, ssl.SSLContext] | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="certificate", daemon=True)

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    async def serve(
        self, address: str, port: int, review: kopf.WebhookFn
    ) -> AsyncIterator[kopf.WebhookClientConfig]:
        """A webhook server for kopf. Its port opens, and so the pod is ready, once there is a certificate.

        kopf closes the port to load a changed file. So its file stays as it is, and each handshake is given
        the current certificate instead.
        """
        while not self._serving:
            await asyncio.sleep(0.05)
        first, _ = self._serving
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.sni_callback = self._choose_certificate
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(first.certificate + b"\n" + first.key)
            server = kopf.WebhookServer(
                addr=address, port=port, context=context, certfile=file.name, pkeyfile=file.name
            )
            async for client_config in server(review):
                yield client_config

    def _choose_certificate(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        assert self._serving
        _, connection.context = self._serving

    def _run(self) -> None:
        reported = ""
        while not self._stopped.is_set():
            try:
                self._look()
                reported = ""
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT and str(error) != reported:
                    logger.warning("The webhook's certificate cannot be kept up to date: %s", error)
                    reported = str(error)
            self._stopped.wait(_LOOK_SECONDS)

    def _look(self) -> None:
        configuration = self._read(WEBHOOK_CONFIGURATIONS, ("", self._configuration))
        targets = {each["name"]: each["clientConfig"] for each in configuration.get("webhooks", ())}
        service = next((each["service"] for each in targets.values() if "service" in each), None)
        secret_name = configuration["metadata"].get("annotations", {}).get(_SECRET_ANNOTATION)
        if not (service and secret_name):
            cause = f"the configuration {self._configuration} needs a Service and {_SECRET_ANNOTATION}"
            raise ApiError(HTTPStatus.NOT_FOUND, cause)
        secret = self._read(SECRETS, (service["namespace"], secret_name))
        bundles = {name: b64decode(each.get("caBundle", "")) for name, each in targets.items()}
        stored = Identity(*(b64decode(secret.get("data", {}).get(key) or "") for key in _SECRET_KEYS))
        in_use = [*bundles.values(), *([self._serving[0].bundle] if self._serving else [])]
        host = f"{service['name']}.{service['namespace']}.svc"

        wanted = maintained(stored, host, in_use, datetime.now(UTC))
        if wanted != stored:
            data = {key: b64encode(part).decode() for key, part in zip(_SECRET_KEYS, wanted, strict=True)}
            self._server.amend(SECRETS, secret, {"data": data})
        if wanted.certificate != stored.certificate:
            logger.info("Issued a certificate for %s", host)
        if outdated := [name for name, bundle in bundles.items() if bundle != wanted.bundle]:
            trust = {"caBundle": b64encode(wanted.bundle).decode()}
            webhooks = [{"name": name, "clientConfig": trust} for name in outdated]
            self._server.amend(WEBHOOK_CONFIGURATIONS, configuration, {"webhooks": webhooks})
        elif wanted == self._published and not (self._serving and self._serving[0] == wanted):
            self._serving = (wanted, _context(wanted))
            logger.info("Serving the certificate of the Secret %s", secret_name)
        self._published = wanted

    def _read(self, resource: Resource, key: Key) -> Json:
        found = self._server.get(resource, *key)
        if found is None:
            raise ApiError(HTTPStatus.NOT_FOUND, f"there is no {resource.kind} {key[1]}; the chart makes it")
        return found


def _context(identity: Identity) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(identity.certificate + b"\n" + identity.key)
        context.load_cert_chain(file.name)
    return context
