"""A tenant who stores whatever the API server accepts, in a namespace of their own.

The objects are sent as text and the answers are not parsed, because Python's JSON libraries give out at a
tenth of the depth that the API server takes.
"""

import json
import random
from collections import Counter
from contextlib import suppress

from leafwise.sandbox import ApiError, Json
from leafwise.sandbox.client import NotFound
from tests.chaos.zones import within
from tests.integrations.builders import job, pod, template
from tests.support.cluster import Cluster
from tests.support.jobs import inference_job, training_job

BYSTANDER = "bystander"
_NESTED = "nested here"
_FOREVER = 999_999_999_999


def _asking(resource: str, quantity: str) -> Json:
    container = {"name": "main", "image": "example.com/work", "resources": {"requests": {resource: quantity}}}
    return within("tenant", containers=[container])


def _labelled(name: str, **spec: object) -> Json:
    return template(name, "auto", 0, **spec)


_DEEP = within("tenant", unknown=_NESTED)
HOSTILE = {
    "deep_nesting": [
        training_job("deep-job", 1, 0, _DEEP),
        inference_job("deep-service", 1, 0, _DEEP, slo=None),
    ],
    "huge_quantity": [
        training_job("huge-job", 1, 0, _asking("memory", "1e400")),
        inference_job("huge-service", 1, 0, _asking("cpu", "1e400"), slo=None),
        pod("huge-labelled", _labelled("huge-labelled", **_asking("memory", "1e400"))),
        pod("huge-stranger", {"spec": _asking("memory", "1e900000") | {"nodeName": "tenant"}}),
    ],
    "huge_duration": [
        training_job("long-grace", 1, 0, within("tenant", terminationGracePeriodSeconds=_FOREVER)),
        job("long-job", 2, _labelled("long-job", **within("tenant")), activeDeadlineSeconds=_FOREVER),
    ],
}


class Tenant:
    """Its objects stay until they are made again, so that every later leader starts with them there."""

    def __init__(self, cluster: Cluster, seed: int) -> None:
        self._cluster, self._random = cluster, random.Random(seed)
        self._namespace = cluster.new_namespace()
        self.stored = Counter[str]()
        self._unused: dict[str, list[Json]] = {fault: [] for fault in HOSTILE}

    def store(self, fault: str) -> None:
        """Stores one hostile object, and then somebody else's pod, which must be placed all the same."""
        if not self._unused[fault]:
            self._unused[fault] = self._random.sample(HOSTILE[fault], len(HOSTILE[fault]))
        cluster, obj = self._cluster, self._unused[fault].pop()
        depth = self._random.choice((1100, 4000))
        nested = "[" * depth + "]" * depth
        text = json.dumps(obj).replace(json.dumps(_NESTED), nested)
        self._delete(obj)
        try:
            self._send("POST", cluster.path(obj["kind"], namespace=self._namespace), text)
            self.stored[obj["metadata"]["name"]] += 1
        except ApiError as error:
            if error.status not in (400, 422):  # A CRD that refuses the object keeps the promise too.
                raise

        for each in cluster.list("Pod", labels=f"app={BYSTANDER}", fields="status.phase=Running"):
            cluster.delete("Pod", each["metadata"]["name"], grace_seconds=0)
        name = f"{BYSTANDER}-{self._random.getrandbits(32):08x}"
        cluster.create(pod(name, _labelled(BYSTANDER, **within("spare"))))

    def remove_deep_objects(self) -> None:
        """While one exists, the tests' own client cannot list its kind across namespaces."""
        for obj in HOSTILE["deep_nesting"]:
            self._delete(obj)

    def _delete(self, obj: Json) -> None:
        path = self._cluster.path(obj["kind"], obj["metadata"]["name"], self._namespace)
        with suppress(NotFound):
            self._send(
                "DELETE", path, json.dumps({"propagationPolicy": "Background", "gracePeriodSeconds": 0})
            )

    def _send(self, method: str, path: str, text: str) -> None:
        self._cluster.open(
            method, path, text.encode(), headers={"Content-Type": "application/json"}
        ).drain_conn()
