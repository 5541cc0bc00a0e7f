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
from leafwise.cluster.turns import Turns
from leafwise.records.resources import Resource

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
APPLY = "application/apply-patch+yaml"

NO_ANSWER = 0
_PAGE_SIZE = 500
_TOKEN_SECONDS = 1


class ApiError(Exception):
    """`status` is the HTTP status, or NO_ANSWER."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def overtaken(self) -> bool:
        """The object changed or went away first. A watch is about to say how."""
        return self.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)

    @property
    def refused(self) -> bool:
        """The server looked at the request and said no, so sending it again will not help."""
        return self.status in (
            HTTPStatus.BAD_REQUEST,
            HTTPStatus.FORBIDDEN,
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            HTTPStatus.UNPROCESSABLE_ENTITY,
        )


class Client:
    def __init__(self, context: str | None = None, *, timeout: float = 20) -> None:
        """A kubeconfig wins over the pod's service account, as with kubectl."""
        self.context = context
        self.before_write: Callable[[], None] = lambda: None
        """It may raise ApiError."""
        self.turns = Turns()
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
        settings.connection_pool_maxsize = 64
        settings.keep_alive = True
        settings.retries = False
        self.settings = settings
        self._authorization: tuple[str | None, float] = (None, -math.inf)
        self._pool: urllib3.PoolManager = RESTClientObject(settings).pool_manager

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
            if not error.overtaken:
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
                yield from map(orjson.loads, lines)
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
            with self.turns.waiting():
                data = self._send(method, path, body, query or {}, style, self._timeout).data
            answer: Json = orjson.loads(data)
        except (urllib3.exceptions.HTTPError, orjson.JSONDecodeError) as error:
            raise ApiError(NO_ANSWER, f"the answer to {method} {path} broke off: {error}") from None
        return answer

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
            message = _message(response.data)
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(NO_ANSWER, f"no answer from {self.settings.host}: {error}") from None
        if response.status == HTTPStatus.UNAUTHORIZED:
            self.reconnect()
        raise ApiError(response.status, message)


def merge_patch(old: Json, new: Json) -> Json:
    """The least that turns one into the other."""
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if value != (before := old.get(key)):
            nested = isinstance(value, dict) and isinstance(before, dict)
            patch[key] = merge_patch(old[key], value) if nested else value
    return patch


def _message(data: bytes) -> str:
    try:
        return str(orjson.loads(data)["message"])
    except (orjson.JSONDecodeError, KeyError, TypeError):
        return data[:200].decode(errors="replace").strip()
