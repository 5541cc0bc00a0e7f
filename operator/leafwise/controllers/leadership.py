"""What a replica does on becoming the leader, so that the last one can do no harm if it wakes."""

import logging
from concurrent.futures import ThreadPoolExecutor

from leafwise.api import names
from leafwise.cluster.client import NO_ANSWER, ApiError
from leafwise.cluster.lease import Lease, Term
from leafwise.cluster.watch import list_records
from leafwise.controllers.context import Context
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.resources import PLACEMENTS, PODS

logger = logging.getLogger(__name__)


class Leadership:
    def __init__(self, context: Context, lease: Lease) -> None:
        self._context = context
        self._lease = lease
        self._begun: Term | None = None
        self._inherited_up_to = 0
        self._stale: dict[str, Object] = {}
        context.client.before_write = self._check
        context.cache.placements.listen(self._placement_changed)

    def leads(self) -> bool:
        """Whether the loop may make a pass now. It blocks while a new term is begun."""
        term = self._lease.term
        if term is None:
            return False
        if term != self._begun:
            self._begin(term)
        for uid, placement in list(self._stale.items()):
            logger.warning("Discarding Placement %s/%s, which is from a stale term", *placement.key)
            self._context.client.delete(PLACEMENTS, *placement.key, uid)
            self._context.cache.placements.remove(placement)
            self._stale.pop(uid, None)
        return True

    def _check(self) -> None:
        term = self._lease.term
        if term is None or term.number != self._context.term:
            raise ApiError(NO_ANSWER, "this replica does not lead")

    def _begin(self, term: Term) -> None:
        """The watches may lag behind the last leader's writes, so what it could have written is listed."""
        client, cache = self._context.client, self._context.cache
        self._begun, self._context.term = None, term.number
        self._stale.clear()
        for store in (cache.jobs, cache.deployments, cache.training_jobs):
            store.replace(*list_records(client, store))
        placements, self._inherited_up_to = list_records(client, cache.placements)
        cache.placements.replace(placements, self._inherited_up_to)
        for pod in list_records(client, cache.pods, labels=names.CLASS_LABEL)[0]:
            cache.pods.put(pod)
        if term.seized and not self._context.settings.observe_only:
            with ThreadPoolExecutor(8) as pool:
                for touched in pool.map(self._touch, [pod for pod in cache.pods if pod.awaits_us]):
                    cache.pods.refresh(touched)
        self._begun = term
        logger.info("Leading, in term %d", term.number)

    def _touch(self, pod: Pod) -> Pod:
        """A release names the pod's version, so after this one of the last leader's cannot land."""
        patch = {"metadata": {"annotations": {names.TERM_STAMP: str(self._context.term)}}}
        try:
            return self._context.cache.pods.read(self._context.client.patch(PODS, *pod.key, patch))
        except ApiError as error:
            if error.overtaken or error.refused:
                return pod
            raise

    def _placement_changed(self, old: Object | None, new: Object | None) -> None:
        if not (new and self._begun and new.version > self._inherited_up_to):
            return
        rewritten = old is None or (old.uid, old.generation) != (new.uid, new.generation)
        if rewritten and new.spec.get("term", 0) < self._begun.number:
            self._stale[new.uid] = new
