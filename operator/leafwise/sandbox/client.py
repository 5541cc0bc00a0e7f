"""The Kubernetes API as plain JSON, addressed by kind.

It shares no code with the operator's own client, so a test does not see the cluster through the code that it
checks.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlencode

import orjson
import urllib3

from leafwise.sandbox.errors import SandboxError

Json = dict[str, Any]
Objects = list[Json]

ALL_NAMESPACES = "*"
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}
_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class ApiError(SandboxError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


class NotFound(ApiError):
    pass


@dataclass(frozen=True, kw_only=True)
class Resource:
    group: str
    root: str
    plural: str
    namespaced: bool


class Client:
    """``namespace`` defaults to the client's own everywhere; ``"*"`` lists across all of them."""

    def __init__(self, server: str, ca_file: Path, token: str, namespace: str = "default") -> None:
        self.namespace = namespace
        self._server, self._token = server, token
        self._http = urllib3.PoolManager(ca_certs=str(ca_file), maxsize=16, retries=False, timeout=60)
        self._resources: dict[str, Resource] = {}

    def with_token(self, token: str) -> Self:
        other = copy.copy(self)
        other._token = token
        return other

    def create(self, obj: Json) -> Json:
        path = self.path(obj["kind"], namespace=obj["metadata"].get("namespace"))
        return self.request("POST", path, obj, query={"fieldValidation": "Strict"})

    def apply(self, obj: Json) -> Json:
        """Server-side apply: create the object, or make it so."""
        path = self.path(obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace"))
        query = {"fieldManager": "leafwise-sandbox", "force": "true", "fieldValidation": "Strict"}
        return self.request("PATCH", path, obj, query=query, content_type="application/apply-patch+yaml")

    def get(self, kind: str, name: str, *, namespace: str | None = None) -> Json:
        return self.request("GET", self.path(kind, name, namespace))

    def find(self, kind: str, name: str, *, namespace: str | None = None) -> Json | None:
        try:
            return self.get(kind, name, namespace=namespace)
        except NotFound:
            return None

    def list(self, kind: str, *, labels: str = "", fields: str = "", namespace: str | None = None) -> Objects:
        query = {"labelSelector": labels, "fieldSelector": fields}
        items: Objects = self.request("GET", self.path(kind, namespace=namespace), query=query)["items"]
        return items

    def patch(
        self,
        kind: str,
        name: str,
        patch: Json | Sequence[Json],
        *,
        namespace: str | None = None,
        subresource: str = "",
        style: Literal["merge", "strategic", "json"] = "merge",
    ) -> Json:
        path = self.path(kind, name, namespace) + (f"/{subresource}" if subresource else "")
        return self.request("PATCH", path, patch, content_type=_PATCH_TYPES[style])

    def delete(
        self, kind: str, name: str, *, namespace: str | None = None, grace_seconds: int | None = None
    ) -> None:
        """Like kubectl, and unlike a bare DELETE of a Job, this takes the object's dependents too."""
        self.request("DELETE", self.path(kind, name, namespace), _delete_options(grace_seconds))

    def delete_all(
        self, kind: str, *, labels: str = "", namespace: str | None = None, grace_seconds: int | None = None
    ) -> None:
        path = self.path(kind, namespace=namespace)
        self.request("DELETE", path, _delete_options(grace_seconds), query={"labelSelector": labels})

    def path(self, kind: str, name: str = "", namespace: str | None = None) -> str:
        if kind not in self._resources and kind not in self.resources():
            raise NotFound(404, f"the server has no kind {kind}")
        resource = self._resources[kind]
        namespace = namespace or self.namespace
        scope = f"/namespaces/{namespace}" if resource.namespaced and namespace != ALL_NAMESPACES else ""
        return f"{resource.root}{scope}/{resource.plural}" + (f"/{name}" if name else "")

    def resources(self) -> dict[str, Resource]:
        """What the server offers now, by kind. The core group and preferred versions come first, and win."""
        found: dict[str, Resource] = {}
        for root in ("/api", "/apis"):
            for group in orjson.loads(self.open("GET", root, headers={"Accept": _DISCOVERY}).data)["items"]:
                name = group["metadata"].get("name", "")
                for version in group["versions"]:
                    for entry in version.get("resources", ()):
                        resource = Resource(
                            group=name,
                            root="/".join(filter(None, (root, name, version["version"]))),
                            plural=entry["resource"],
                            namespaced=entry["scope"] == "Namespaced",
                        )
                        found.setdefault(entry["responseKind"]["kind"], resource)
        self._resources = found
        return found

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Json:
        payload = None if body is None else orjson.dumps(body)
        response = self.open(method, path, payload, query=query, headers={"Content-Type": content_type})
        result: Json = orjson.loads(response.data)
        return result

    def open(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> urllib3.BaseHTTPResponse:
        """Send a request, and return the successful response unread."""
        response = self._http.request(
            method,
            f"{self._server}{path}?{urlencode(query or {})}",
            body=body,
            headers={"Authorization": f"Bearer {self._token}", **(headers or {})},
            preload_content=False,
        )
        if response.status < 400:
            return response
        try:
            message = orjson.loads(response.data)["message"]
        except (ValueError, KeyError):
            message = response.data.decode(errors="replace")
        raise (NotFound if response.status == 404 else ApiError)(response.status, message)


def _delete_options(grace_seconds: int | None) -> Json:
    return {"propagationPolicy": "Background", "gracePeriodSeconds": grace_seconds}
