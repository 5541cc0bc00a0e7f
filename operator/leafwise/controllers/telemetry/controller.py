"""The loop's side of telemetry. It hands the poller a copy of the cluster, and never waits for the answer."""

import logging
import math
import threading
from collections.abc import Collection, Mapping
from functools import partial

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.fabric import DegradedLink
from leafwise.api.ref import workload_ref
from leafwise.controllers.loop import Loop
from leafwise.controllers.telemetry.conditions import unavailable
from leafwise.controllers.telemetry.inventory import take_inventory
from leafwise.controllers.telemetry.poller import FabricLinks, Poll, Poller
from leafwise.controllers.telemetry.stray_conditions import EXPOSED, STRAYS
from leafwise.controllers.telemetry.turnover import Turnover
from leafwise.records.objects import Object
from leafwise.telemetry.inventory import Inventory
from leafwise.telemetry.prometheus import Prometheus, Unavailable
from leafwise.telemetry.source import Source
from leafwise.workload.conditions import DIAGNOSED, ISOLATED, LINKS_HEALTHY, SLO_MET, Condition

logger = logging.getLogger(__name__)


class Telemetry:
    def __init__(self, loop: Loop, source: Source, runs_slo_queries: bool) -> None:
        self._cache = loop.cache
        self._scheduler = loop.scheduler
        self._post = loop.post
        self._set_links = loop.fabrics.set_links
        self._tell_workloads = loop.statuses.set_measured
        self._source = source
        self._poller = Poller(Prometheus(source), runs_slo_queries)
        self._poll_at = 0.0
        self._stale_at = math.inf
        self._forget_at = math.inf
        self._failures = 0
        self._inventory: Inventory | None = None
        self._turnover = Turnover(self._cache)
        self._strayed: Collection[str] = ()
        """The workloads that the last operator found off their rails, until a poll has looked at them."""
        self.stray_ports: Mapping[str, int] = {}
        self.fabrics: dict[str, FabricLinks] = {}
        self.reachable: bool | None = None
        # The first plan comes before the first poll, and must not put a waiting gang on a sick node.
        self._scheduler.degraded = None
        self._cache.fabrics.listen(self._fabric_changed)

    @property
    def next_due(self) -> float:
        return min(self._poll_at, self._stale_at, self._forget_at)

    def report(self) -> None:
        now = self._cache.clock()
        if self._inventory is None:
            self._keep_conditions()
            self._stale_at = now + self._patience
        if now >= self._stale_at:
            self._stale_at = math.inf
            if self.reachable is not False:
                self._go_dark(f"no poll has finished for {self._patience:g} s")
        if now >= self._forget_at:
            self._forget_at = math.inf
            self._set_degraded({})
            self._tell_fabrics({name: ((), condition) for name, (_, condition) in self.fabrics.items()})
        if now >= self._poll_at:
            self._poll_at = now + self._source.interval  # In case the copy fails.
            self._inventory = take_inventory(self._scheduler, self._turnover.changed_at)
            threading.Thread(target=self._poll, args=(self._inventory, now), name="poll", daemon=True).start()
            self._poll_at = math.inf

    @property
    def _patience(self) -> float:
        return 3 * self._source.interval + 2 * self._source.timeout

    def _set_degraded(self, causes: Mapping[str, str]) -> None:
        self._scheduler.degraded = causes
        self._cache.set_degraded(causes)

    def _poll(self, inventory: Inventory, now: float) -> None:
        try:
            self._post(partial(self._polled, self._poller.poll(inventory, now, self._strayed)))
        except Unavailable as error:
            self._post(partial(self._failed, str(error)))
        except Exception:
            logger.exception("A poll failed")
            self._post(partial(self._failed, "its answer could not be used, as the operator's log shows"))

    def _polled(self, poll: Poll) -> None:
        now = self._cache.clock()
        if not self.reachable:
            logger.info("Reading Prometheus at %s", self._source.url)
        self.reachable, self._failures = True, 0
        self._poll_at, self._stale_at = now + self._source.interval, now + self._patience
        self._forget_at = math.inf
        self._cache.uplink_load = poll.uplink_load
        self._strayed, self.stray_ports = (), poll.stray_ports
        self._set_degraded(poll.avoided)
        self._tell_workloads(poll.workloads)
        self._tell_fabrics(poll.fabrics)

    def _failed(self, why: str) -> None:
        """Sharing stops at the first failure, but one failure is not worth a write to every job."""
        self._poll_at = self._cache.clock() + self._source.interval
        self._cache.uplink_load = {}
        self._failures += 1
        if self._failures > 1 or not self.reachable:
            self._go_dark(why)

    def _go_dark(self, why: str) -> None:
        assert self._inventory
        if self.reachable is not False:
            logger.warning("Prometheus cannot be read: %s", why)
            self._forget_at = self._cache.clock() + self._source.window
        self.reachable = False
        self._strayed, self.stray_ports = (), {}
        self._cache.uplink_load = {}
        links = unavailable(LINKS_HEALTHY, why)
        self._tell_workloads(
            {
                each.ref: (links,)
                if each.serves and not each.slo
                else (unavailable(SLO_MET if each.slo else DIAGNOSED, why), links)
                for each in self._inventory.workloads
            }
        )
        fabrics = [graph.name for graph in self._inventory.graphs]
        self._tell_fabrics({name: (self.fabrics.get(name, ((),))[0], links) for name in fabrics})

    def _fabric_changed(self, old: Object | None, new: Object | None) -> None:
        if old and not new:
            self.fabrics.pop(old.name, None)
        elif new and self._inventory is None and (found := new.condition(LINKS_HEALTHY)):
            links = tuple(map(DegradedLink.model_validate, new.status.get("degradedLinks", ())))
            self._tell_fabrics(self.fabrics | {new.name: (links, _as_condition(found))})

    def _keep_conditions(self) -> None:
        """What the last operator wrote stands until the first poll, so that a restart makes none flicker."""
        cache = self._cache
        kept: dict[str, tuple[Condition, ...]] = {}
        isolated: dict[str, Condition] = {}
        for store in (cache.training_jobs, cache.inference_jobs):
            for job in store:
                ref = workload_ref(store.resource.kind, *job.key)
                found = filter(None, map(job.condition, (DIAGNOSED, SLO_MET, LINKS_HEALTHY)))
                kept[ref] = tuple(map(_as_condition, found))
                if job.condition(ISOLATED).get("reason") in (STRAYS, EXPOSED):
                    isolated[ref] = _as_condition(job.condition(ISOLATED))
        for ref, tracked in self._scheduler.observer.tracked.items():
            for pod in tracked.assessment.seen.active:
                on_pod = pod.condition(names.CONDITION_PREFIX + ISOLATED)
                if on_pod and on_pod.reason in (STRAYS, EXPOSED):
                    isolated.setdefault(ref, Condition(ISOLATED, False, on_pod.reason, on_pod.message))
        self._strayed = {ref for ref, condition in isolated.items() if condition.reason == STRAYS}
        self._tell_workloads(kept | {ref: (*kept.get(ref, ()), each) for ref, each in isolated.items()})

    def _tell_fabrics(self, fabrics: dict[str, FabricLinks]) -> None:
        present = {name: links for name, links in fabrics.items() if self._cache.fabrics.get(("", name))}
        for name, links in present.items():
            if links != self.fabrics.get(name):
                self._set_links(name, *links)
        self.fabrics = present


def _as_condition(condition: Json) -> Condition:
    holds = {"True": True, "False": False}.get(condition["status"])
    return Condition(condition["type"], holds, condition["reason"], condition.get("message", ""))
