"""Lifting the gate, and noticing a released pod that cannot start."""

from collections.abc import Callable
from functools import partial
from http import HTTPStatus

from leafwise.api import names
from leafwise.cluster.client import ApiError, Client
from leafwise.cluster.writer import Lane, Writer
from leafwise.controllers.constraints import Constraints
from leafwise.controllers.ledger import Ledger
from leafwise.controllers.work_queue import WorkQueue
from leafwise.fabric.labels import label_prefix, node_labels
from leafwise.placement.fit.recheck import obstacle
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.records.pinning import release_patch
from leafwise.records.pods import Pod
from leafwise.records.resources import PODS
from leafwise.records.stores import Cache

_RETRY_SECONDS = 1


class Releaser:
    def __init__(
        self,
        client: Client,
        cache: Cache,
        writer: Writer,
        ledger: Ledger,
        constraints: Constraints,
        clock: Callable[[], float],
        patience: float,
    ) -> None:
        self._client = client
        self._cache = cache
        self._writer = writer
        self._ledger = ledger
        self._constraints = constraints
        self._clock = clock
        self._patience = patience
        self._retries = WorkQueue[tuple[tuple[str, str], int, Lane]]()

    @property
    def next_due(self) -> float:
        return self._retries.next_due

    def release(self, pod: Pod, allocation: Allocation, lane: Lane) -> None:
        """The claim counts from now. A patch that fails may still have landed, so it is sent again until the
        pod is seen to change."""
        self._ledger.assume(pod, allocation)
        patch = release_patch(pod, allocation, {} if pod.pinnable else self._same_leaves(allocation.node))

        def write() -> None:
            # The claim stands until the watch shows the pod, so the answer is not worth reading.
            self._client.patch(PODS, *pod.key, patch)

        def failed(error: ApiError) -> None:
            self._retries.add(
                (pod.key, pod.version, lane), self._clock() + _RETRY_SECONDS * (1 + 9 * error.refused)
            )

        self._writer.submit(lane, ("release", pod.uid, pod.version), write, failed=failed)

    def retry(self) -> None:
        for key, version, lane in self._retries.take(self._clock()):
            pod = self._cache.pods.get(key)
            if pod and pod.version == version and (allocation := self._ledger.allocation_of(pod)):
                self.release(pod, allocation, lane)

    def hopeless(self, ref: str, pod: Pod, again: Callable[[float], object]) -> str | None:
        """Why a released pod that its scheduler has turned down will not start. `again` is told when to ask
        again. A pod with a choice of nodes is given up on sooner, as it has had them all."""
        if not (pod.unschedulable and pod.active and names.NODE_STAMP in pod.annotations):
            return None
        if (allocation := self._ledger.allocation_of(pod)) is None:
            return None
        others = self._ledger.cluster_state.snapshot().changed(removed=[allocation])
        if cause := obstacle(others, [allocation], isolated=False):
            return cause
        gives_up_at = pod.unschedulable_since + self._patience / (1 if pod.pinnable else 6)
        if self._clock() < gives_up_at:
            again(gives_up_at)
            return None
        self._constraints.shun(ref, pod)
        return f"the scheduler says {pod.unschedulable.partition(' preemption:')[0].rstrip('.')}"

    def replace_if_hopeless(self, ref: str, pod: Pod, again: Callable[[float], object]) -> str | None:
        """A pod cannot be pinned anew, so it is deleted for its owner to make another. Returns the news."""
        key = ("delete", pod.uid)
        if self._writer.busy(key) or not (cause := self.hopeless(ref, pod, again)):
            return None
        self._writer.submit(
            Lane.REPLICAS, key, partial(self.delete, pod), failed=lambda error: again(self._clock() + 2)
        )
        return f"Deleting pod {pod.name}, which cannot start: {cause}."

    def delete(self, pod: Pod) -> None:
        self._client.delete(PODS, *pod.key, pod.uid)

    def evict(self, pod: Pod, *, dry_run: bool = False) -> bool:
        """Blocks. False when a disruption budget says no."""
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if dry_run else None},
        }
        try:
            self._client.request("POST", PODS.path(*pod.key, "eviction"), body)
        except ApiError as error:
            if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                return False
            raise
        return True

    def _same_leaves(self, node: str) -> dict[str, str | None]:
        """The labels of the nodes that are as good as this one: on its leaves, and in its NVLink domain."""
        cluster_state = self._ledger.cluster_state
        labels: dict[str, str | None] = {}
        for graph, _ in cluster_state.wiring.site(node).ports.values():
            labels |= {f"{label_prefix(graph.role)}rail-{rail}": None for rail in range(len(graph.rails))}
            labels |= node_labels(graph, node)
        if labels and node in cluster_state.nodes:
            labels[names.NVLINK_LABEL] = cluster_state.nodes[node].labels.get(names.NVLINK_LABEL)
        return labels
