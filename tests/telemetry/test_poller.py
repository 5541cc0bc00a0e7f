"""What one poll asks of Prometheus, and what it makes of captured scrapes."""

import time
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote

import pytest
from prometheus_client.parser import text_string_to_metric_families

from leafwise.api.fabric import FabricSpec
from leafwise.api.inference import Slo
from leafwise.controllers.telemetry.poller import OWN_QUERIES_PER_POLL, Poller
from leafwise.fabric.graph import build_graph
from leafwise.placement.snapshot.wiring import Leaf
from leafwise.telemetry.collect import collect
from leafwise.telemetry.coverage import coverage
from leafwise.telemetry.faults import find_faults
from leafwise.telemetry.inventory import Host, Inventory, Member, ObservedWork
from leafwise.telemetry.prometheus import Prometheus
from leafwise.telemetry.slo import from_histograms
from leafwise.telemetry.source import Source
from leafwise.telemetry.survey import Survey
from tests.support.paths import PUBLIC_DATA
from tests.telemetry.backfill import Samples, backfill
from tests.telemetry.exporters import END
from tests.telemetry.scenes import TRAINING, inventory
from tests.telemetry.servers import Handler, fetch, prometheus, reply, serving

pytestmark = pytest.mark.slow

CAPTURES = PUBLIC_DATA / "metrics"


@pytest.fixture(scope="module")
def url() -> Iterator[str]:
    with prometheus() as url:
        yield url


@pytest.fixture
def counted(url: str) -> Iterator[tuple[Prometheus, list[str]]]:
    queries = []

    def gateway(handler: Handler) -> None:
        queries.append(unquote(handler.path))
        reply(handler, fetch(url + handler.path))

    with serving(gateway) as address:
        yield Prometheus(Source(url=f"http://{address}")), queries


def service(number: int, query: str | None = None) -> ObservedWork:
    return replace(TRAINING, ref=f"chat-{number}", serves=True, slo=Slo(latency="1s", query=query))


def test_the_queries_do_not_depend_on_the_jobs(counted: tuple[Prometheus, list[str]]) -> None:
    client, queries = counted
    asked = []
    for count in (1, 100):
        jobs = [each for n in range(count) for each in (replace(TRAINING, ref=f"job-{n}"), service(n))]
        assert len(Poller(client, False).poll(inventory(*jobs), time.time()).workloads) == 2 * count
        asked.append(queries.copy())
        queries.clear()
    assert asked[0] == asked[1]


@pytest.mark.parametrize("allowed", [True, False])
def test_own_queries_need_permission_and_take_turns(
    counted: tuple[Prometheus, list[str]], allowed: bool
) -> None:
    client, queries = counted
    cluster = inventory(*(service(n, f"vector(0.{n + 10})") for n in range(2 * OWN_QUERIES_PER_POLL)))
    poller = Poller(client, allowed)
    for now in range(1, 4):
        queries.clear()
        poll = poller.poll(cluster, now)
        assert sum("query=vector" in each for each in queries) == OWN_QUERIES_PER_POLL * allowed
    assert {each[0].reason for each in poll.workloads.values()} == {
        "WithinSLO" if allowed else "QueryNotAllowed"
    }


@pytest.mark.skipif(not CAPTURES.is_dir(), reason="the exporters' own samples are not here")
def test_the_exporters_own_samples(url: str) -> None:
    """They stand still, but for one switch port's errors."""
    target = {"instance": "o0001:9100", "namespace": "team", "pod": "chat"}
    series = {
        (each.name, *sorted(each.labels.items())): each
        for path in sorted(CAPTURES.glob("*.prom"))
        for family in text_string_to_metric_families(path.read_text())
        for each in family.samples
    }
    history = []
    for name, labels, value, *_ in series.values():
        growth = name == "infiniband_switch_port_symbol_error_total" and labels["port"] == "1"
        points = [(END - 300 + step, value + growth * step) for step in range(0, 301, 60)]
        history.append(Samples(target | labels | {"__name__": name}, points))
    backfill(url, history)
    spec = {"rails": ["mlx4_0", "mlx4_0:2"], "wiring": [{"nodes": "o0001", "leaves": ["ib-i1l1s01"] * 2}]}
    chat = replace(service(0), members=(Member(("team", "chat"), "o0001", 1),))
    graph = build_graph("compute", FabricSpec.model_validate(spec))
    cluster = Inventory(nodes={"o0001": Host(1)}, graphs=(graph,), workloads=[chat])
    survey = Survey(cluster, collect(Prometheus(Source(url=url)), cluster, END, END, zeros=True))

    assert [(port.name, port.line_rate) for port in survey.ports["o0001"]] == [
        ("mlx4_0", 5e9),
        ("mlx4_0:2", 5e9),
    ]
    assert [port.peer for port in survey.uplinks[Leaf("compute", "ib-i1l1s01")]] == ["ib-i1l2s01"]
    assert list(map(str, find_faults(survey))) == ["uplink 1 of leaf ib-i1l1s01"]
    assert from_histograms(chat, chat.slo, survey.readings).reason == "NoRequests"
    assert {each.signal.name for each in coverage(survey) if each.found} >= {
        *("gpu_clock", "port_sent", "port_received", "port_down", "port_errors", "port_flaps", "port_wait"),
        *("switch_sent", "switch_flaps", "first_token_seconds", "inter_token_seconds", "end_to_end_seconds"),
    }
