"""What a replica does on becoming the leader, so that the last one can do no harm if it resumes.

A frozen leader can wake up and send a request that it prepared before it lost the Lease. This is the one
place where the loop waits for the API server, and it does so before its first pass.
"""

import logging
from concurrent.futures import ThreadPoolExecutor

from leafwise.api import names
from leafwise.cluster.errors import NO_ANSWER, ApiError
from leafwise.cluster.lease import Lease, Term
from leafwise.cluster.server import ApiServer
from leafwise.cluster.writes import Result
from leafwise.controllers.loop import Loop
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.resources import PLACEMENTS, PODS
from leafwise.workload.actions import Delete, Patch

logger = logging.getLogger(__name__)


class Leadership:
    def __init__(self, server: ApiServer, loop: Loop, lease: Lease) -> None:
        """It must be made before the watches start."""
        self._server = server
        self._loop = loop
        self._cache = loop.cache
        self._lease = lease
        self._begun: Term | None = None
        self._listed_for = lease.next_term_if_free()
        """The term that no other leader can come before, once the watches have made their first lists."""
        self._inherited_up_to = 0
        self._stale: dict[str, Object] = {}
        server.guard_writes(self._check)
        loop.cache.placements.listen(self._placement_changed)

    def leads(self) -> bool:
        """Whether the loop may make a pass now. It blocks while a new term is begun."""
        term = self._lease.term
        if term is None:
            return False
        if term != self._begun:
            self._begin(term)
        for uid, placement in list(self._stale.items()):
            current = self._cache.placements.get(placement.key)
            if current and current.uid == uid:
                logger.warning("Discarding Placement %s/%s, which is from a stale term", *placement.key)
                self._cache.accept(self._server.perform(Delete(PLACEMENTS, placement)))
            self._stale.pop(uid, None)
        return True

    def _check(self) -> None:
        term = self._lease.term
        if term is None or term.number != self._loop.reconciler.term:
            raise ApiError(NO_ANSWER, "this replica does not lead")

    def _begin(self, term: Term) -> None:
        """The watches may lag behind the last leader's writes, so what it could have written is listed.

        The two long lists are not repeated if that leader had resigned before the watches made them.
        """
        server, cache = self._server, self._cache
        self._begun, self._loop.reconciler.term = None, term.number
        self._stale.clear()
        may_lag = term != self._listed_for
        stores = [cache.jobs, cache.deployments, *([cache.training_jobs] if may_lag else [])]
        with ThreadPoolExecutor(1) as pool:
            pods = pool.submit(server.list_records, cache.pods, labels=names.CLASS_LABEL) if may_lag else None
            for store in stores:
                store.replace(*server.list_records(store))
            placements, self._inherited_up_to = server.list_records(cache.placements)
            cache.placements.replace(placements, self._inherited_up_to)
        for pod in pods.result()[0] if pods else ():
            cache.pods.put(pod)
        if term.seized and not cache.settings.observe_only:
            with ThreadPoolExecutor(8) as pool:
                for results in pool.map(self._touch, [pod for pod in cache.pods if pod.awaits_us]):
                    cache.accept(results)
        self._loop.scheduler.observer.start_afresh()
        self._begun, self._listed_for = term, None
        logger.info("Leading, in term %d", term.number)

    def _touch(self, pod: Pod) -> list[Result]:
        """Changes a gated pod's version, so that no patch that the last leader prepared for it can land."""
        body = {"metadata": {"annotations": {names.TERM_STAMP: str(self._loop.reconciler.term)}}}
        try:
            return self._server.perform(Patch(PODS, pod.key, body))
        except ApiError as error:
            if error.overtaken or error.refused:
                return []
            raise

    def _placement_changed(self, old: Object | None, new: Object | None) -> None:
        if not (new and self._begun and new.version > self._inherited_up_to):
            return
        rewritten = old is None or (old.uid, old.generation) != (new.uid, new.generation)
        if rewritten and new.spec.get("term", 0) < self._begun.number:
            self._stale[new.uid] = new
