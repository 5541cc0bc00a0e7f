"""The dashboard in real Chromium, on the real control plane."""

import json
import shutil
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from leafwise.cluster.server import ApiServer
from leafwise.views.dashboard.server import serving
from tests.support.jobs import (
    edit,
    inference_job,
    nodes_of,
    policy,
    reaches,
    running,
    says,
    team,
    training_job,
    waits,
    wire,
)
from tests.views.commands import Commands, account

READ_ALL = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def client(cluster, monkeypatch):
    viewer = account(cluster, "viewer", "ClusterRole", READ_ALL)
    cluster.wait_for(lambda: Commands(viewer).run("map").exit_code == 0)
    monkeypatch.setenv("KUBECONFIG", str(viewer))
    return ApiServer.connect()


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    playwright.expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page, errors = browser.new_page(viewport={"width": 1400, "height": 900}), []
        page.on("pageerror", errors.append)
        yield page
        assert not errors


@pytest.mark.slow
def test_the_page_shows_a_group_that_is_split_by_rail_and_then_by_lane(cluster, operator, client, page):
    from playwright.sync_api import expect

    wire(cluster, 3)
    cluster.apply(policy(partition={"latencyRails": [1]}))
    says(cluster, "PlacementPolicy", "default", "Partitioned", "ByRail")
    cluster.apply(inference_job("chat", 1))
    with serving(client, "127.0.0.1", 0) as url:
        page.goto(f"{url}#group=leaf-a0")
        expect(page.locator("#panel")).to_contain_text("Split by rail: inference keeps to rail 1")
        expect(page.locator(".nodes > .kept")).to_have_count(1)

        lanes = {"latency": {"serviceLevel": 0}, "bulk": {"serviceLevel": 1}}
        edit(cluster, "PlacementPolicy", "default", partition={"latencyRails": None, "lanes": lanes})
        says(cluster, "PlacementPolicy", "default", "Partitioned", "ByLane")
        edit(cluster, "InferenceJob", "chat", separation="Lane")
        expect(page.locator(".group")).to_contain_text("split by lane")
        cluster.apply(training_job("first", 2))
        expect(page.locator('.leaf[data-look="lanes"]')).to_have_count(2)
        expect(page.locator(".nodes > .kept")).to_have_count(0)


@pytest.mark.slow
def test_the_page_lists_the_teams_once_there_are_any(cluster, operator, client, page):
    from playwright.sync_api import expect

    wire(cluster, 2, 2)
    cluster.namespace = cluster.new_namespace({"team": "vision"})
    cluster.apply(inference_job("chat", 1, 2, reservedReplicas=2))
    cluster.apply(training_job("first", 2))
    with serving(client, "127.0.0.1", 0) as url:
        page.goto(url)
        expect(page.locator("#tabs a")).to_have_count(4)
        cluster.apply(policy(teams=[team("vision", 8)]))
        page.get_by_role("link", name="Teams").click()
        expect(page.locator("#panel")).to_contain_text("20 used, 2 reserved, 12 borrowed. Guarantee 8.")
        expect(page.locator("#panel")).to_contain_text("2 reserved, and 12 on its leaves")


