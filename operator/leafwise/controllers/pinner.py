"""The part of the webhook that pins a new pod, if a Placement of the current term has pins for it.

The leader answers from its own state. Any other replica reads the Placement from the API server, because
nothing bounds how far a watch can lag. In any doubt the pod keeps its gate.
"""

import asyncio
import logging
import time
from collections.abc import Hashable

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.cluster.errors import ApiError
from leafwise.cluster.lease import Lease
from leafwise.cluster.server import ApiServer
from leafwise.controllers.cache import Cache
from leafwise.controllers.open_pins import OpenPins
from leafwise.integrations.registry import integration_of, leaves_gang, ref_of
from leafwise.records.objects import Key, Object
from leafwise.records.pins import (
    FRESH_SECONDS,
    allocation_by,
    as_pinned,
    find_pins,
    is_open,
    pod_digest,
    read_new_pod,
)
from leafwise.records.placements import Placement
from leafwise.records.pods import Pod
from leafwise.records.resources import PLACEMENTS
from leafwise.records.store import Index

logger = logging.getLogger(__name__)

_READ_SECONDS = 0.5
# By then a pod that was pinned is in the cache, or was never created.
_GIVEN_SECONDS = 10


class Pinner:
    """Its methods run on kopf's thread, and only read the cache."""

    def __init__(self, cache: Cache, own: OpenPins, server: ApiServer, lease: Lease | None) -> None:
        self._cache, self._own, self._server, self._lease = cache, own, server, lease
        self._of_jobs = Index(cache.pods, _index_in_job)
        self._reads: dict[Key, tuple[float, asyncio.Task[Placement | None]]] = {}
        self._given: dict[Hashable, float] = {}

    async def pinned(self, raw: Json, *, is_first: bool) -> Json | None:
        """A gated pod, pinned. Each rank's node is given once, to the pod whose admission `is_first`."""
        cache = self._cache
        pod = read_new_pod(raw, cache.settings.accelerators)
        ref = ref_of(pod)
        kind = integration_of(ref.kind)
        place = kind.place_of_new(pod) if pod.awaits_us else None
        if place is None or place[1] is None or leaves_gang(ref, pod.labels, pod.annotations, cache.rules):
            return None
        if any(key.startswith(names.STAMP_PREFIX) for key in pod.annotations):
            return None  # They come from its template, and the stamp guard refuses it.
        placement, now = await self._current(kind.placement_key(ref)), cache.clock()
        if not (placement and is_open(placement, now) and kind.is_placed_by(pod, placement)):
            return None
        found = find_pins(placement, place[0], place[1])
        if found is None or found[0].digest != pod_digest(raw["spec"], pod.requirements, pod.environments):
            return None
        rank = (ref, placement.owner_uid, placement.spec.digest, placement.spec.attempt, place)
        if self._of_jobs[_index_in_job(pod)] or (is_first and not self._give(rank)):
            return None
        allocation = allocation_by(placement, *found, pod, ref, now)
        return as_pinned(raw, pod, allocation, cache.state, cache.rules.spec.partition)

    def _give(self, rank: Hashable) -> bool:
        """A controller that gets no answer makes the pod again, and the first may exist after all."""
        now = time.monotonic()
        while self._given and next(iter(self._given.values())) < now - _GIVEN_SECONDS:
            del self._given[next(iter(self._given))]
        if rank in self._given:
            return False
        self._given[rank] = now
        return True

    async def _current(self, key: Key) -> Placement | None:
        lease = self._lease
        if lease is None:
            return self._own.placements.get(key)
        placement = self._own.placements.get(key) if lease.term else await self._read(key)
        return placement if placement and placement.spec.term == lease.current_number else None

    async def _read(self, key: Key) -> Placement | None:
        """One read serves all the pods that arrive within `FRESH_SECONDS` of its start."""
        now = time.monotonic()
        self._reads = {each: read for each, read in self._reads.items() if now < read[0] + FRESH_SECONDS}
        if key not in self._reads:
            self._reads[key] = (now, asyncio.create_task(asyncio.to_thread(self._get, key)))
        started, read = self._reads[key]
        if not read.done():
            await asyncio.wait([read], timeout=max(started + _READ_SECONDS - now, 0))
        return read.result() if read.done() else None

    def _get(self, key: Key) -> Placement | None:
        try:
            raw = self._server.get(PLACEMENTS, *key)
        except ApiError as error:
            logger.warning("Pods keep their gate, since Placement %s/%s cannot be read: %s", *key, error)
            return None
        return Placement.read(Object.read(raw)) if raw else None


def _index_in_job(pod: Pod) -> tuple[str, str] | None:
    """A Job can have two pods of one index, where other owners give both the same name."""
    index = pod.labels.get(names.RANK_LABEL) if names.CLASS_LABEL in pod.labels else None
    return (pod.owner.uid, index) if index and pod.owner and not pod.ended else None
