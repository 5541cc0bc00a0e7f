"""The API server, as the rest of Leafwise sees it."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar, cast

from leafwise.api.base import Json
from leafwise.cluster import reads, writes
from leafwise.cluster.client import Client
from leafwise.cluster.errors import ApiError, explained
from leafwise.cluster.lease import Lease
from leafwise.cluster.read_only import ReadOnlyClient
from leafwise.cluster.uninstall import Outcome, Uninstall
from leafwise.cluster.watch import Post, Watch, list_records
from leafwise.records.objects import Key
from leafwise.records.patches import APPLY, STRATEGIC
from leafwise.records.resources import Resource
from leafwise.records.store import R, Store
from leafwise.workload.actions import Request
from leafwise.workload.lookups import Query
from leafwise.workload.settings import Settings

T = TypeVar("T")


class Credentials(NamedTuple):
    """All that another client needs to reach the same server in the same way."""

    server: str
    server_name: str | None
    """The name to expect in its certificate, if that is not its host."""
    ca_path: str | None
    insecure: bool
    authorization: str
    certificate_path: str | None
    private_key_path: str | None
    proxy_url: str | None


class ApiServer:
    """Every method blocks, and raises ApiError. Nothing that decides may call one."""

    def __init__(self, client: Client) -> None:
        self._client = client

    @classmethod
    def connect(cls, context: str | None = None) -> "ApiServer":
        return cls(Client(context))

    def impatient(self, seconds: float) -> "ApiServer":
        """A second connection with a short timeout, which no guard on writes applies to."""
        return ApiServer(Client(self._client.context, timeout=seconds))

    def read_only(self) -> "ReadOnlyServer":
        return ReadOnlyServer(ReadOnlyClient(self._client))

    def guard_writes(self, check: Callable[[], None]) -> None:
        """`check` is called just before each write, and may raise ApiError."""
        self._client.before_write = check

    def default_namespace(self) -> str:
        return self._client.default_namespace()

    def credentials(self) -> Credentials:
        """Read afresh, as a token may have been rotated."""
        self._client.reconnect()
        settings = self._client.settings
        return Credentials(
            settings.host,
            settings.tls_server_name,
            settings.ssl_ca_cert,
            not settings.verify_ssl,
            self._client.authorization() or "",
            settings.cert_file,
            settings.key_file,
            self._client.proxy,
        )

    def get(self, resource: Resource, namespace: str, name: str) -> Json | None:
        return self._client.get(resource, namespace, name)

    def amend(self, resource: Resource, read: Json, changes: Json) -> None:
        """Patches an object of a built-in kind, unless it has changed since it was read."""
        meta = read["metadata"]
        patch = {**changes, "metadata": {"resourceVersion": meta["resourceVersion"]}}
        self._client.patch(resource, meta.get("namespace", ""), meta["name"], patch, STRATEGIC)

    def look_up(self, query: Query[T], settings: Settings) -> T:
        return cast(T, reads.look_up(self._client, query, settings))

    def perform(self, action: Request) -> list[writes.Result]:
        return writes.perform(self._client, action)

    def probe(self, resource: Resource) -> None:
        """Lists one object at most, which needs etcd as well as the right to list."""
        self._client.request("GET", resource.path(), query={"limit": "1"})

    def list_records(self, store: Store[R], namespace: str = "", labels: str = "") -> tuple[list[R], int]:
        """The records of a store's kind, and the version of the list."""
        return list_records(self._client, store, namespace, labels)

    def check_access(self, store: Store[Any]) -> None:
        try:
            self.probe(store.resource)
        except ApiError as error:
            raise explained(store.resource, error) from None

    def watch(self, store: Store[R], post: Post) -> Watch[R]:
        return Watch(self._client, store, post)

    def lease(self, key: Key, changed: Callable[[], object], fit: Callable[[], bool]) -> Lease:
        return Lease(self._client, key, changed, fit)

    def uninstall(self, namespace: str, *, dry_run: bool) -> Outcome:
        return Uninstall(self._client, namespace, dry_run=dry_run).run()


class ReadOnlyServer(ApiServer):
    """For commands that only look. It cannot write, and can pretend that some objects exist."""

    _client: ReadOnlyClient

    @classmethod
    def without_cluster(cls) -> "ReadOnlyServer":
        return cls(ReadOnlyClient(None))

    def pretend(self, resource: Resource, raw: Json) -> None:
        self._client.pretend(resource, raw)

    def try_apply(self, resource: Resource, raw: Json) -> None:
        """A dry run, which applies a CRD's rules. For whoever may not make one it does nothing."""
        query = {"dryRun": "All", "fieldManager": "kubectl", "force": "true", "fieldValidation": "Strict"}
        path = resource.path(raw["metadata"]["namespace"], raw["metadata"]["name"])
        try:
            self._client.request("PATCH", path, raw, query=query, style=APPLY)
        except ApiError as error:
            if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise
