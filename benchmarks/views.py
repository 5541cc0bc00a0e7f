"""What `map`, `explain` and the dashboard cost on a generated fabric of 5,000 nodes.

    python benchmarks/views.py [SCREENSHOT_FOLDER]

All are CPU times. The cluster is in memory, so reading it is not counted. Chromium must be on PATH.
"""

import random
import shutil
import sys
import time
from contextlib import contextmanager
from importlib.resources import files
from urllib.parse import parse_qs, urlsplit

import orjson
from playwright.sync_api import sync_playwright

from leafwise.api.base import API_VERSION
from leafwise.fabric.synthetic import rail_optimised
from leafwise.views.explanation import explanation
from leafwise.views.manifests import Manifest
from leafwise.views.overview import overview
from leafwise.views.report import Report
from leafwise.views.what_if import WhatIf


def job(kind, name, gpus, **spec):
    container = {
        "name": "main",
        "image": "example.com/work",
        "resources": {"limits": {"nvidia.com/gpu": gpus}},
    }
    spec["template"] = {"spec": {"containers": [container]}}
    return Manifest("", {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})


def busy_cluster():
    """What the first plan starts is put on its nodes, and the rest waits."""
    sizes = random.Random(1).choices([2, 4, 8, 16, 32, 64, 256], [8, 8, 8, 6, 4, 3, 1], k=260)
    cluster = WhatIf(None, "default", ["nvidia.com/gpu"])
    serving = {"replicas": 200, "reservedReplicas": 300, "slo": {"latency": "200ms"}}
    cluster.apply([job("InferenceJob", f"chat-{n}", 4, **serving) for n in range(4)])
    cluster.apply([job("TrainingJob", f"job-{n}", 8, workers=size) for n, size in enumerate(sizes)])
    cluster.add_fabric("compute", rail_optimised(250, 20, 8, 10), 8)
    first = Report(cluster.reader.refresh())
    cache, cluster_state = first.cache, first.cache.state
    for name, nodes in first.plan.starts.items():
        workload = first.workloads[name]
        cluster_state.set_allocations(("started", name), workload.demand.allocations(nodes))
        (cache.training_jobs if workload.kind == "TrainingJob" else cache.inference_jobs).remove(workload.job)
    return cluster.reader


@contextmanager
def timed(what, clock=time.process_time):
    started = clock()
    yield
    print(f"{what:<46}{1000 * (clock() - started):>7.0f} ms", flush=True)


def browse(report, document, folder):
    pulse = {"revision": "1", "ageSeconds": 0, "trouble": ""}

    def answer(route):
        url = urlsplit(route.request.url)
        if url.path == "/api/explain":
            route.fulfill(json=explanation(report, report.workloads[parse_qs(url.query)["workload"][0]]))
        elif url.path.startswith("/api/"):
            route.fulfill(json=pulse if url.path == "/api/pulse" else document)
        else:
            route.fulfill(path=files("leafwise.views.dashboard") / "static" / (url.path[1:] or "index.html"))

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1600, "height": 940})
        page.set_default_timeout(120_000)
        page.route("**/*", answer)
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy():
            for _ in range(2):  # A card that comes into sight is coloured in the second frame.
                page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            return next(
                m["value"]
                for m in session.send("Performance.getMetrics")["metrics"]
                if m["name"] == "TaskDuration"
            )

        with timed("page: first drawing", busy):
            page.goto("http://localhost/")
            page.wait_for_selector(".node")
        with timed("page: an update that changes one node", busy):
            document["fabrics"][0]["spines"][0]["groups"][0]["nodes"][0]["gpus"] = {"light": 8}
            document["gpus"]["light"] = 8
            pulse["revision"] = "2"
            page.wait_for_selector(".bar .light")
        with timed("page: picking a leaf", busy):
            page.evaluate("location.hash = 'leaf=leaf-03-r1'")
        with timed("page: ten steps of scrolling", busy):
            for _ in range(10):
                page.evaluate("document.getElementById('scroller').scrollTop += 100")
                busy()
        with timed("page: letting the leaf go", busy):
            page.evaluate("location.hash = ''")
        for colour in ("load", "health", "class"):
            with timed(f"page: colouring by {colour}", busy):
                page.evaluate(f"location.hash = 'colour={colour}'")
        for scheme in ("light", "dark") if folder else ():
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=f"{folder}/{scheme}.png")


def main():
    reader = busy_cluster()
    reader.refresh()
    with timed("the plan and the overview"):
        report = Report(reader.refresh())
        document = orjson.dumps(overview(report))
    waiting = sorted(
        (workload for workload in report.workloads.values() if workload.pending),
        key=lambda workload: workload.demand.queue_order,
    )
    print(
        f"{len(report.workloads)} workloads, of which {len(waiting)} wait; {len(document) // 1000} kB of JSON"
    )
    for place, workload in (("first", waiting[0]), ("last", waiting[-1])):
        with timed(f"explaining the {place} in line"):
            explanation(report, workload)
    browse(report, orjson.loads(document), sys.argv[1] if sys.argv[1:] else None)


if __name__ == "__main__":
    main()
