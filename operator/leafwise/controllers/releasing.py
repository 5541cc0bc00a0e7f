"""Lifting the gate, and noticing a released pod that cannot start."""

from collections.abc import Callable

from leafwise.cluster.cache import Cache
from leafwise.cluster.client import STRATEGIC, ApiError, Client
from leafwise.cluster.pinning import release_patch
from leafwise.cluster.pods import Pod
from leafwise.cluster.resources import PODS
from leafwise.cluster.writer import Lane, Writer
from leafwise.controllers.ledger import Ledger
from leafwise.controllers.work_queue import WorkQueue
from leafwise.fabric.labels import label_prefix, node_labels
from leafwise.placement.claims import Claim
from leafwise.placement.recheck import obstacle

_RETRY_SECONDS = 1


class Releaser:
    def __init__(
        self, client: Client, cache: Cache, writer: Writer, ledger: Ledger, clock: Callable[[], float]
    ) -> None:
        self._client = client
        self._cache = cache
        self._writer = writer
        self._ledger = ledger
        self._clock = clock
        self._retries = WorkQueue[tuple[tuple[str, str], int, Lane]]()

    @property
    def next_due(self) -> float:
        return self._retries.next_due

    def release(self, pod: Pod, claim: Claim, lane: Lane) -> None:
        """The claim counts from now. A patch that fails may still have landed, so it is sent again until the
        pod is seen to change."""
        self._ledger.assume(pod, claim)
        patch = release_patch(
            pod, claim, {} if pod.gated and pod.gated.pinnable else self._same_leaves(claim.node)
        )

        def write() -> Pod:
            return self._cache.pods.read(self._client.patch(PODS, *pod.key, patch, STRATEGIC))

        def failed(error: ApiError) -> None:
            self._retries.add(
                (pod.key, pod.version, lane), self._clock() + _RETRY_SECONDS * (1 + 9 * error.refused)
            )

        self._writer.submit(lane, ("release", pod.uid, pod.version), write, self._cache.pods.refresh, failed)

    def retry(self) -> None:
        for key, version, lane in self._retries.take(self._clock()):
            pod = self._cache.pods.get(key)
            if pod and pod.version == version and (claim := self._ledger.claim_of(pod)):
                self.release(pod, claim, lane)

    def stranded(self, pod: Pod) -> str | None:
        """Why a pod that kube-scheduler has turned down will not start on the node that it is pinned to."""
        claim = self._ledger.claim_of(pod)
        if not (claim and pod.unschedulable and pod.active and not pod.node):
            return None
        occupancy = self._ledger.snapshot.occupancy().changed(removed=[claim])
        return obstacle(occupancy, [claim], isolated=False)

    def delete(self, pod: Pod, failed: Callable[[ApiError], object]) -> None:
        def write() -> None:
            self._client.delete(PODS, *pod.key, pod.uid)

        self._writer.submit(Lane.REPLICAS, ("delete", pod.uid), write, failed=failed)

    def evict(self, pod: Pod) -> None:
        """Blocks. It raises ApiError when a disruption budget says no."""
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        self._client.request("POST", PODS.path(*pod.key, "eviction"), body)

    def _same_leaves(self, node: str) -> dict[str, str | None]:
        labels: dict[str, str | None] = {}
        for graph, _ in self._ledger.snapshot.wiring.site(node).ports.values():
            labels |= {f"{label_prefix(graph.role)}rail-{rail}": None for rail in range(len(graph.rails))}
            labels |= node_labels(graph, node)
        return labels