@pytest.mark.slow
def test_the_page_follows_the_cluster(cluster, operator, client, page):
    from playwright.sync_api import expect

    panel, requested = page.locator("#panel"), []
    page.on("request", lambda request: requested.append(request.url))
    with serving(client, "127.0.0.1", 0) as url:
        page.goto(url)
        expect(page.locator("#map")).to_contain_text("no Fabric yet")
        expect(panel).to_contain_text("Nothing is running")

        wire(cluster, 3, 3, 2)
        cluster.apply(inference_job("chat", 2))
        running(cluster, "chat", 2)
        cluster.apply(training_job("first", 5))
        ring = nodes_of(running(cluster, "first", 5))
        reaches(cluster, "first", "Running")
        cluster.apply(training_job("second", 4))
        waits(cluster, "second", "InsufficientCapacity")
        expect(page.locator(".node")).to_have_count(8)
        expect(page.locator("#totals")).to_contain_text("40 training")

        panel.get_by_role("link", name="InsufficientCapacity").click()
        expect(panel).to_contain_text("1 worker fits now")
        panel.get_by_role("link", name="/first").click()
        expect(panel).to_contain_text("No placement is tighter")
        page.reload()  # The address alone brings it back.
        expect(page.locator("#ring circle")).to_have_count(4)
        lit = page.locator(".node.on").evaluate_all("nodes => nodes.map(node => node.dataset.name)")
        assert sorted(lit) == sorted(ring)
        expect(page.locator(".leaf.on")).to_have_count(4)
        page.locator('.leaf[data-name="leaf-c1"]').click()
        expect(panel).to_contain_text("/chat latency")

        page.keyboard.press("Escape")
        page.keyboard.press("/")
        page.keyboard.type("b2")
        page.keyboard.press("Enter")
        expect(panel.get_by_role("heading", level=2)).to_have_text("b2")
        page.locator("#map a[tabindex='0']").focus()
        page.keyboard.press("ArrowRight")
        page.keyboard.press("Enter")
        expect(panel.get_by_role("heading", level=2)).to_have_text("leaf-b0")

        looks = set()
        for colour in ("Load", "Health", "Class"):
            page.get_by_role("link", name=colour, exact=True).click()
            expect(page.locator("#colours [aria-current=true]")).to_have_text(colour)
            node = page.locator(f'.node[data-name="{ring[0]}"]')
            looks.add(node.evaluate("node => getComputedStyle(node).backgroundColor"))
        assert len(looks) == 3
        page.get_by_role("button", name="Dark").click()
        expect(page.locator("body")).to_have_css("background-color", "rgb(12, 16, 23)")

        wiring = cluster.get("Fabric", "compute")["spec"]["wiring"]
        wiring[0]["leaves"][1] = MARKUP
        edit(cluster, "Fabric", "compute", wiring=wiring)
        page.get_by_role("link", name="Cabling").click()
        expect(panel).to_contain_text(f"a1 mlx5_1 is on {MARKUP}")
        expect(page.locator(".node .port")).to_have_count(1)
        expect(page.locator("main img")).to_have_count(0)

        operator.stop()  # It would take back a diagnosis that it did not make.
        verdict = {"type": "Diagnosed", "status": "True", "reason": "NetworkBound", "message": MARKUP}
        status = {"conditions": [verdict | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]}
        status["lastFailure"] = {"attempt": 1, "node": "a1", "pod": "first-1-0", "message": f"log {MARKUP}"}
        cluster.patch("TrainingJob", "first", {"status": status}, subresource="status")
        page.get_by_role("link", name="Diagnoses").click()
        expect(panel).to_contain_text(f"NetworkBound{MARKUP}")
        panel.get_by_role("link", name="/first").click()
        expect(panel.locator("pre")).to_have_text(f"log {MARKUP}")
        expect(page.locator("#pulse")).to_have_text("Live")
    expect(page.get_by_role("alert")).to_contain_text("leafwise dashboard does not answer")
    expect(page.locator(".node")).to_have_count(8)
    assert all(each.startswith(url) for each in requested)


def test_the_server_only_reads_answers_to_its_own_names_and_notices_a_lost_cluster(cluster, client):
    with serving(client, "127.0.0.1", 0, ["fabric.example"]) as url:
        port = urlsplit(url).port

        def ask(path, method="GET", host="localhost"):
            connection = HTTPConnection("127.0.0.1", port, timeout=60)
            connection.request(method, path, headers={"Host": f"{host}:{port}"})
            with connection.getresponse() as answer:
                return answer.status, answer.read()

        hosts = ("localhost", "[::1]", "Fabric.example", "other.example", "localhost.example", "[")
        assert [ask("/api/overview", host=host)[0] for host in hosts] == [200, 200, 200, 403, 403, 403]
        assert ask("/api/overview", "POST")[0] == 501
        assert [ask(path)[0] for path in ("/../server.py", "/api/explain?workload=x")] == [404, 404]
        assert "another --port" in Commands(cluster.plane.kubeconfig).error("dashboard", "--port", port)

        role = f"{cluster.namespace}-viewer"
        for rules in ([], READ_ALL):
            cluster.patch("ClusterRole", role, {"rules": rules})
            cluster.wait_for(lambda: bool(json.loads(ask("/api/pulse")[1])["trouble"]) != bool(rules))  # noqa: B023


def test_an_outage_gets_one_line_and_its_end_another(cluster, client, caplog):
    with serving(client, "127.0.0.1", 0):
        cluster.plane.crash("kube-apiserver")
        cluster.wait_for(lambda: "The cluster is back." in caplog.messages)
    assert [message.partition(":")[0] for message in caplog.messages] == [
        "Lost the cluster",
        "The cluster is back.",
    ]
