"""Every query of the chart's Grafana dashboard, on a real Prometheus that scrapes the real operator."""

import json
import math
from urllib.parse import urlencode

import yaml

from tests.support.jobs import inference_job, running, training_job, waits, wire
from tests.support.paths import CHART
from tests.telemetry.exporters import Live, Machine, node_series
from tests.telemetry.servers import fetch, free_port, prometheus, serving


def test_every_query_has_an_answer(cluster, stopped_operator):
    rendered = cluster.helm(
        "template", "leafwise", CHART, "--kube-version=1.34.0", "--set=metrics.grafana.enabled=true"
    )
    (shipped,) = (
        each
        for each in yaml.safe_load_all(rendered)
        if each and each["metadata"].get("labels", {}).get("grafana_dashboard") == "1"
    )
    panels = json.loads(shipped["data"]["leafwise.json"])["panels"]
    nodes, port = wire(cluster, 2, 1), free_port()

    def series():
        return (each for number, node in enumerate(nodes) for each in node_series(node, number, Machine()))

    with serving(Live(series)) as exporter, prometheus(targets=[exporter, f"127.0.0.1:{port}"]) as url:

        def answer(target):
            query = urlencode({"query": target["expr"].replace("$__rate_interval", "5m")})
            rows = json.loads(fetch(f"{url}/api/v1/query?{query}"))["data"]["result"]
            values = {row["metric"].get("leaf", ""): float(row["value"][1]) for row in rows}
            assert all(map(math.isfinite, values.values())), target
            assert all("{{" not in _legend(target, row["metric"]) for row in rows), target
            return values

        stopped_operator.start(
            f"--prometheus-url={url}", "--listen-address=127.0.0.1", f"--metrics-port={port}"
        )
        first = {panel["title"]: panel["targets"][0] for panel in panels}
        cluster.wait_for(
            lambda: answer(first["Waiting workloads"]) == {"": 0}
        )  # A rate needs a sample before.
        cluster.apply(inference_job("chat", 1))
        running(cluster, "chat", 1)
        cluster.apply(training_job("first", 2))
        running(cluster, "first", 2)
        cluster.apply(training_job("second", 2))
        waits(cluster, "second", "InsufficientCapacity")
        for target in (target for panel in panels for target in panel["targets"]):
            cluster.wait_for(lambda: answer(target), target["expr"])  # noqa: B023
        for title, value in {"Waiting workloads": 1, "Free accelerators": 7, "Leaf groups": 2}.items():
            cluster.wait_for(lambda: answer(first[title]) == {"": value}, title)  # noqa: B023
        sent = answer(first["The 10 leaves that nodes send most to"])
        assert sent.keys() == {leaf for leaves in nodes.values() for leaf in leaves}


def _legend(target, labels):
    text = target["legendFormat"]
    for name, value in labels.items():
        text = text.replace(f"{{{{{name}}}}}", value)
    return text
