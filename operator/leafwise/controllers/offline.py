"""A cluster as the operator would see it, for commands that change nothing."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from leafwise.api.base import GROUP
from leafwise.api.names import DEFAULT_ACCELERATORS
from leafwise.cluster.client import ApiError, Client
from leafwise.cluster.watch import list_records
from leafwise.controllers.context import Context, Requests, Settings
from leafwise.controllers.loop import Loop
from leafwise.placement.demands import PendingReason, SchedulingInput
from leafwise.records.store import Store


@dataclass(frozen=True)
class ClusterView:
    context: Context
    """Its caches, snapshot and rules."""
    inputs: SchedulingInput
    held_back: Mapping[str, PendingReason]
    """Why work is not on the agenda at all."""


class Reader:
    """The operator's own controllers, which here only observe."""

    def __init__(self, client: Client, accelerators: Collection[str] = DEFAULT_ACCELERATORS) -> None:
        self._loop = Loop(client, Settings(accelerators=accelerators, read_only=True))
        self.context = self._loop.context

    def list_all(self) -> None:
        """Raises ApiError, with a message that says what to do."""
        client, stores = self.context.client, self.context.cache.stores
        with ThreadPoolExecutor(4) as pool:
            listings = pool.map(lambda store: _list(client, store), stores)
            for store, listing in zip(stores, listings, strict=True):
                store.replace(*listing)

    def view(self) -> ClusterView:
        """Of what the caches hold now."""
        inputs, requests = self._loop.observe(act=False), Requests()
        if self._avoid_degraded_links():
            inputs = self._loop.observe(act=False)
        for workloads in self._loop.workloads:
            workloads.request(requests)
        self.context.isolation.refresh()
        return ClusterView(self.context, inputs, requests.held_back)

    def _avoid_degraded_links(self) -> bool:
        """The operator learns of them from Prometheus, and lists them in each Fabric's status."""
        cluster_state, causes = self.context.ledger.cluster_state, dict[str, str]()
        for fabric in self.context.cache.fabrics:
            links = [link for link in fabric.status.get("degradedLinks", ()) if link["avoided"]]
            causes |= {link["node"]: "with a degraded link" for link in links if "node" in link}
            leaves = {link.get("leaf") for link in links if "node" not in link}
            for node in cluster_state.nodes if leaves else ():
                for graph, attachment in cluster_state.wiring.site(node).ports.values():
                    if graph.name == fabric.name and leaves.intersection(attachment.leaves):
                        causes.setdefault(node, "under a leaf with a degraded uplink")
        self.context.ledger.set_degraded(causes)
        return self.context.ledger.next_due == 0


def read_cluster(client: Client, accelerators: Collection[str] = DEFAULT_ACCELERATORS) -> ClusterView:
    """Raises ApiError, with a message that says what to do."""
    reader = Reader(client, accelerators)
    reader.list_all()
    return reader.view()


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
