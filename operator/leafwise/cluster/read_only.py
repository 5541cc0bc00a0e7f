"""A client that cannot write, and that can pretend some objects exist, with or without a cluster behind."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus

from leafwise.api.base import Json
from leafwise.cluster.client import Client
from leafwise.cluster.errors import ApiError
from leafwise.records.resources import NAMESPACES, PODS, PRIORITY_CLASSES, VOLUME_CLAIMS, VOLUMES, Resource


class ReadOnlyClient(Client):
    def __init__(self, real: Client | None) -> None:
        self._real = real
        self._pretended: dict[str, Json] = {}

    def pretend(self, resource: Resource, raw: Json) -> None:
        self._pretended[resource.path(raw["metadata"].get("namespace", ""), raw["metadata"]["name"])] = raw

    def default_namespace(self) -> str:
        return self._real.default_namespace() if self._real else "default"

    def get(self, resource: Resource, namespace: str, name: str) -> Json | None:
        """For whoever may not read volumes, every claim exists and any node can reach it."""
        try:
            return super().get(resource, namespace, name)
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN and resource in (VOLUME_CLAIMS, VOLUMES):
                return {"spec": {}}
            raise

    def watch(self, resource: Resource, version: str, labels: str, seconds: int) -> Iterator[Json]:
        assert self._real is not None
        return self._real.watch(resource, version, labels, seconds)

    def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: Mapping[str, str] | None = None,
        style: str = "application/json",
    ) -> Json:
        if method != "GET" and "dryRun" not in (query or {}):
            raise RuntimeError(f"a view tried to write: {method} {path}")
        if method == "GET" and path in self._pretended:
            return self._pretended[path]
        if self._real is None:
            raise ApiError(HTTPStatus.NOT_FOUND, f"there is no cluster to have {path}")
        return self._real.request(method, path, body, query=query, style=style)

    def create(self, resource: Resource, body: Json, *, dry_run: bool = False) -> Json:
        """Where the API server cannot be asked what a pod would become, only its priority is filled in."""
        if resource != PODS or not dry_run:
            return super().create(resource, body, dry_run=dry_run)
        needs = (
            NAMESPACES.path("", body["metadata"]["namespace"]),
            PRIORITY_CLASSES.path("", str(body["spec"].get("priorityClassName"))),
        )
        if self._real is not None and self._pretended.keys().isdisjoint(needs):
            try:
                return super().create(resource, body, dry_run=True)
            except ApiError as error:
                if "cannot create resource" not in str(error):
                    raise
        return {**body, "spec": body["spec"] | self._priority(body["spec"].get("priorityClassName"))}

    def _priority(self, name: str | None) -> Json:
        found: Json | None = {}
        with suppress(ApiError):  # Whoever may not read the class sees the job at priority 0.
            found = self.get(PRIORITY_CLASSES, "", name) if name else {}
        if found is None:
            raise ApiError(HTTPStatus.FORBIDDEN, f"no PriorityClass with name {name} was found")
        return {"priority": found.get("value", 0), "preemptionPolicy": found.get("preemptionPolicy")}
