"""A cluster in memory behind the page, for tests that need neither a control plane nor the page's server."""

from dataclasses import replace
from importlib.resources import files
from urllib.parse import parse_qs, urlsplit

import orjson

from leafwise.api.fabric import FabricSpec
from leafwise.fabric.synthetic import rail_optimised
from leafwise.views.explanation import explanation
from leafwise.views.manifests import Manifest
from leafwise.views.overview import overview
from leafwise.views.report import Report
from leafwise.views.what_if import WhatIf
from tests.support.jobs import custom, inference_job, policy, training_job

STORAGE = {
    "role": "Storage",
    "rails": ["mlx5_8"],
    "wiring": [{"nodes": "gpu-[001-020]", "leaves": ["store"]}],
}


class InMemory:
    """Five groups of four nodes. `chat` serves in the first, `base` trains for 50 minutes in the second, the
    last has a closed leaf, and one node of the fourth is cordoned.

    `large` waits and holds nodes, and `small` waits behind it.
    """

    def __init__(self) -> None:
        self._cluster = WhatIf(None, "team", ["nvidia.com/gpu"])
        cache = self._cluster.reader.cache
        self.now = cache.clock()
        cache.clock = lambda: self.now
        self.is_busy = False
        """Whether explanations are refused."""
        self._apply(policy(closedLeaves=["leaf-05-r1"], holdAfterSeconds=0))
        self._apply(inference_job("chat", 2, 4, reservedReplicas=4))
        self._apply(training_job("base", 4), custom("Fabric", "storage", FabricSpec(**STORAGE).to_json()))
        self._cluster.add_fabric("compute", rail_optimised(5, 4, 8, 3), 8)
        self._run("InferenceJob team/chat", ["gpu-001"] * 2)
        self._run("TrainingJob team/base", [f"gpu-00{n}" for n in range(5, 9)], ends_at=self.now + 3001)
        cache.state.set_node(replace(cache.state.nodes["gpu-016"], cordoned=True))
        self._apply(training_job("large", 11), training_job("small", 2))
        self._apply(training_job("chat", 1, suspend=True))
        self._apply(training_job("other", 1, suspend=True), namespace="red-team")
        self.now += 1
        self.refresh()

    def _apply(self, *objects, namespace="team") -> None:
        for each in objects:
            each["metadata"]["namespace"] = namespace
        self._cluster.apply([Manifest("", each) for each in objects])

    def _run(self, name, nodes, **fields) -> None:
        allocations = Report(self._cluster.reader.refresh()).workloads[name].demand.allocations(nodes)
        cache = self._cluster.reader.cache
        cache.state.set_allocations(("running", name), [each._replace(**fields) for each in allocations])
        if name.startswith("TrainingJob"):
            cache.training_jobs.remove(cache.training_jobs.get(("team", name.partition("/")[2])))

    def refresh(self) -> None:
        self._report = Report(self._cluster.reader.refresh())
        self.document = orjson.dumps(overview(self._report))

    def answer(self, route) -> None:
        """Answers one of the browser's requests as the page's server would."""
        url = urlsplit(route.request.url)
        if url.path == "/api/pulse":
            route.fulfill(json={"revision": str(hash(self.document)), "ageSeconds": 0, "trouble": ""})
        elif url.path == "/api/overview":
            route.fulfill(body=self.document)
        elif url.path != "/api/explain":
            route.fulfill(path=files("leafwise.views.dashboard") / "static" / (url.path[1:] or "index.html"))
        elif self.is_busy:
            route.fulfill(status=503, body="The placement code is busy.\n")
        else:
            workload = self._report.workloads[parse_qs(url.query)["workload"][0]]
            route.fulfill(json=explanation(self._report, workload))
