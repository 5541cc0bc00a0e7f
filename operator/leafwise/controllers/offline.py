"""A cluster as the operator would see it, read once, for commands that change nothing."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from leafwise.api.base import GROUP
from leafwise.api.names import DEFAULT_ACCELERATORS
from leafwise.cluster.client import ApiError, Client
from leafwise.cluster.store import Store
from leafwise.cluster.watch import list_records
from leafwise.controllers.context import Context, Settings
from leafwise.controllers.loop import Loop
from leafwise.placement.demands import Agenda


@dataclass(frozen=True)
class ClusterView:
    context: Context
    """Its caches, snapshot and rules."""
    agenda: Agenda


def read_cluster(client: Client, accelerators: Collection[str] = DEFAULT_ACCELERATORS) -> ClusterView:
    """Raises ApiError, with a message that says what to do."""
    loop = Loop(client, Settings(accelerators=accelerators, read_only=True))
    stores = loop.context.cache.stores
    with ThreadPoolExecutor(4) as pool:
        for store, listing in zip(stores, pool.map(lambda store: _list(client, store), stores), strict=True):
            store.replace(*listing)
    agenda = loop.observe(act=False)
    loop.context.isolation.refresh()
    return ClusterView(loop.context, agenda)


def _list(client: Client, store: Store[Any]) -> tuple[list[Any], int]:
    try:
        return list_records(client, store)
    except ApiError as error:
        raise explained(store, error) from None


def explained(store: Store[Any], error: ApiError) -> ApiError:
    resource = store.resource
    if error.status == HTTPStatus.NOT_FOUND and resource.api_version.startswith(GROUP):
        return ApiError(error.status, f"the cluster has no {resource.kind} CRD: run `kubectl apply -f crds/`")
    if error.status == HTTPStatus.FORBIDDEN:
        return ApiError(error.status, f"no permission to list {resource.plural} in all namespaces: {error}")
    return error
