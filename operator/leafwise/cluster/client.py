"""Plain JSON requests over the official client's credentials and connection pool.

The client's generated models cost three times the CPU and ten times the memory of raw JSON on a large
cluster, so they are not used. Every request has a timeout.
"""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from urllib.parse import urlencode

import orjson
import urllib3
import yaml
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from leafwise import __version__
from leafwise.api.base import Json
from leafwise.cluster.decode import decode
from leafwise.cluster.errors import NO_ANSWER, ApiError
from leafwise.records.patches import APPLY, MERGE
from leafwise.records.resources import Resource

_PAGE_SIZE = 500
_TOKEN_SECONDS = 1


class Client:
    def __init__(self, context: str | None = None, *, timeout: float = 20) -> None:
        """A kubeconfig wins over the pod's service account, as with kubectl."""
        self.context = context
        self.before_write: Callable[[], None] = lambda: None
        """It may raise ApiError."""
        self._timeout = urllib3.Timeout(connect=min(timeout, 5), read=timeout)
        self.reconnect()

    def reconnect(self) -> None:
        """Reads the credentials again."""
        settings = Configuration()
        try:
            try:
                config.load_kube_config(
                    os.environ.get("KUBECONFIG") or None, self.context, settings, persist_config=False
                )
            except config.ConfigException:
                if self.context or "KUBERNETES_SERVICE_HOST" not in os.environ:
                    raise
                config.load_incluster_config(settings)
        except (config.ConfigException, yaml.YAMLError, OSError) as error:
            cause = " ".join(str(error).split())
            raise ApiError(
                NO_ANSWER, f"no cluster to talk to: set KUBECONFIG or --context ({cause})"
            ) from None
        settings.connection_pool_maxsize = 256
        settings.keep_alive = True
        settings.retries = False
        self.settings = settings
        self._authorization: tuple[str | None, float] = (None, -math.inf)
        self._pool: urllib3.PoolManager = RESTClientObject(settings).pool_manager

    @property
    def proxy(self) -> str | None:
        """The proxy that requests go through, once NO_PROXY has been heeded."""
        return str(self.settings.proxy) if isinstance(self._pool, urllib3.ProxyManager) else None

    def default_namespace(self) -> str:
        try:
            contexts, current = config.list_kube_config_contexts(os.environ.get("KUBECONFIG") or None)
        except config.ConfigException:
            return "default"
        chosen = next((each for each in contexts if each["name"] == self.context), current)
        return str(chosen["context"].get("namespace") or "default")

    def authorization(self) -> str | None:
        """The header's value. Asking the official client refreshes a token that has been rotated, and costs
        as much as a request, so its answer is kept for a moment."""
        value, until = self._authorization
        if time.monotonic() >= until:
            value = self.settings.auth_settings().get("BearerToken", {}).get("value")
            self._authorization = (value, time.monotonic() + _TOKEN_SECONDS)
        return value

    def get(self, resource: Resource, namespace: str, name: str) -> Json | None:
        try:
            return self.request("GET", resource.path(namespace, name))
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def pages(self, resource: Resource, namespace: str = "", labels: str = "") -> Iterator[Json]:
        query = {"limit": str(_PAGE_SIZE), "labelSelector": labels}
        while True:
            page = self.request("GET", resource.path(namespace), query=query)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    def create(self, resource: Resource, body: Json, *, dry_run: bool = False) -> Json:
        query = {"dryRun": "All", "fieldValidation": "Strict"} if dry_run else {}
        return self.request("POST", resource.path(body["metadata"].get("namespace", "")), body, query=query)

    def patch(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        body: Json,
        style: str = MERGE,
        subresource: str = "",
    ) -> Json:
        query = {"fieldManager": "leafwise", **({"force": "true"} if style == APPLY else {})}
        return self.request(
            "PATCH", resource.path(namespace, name, subresource), body, query=query, style=style
        )

    def delete(self, resource: Resource, namespace: str, name: str, uid: str) -> None:
        """Takes its dependents too. That it is gone already is no error."""
        options = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
        try:
            self.request("DELETE", resource.path(namespace, name), options)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    def watch(self, resource: Resource, version: str, labels: str, seconds: int) -> Iterator[Json]:
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "labelSelector": labels,
            "timeoutSeconds": str(seconds),
        }
        response = self._send(
            "GET", resource.path(), None, query, "", urllib3.Timeout(connect=5, read=seconds + 15)
        )
        try:
            rest = b""
            for chunk in response.stream(1 << 16):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from map(decode, lines)
        except (urllib3.exceptions.HTTPError, orjson.JSONDecodeError) as error:
            raise ApiError(NO_ANSWER, f"the watch broke: {error}") from None
        finally:
            response.close()

    def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: Mapping[str, str] | None = None,
        style: str = "application/json",
    ) -> Json:
        try:
            return decode(self._send(method, path, body, query or {}, style, self._timeout).data)
        except (urllib3.exceptions.HTTPError, orjson.JSONDecodeError) as error:
            raise ApiError(NO_ANSWER, f"the answer to {method} {path} broke off: {error}") from None

    def _send(
        self,
        method: str,
        path: str,
        body: Json | None,
        query: Mapping[str, str],
        style: str,
        timeout: urllib3.Timeout,
    ) -> urllib3.BaseHTTPResponse:
        headers = {"Accept": "application/json", "User-Agent": f"leafwise/{__version__}"}
        if body is not None:
            headers["Content-Type"] = style
        if authorization := self.authorization():
            headers["Authorization"] = authorization
        url = f"{self.settings.host}{path}?{urlencode({key: value for key, value in query.items() if value})}"
        payload = None if body is None else orjson.dumps(body)
        if method != "GET" and "dryRun" not in query:
            self.before_write()
        try:
            response = self._pool.request(
                method, url, body=payload, headers=headers, timeout=timeout, preload_content=False
            )
            if response.status < HTTPStatus.BAD_REQUEST:
                return response
            failure = _failure(response.status, response.data)
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(NO_ANSWER, f"no answer from {self.settings.host}: {error}") from None
        if response.status == HTTPStatus.UNAUTHORIZED:
            self.reconnect()
        raise failure


def _failure(status: int, data: bytes) -> ApiError:
    try:
        answer = decode(data)
        causes = [each.get("reason") for each in (answer.get("details") or {}).get("causes") or ()]
        return ApiError(status, str(answer["message"]), causes)
    except (orjson.JSONDecodeError, AttributeError, KeyError, TypeError):
        return ApiError(status, data[:200].decode(errors="replace").strip())
