"""The dashboard in real Chromium, on the real control plane and on a cluster in memory."""

import json
import re
import shutil
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from leafwise.cluster.server import ApiServer
from leafwise.views.dashboard import live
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
from tests.views.in_memory import InMemory

READ_ALL = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]
MARKUP = "<img src=x onerror=alert(1)>"
# Each text with its contrast ratio, as WCAG defines it, after the opacity of all that it is in.
CONTRASTS = """() => {
  const rgba = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
  const luminance = (rgb) => [0.2126, 0.7152, 0.0722].reduce((y, w, i) => y + w * linear(rgb[i] / 255), 0);
  const hasText = (element) => [...element.childNodes].some((node) => node.data?.trim());
  const shown = [...document.body.querySelectorAll("*")].filter((e) => hasText(e) && e.checkVisibility());
  return shown.map((e) => {
    const styles = [];
    for (let each = e; each; each = each.parentElement) styles.push(getComputedStyle(each));
    const back = styles.map((style) => rgba(style.backgroundColor)).find((colour) => colour[3] !== 0);
    const opacity = styles.reduce((all, style) => all * style.opacity, 1);
    const fore = rgba(styles[0].color).map((c, i) => c * opacity + back[i] * (1 - opacity));
    const [dark, light] = [fore, back].map(luminance).sort((a, b) => a - b);
    return [e.textContent, (light + 0.05) / (dark + 0.05)];
  });
}"""


@pytest.fixture
def client(cluster, monkeypatch):
    viewer = account(cluster, "viewer", "ClusterRole", READ_ALL)
    cluster.wait_for(lambda: Commands(viewer).run("map").exit_code == 0)
    monkeypatch.setenv("KUBECONFIG", str(viewer))
    monkeypatch.setattr(live, "_PROBE_SECONDS", 0.2)
    monkeypatch.setattr(live, "_TICK_SECONDS", 0.1)
    return ApiServer.connect()


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    playwright.expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        yield page
        page.unroute_all(behavior="ignoreErrors")
        assert not errors


@pytest.fixture
def in_memory(page):
    cluster = InMemory()
    page.route("**/*", cluster.answer)
    return cluster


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
def test_the_page_lists_teams_and_says_whether_links_are_measured(
    cluster, stopped_operator, world, client, page
):
    from playwright.sync_api import expect

    panel, caveat = page.locator("#panel"), page.locator("#caveat")
    world.add(cluster, 2, 2)
    cluster.namespace = cluster.new_namespace({"team": "vision"})
    cluster.apply(inference_job("chat", 1, 2, reservedReplicas=2))
    cluster.apply(training_job("first", 2))
    stopped_operator.start(*world.flags)
    running(cluster, "first", 2)
    world.machines["b1"].errors = 50
    with serving(client, "127.0.0.1", 0, notice="It is simulated.") as url:
        page.goto(f"{url}#colour=health")
        expect(page.locator("#notice")).to_have_text("It is simulated.")
        expect(page.locator("#tabs a")).to_have_count(5)
        cluster.apply(policy(teams=[team("vision", 8)], closedLeaves=[MARKUP]))
        page.get_by_role("link", name="Teams").click()
        expect(panel).to_contain_text("20 used, 2 reserved, 12 borrowed. Guarantee 8.")
        expect(panel).to_contain_text("2 reserved, and 12 on its leaves")
        expect(page.locator("#policy")).to_contain_text(
            f"not Ready (UnknownLeaf). No Fabric has the closed leaf {MARKUP}"
        )

        assert "is not Ready: No Fabric has the closed" in Commands(cluster.plane.kubeconfig).text("map")

        expect(page.locator('.leaf[data-look="degraded"]')).to_have_attribute("data-name", "leaf-b1")
        expect(caveat).to_be_hidden()
        expect(page.locator('.leaf[data-look="unmeasured"]')).to_have_count(0)
        page.get_by_role("link", name="Diagnoses").click()
        expect(panel).to_contain_text("mlx5_1 of b1")

        world.failure = "down"
        expect(caveat).to_contain_text(re.compile("No link is measured.*Prometheus cannot be read"))
        expect(page.locator('.leaf[data-name="leaf-a0"]')).to_have_attribute("data-look", "unmeasured")
        expect(panel).to_contain_text("PrometheusUnavailable")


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
        cluster.patch("TrainingJob", "second", {"status": {"phase": "Failed"}}, subresource="status")
        page.get_by_role("link", name="Jobs").click()
        expect(panel.get_by_role("link", name="/second")).to_contain_text("Failed")
        expect(page.locator("#pulse")).to_have_text("Live")
    expect(page.get_by_role("alert")).to_contain_text("leafwise dashboard does not answer")
    expect(page.locator(".node")).to_have_count(8)
    assert all(each.startswith(url) for each in requested)


@pytest.mark.slow
def test_advice_follows_time_is_asked_for_again_and_is_copied_by_keyboard(page, in_memory):
    from playwright.sync_api import expect

    panel = page.locator("#panel")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.clock.install()
    in_memory.is_busy = True
    page.goto("http://localhost/#workload=TrainingJob team/large")
    expect(panel).to_contain_text("The placement code is busy. Trying again.")
    in_memory.is_busy = False
    page.clock.fast_forward(1000)
    expect(panel).to_contain_text("in 50 min at the latest")

    before = in_memory.document
    in_memory.now += 300
    in_memory.refresh()
    assert in_memory.document == before
    page.clock.fast_forward(5000)
    expect(panel).to_contain_text("in 45 min at the latest")

    advice = panel.get_by_role("listitem").filter(has_text="7 workers fit now")
    advice.get_by_role("button", name="Copy").press("Enter")
    expect(page.locator("#toast")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == (
        """kubectl -n team patch trainingjob large --type=merge -p '{"spec":{"workers":7}}'"""
    )
    # As on plain HTTP, where a page is given no clipboard.
    page.evaluate("navigator.clipboard.writeText('').then(() => (navigator.clipboard.writeText = null))")
    page.keyboard.press("Space")
    assert "patch" in page.evaluate("navigator.clipboard.readText()")


@pytest.mark.slow
def test_the_page_says_what_is_withheld_for_whom_and_what_is_not_measured(page, in_memory):
    from playwright.sync_api import expect

    panel = page.locator("#panel")
    page.goto("http://localhost/#tab=withheld")
    expect(panel.locator(".row")).to_have_text(
        [
            "leaf-05-r1Closed leafNo workload is on it.",
            "32 GPUs on the closed leaf leaf-05-r1On gpu-017, gpu-018, gpu-019, gpu-020",
            "8 GPUs unavailable (cordoned)On gpu-016",
            "16 GPUs reserved for InferenceJob team/chatOn gpu-002, gpu-003",
            re.compile("^56 GPUs held for team/largeOn gpu-009, .* and 1 more$"),
            "8 GPUs fenced off from bulk gangs, on leaves kept for InferenceJob team/chatOn gpu-004",
        ]
    )
    expect(page.locator("#totals")).to_contain_text("16 reserved56 held8 fenced32 closed8 unavailable0 free")
    closed = page.locator('.group[data-name="leaf-05-r0"] > a')
    expect(closed).to_have_text("leaf-05-r0closed")
    closed.click()
    expect(panel).to_contain_text(re.compile("Closed to new pods: leaf-05-r1.*32 closed0 free"))

    expect(page.locator("#caveat")).to_be_hidden()
    for colour, words in (("Load", "Nothing here is measured"), ("Health", "--prometheus-url")):
        page.get_by_role("link", name=colour, exact=True).click()
        expect(page.locator("#caveat")).to_contain_text(words)
    expect(page.locator('.leaf[data-look="unmeasured"]')).to_have_count(39)
    page.get_by_role("link", name="Jobs").click()
    expect(panel.get_by_role("link", name="/other")).to_contain_text("Suspended")


@pytest.mark.slow
def test_search_finds_what_was_meant_and_back_goes_one_step(page, in_memory):
    from playwright.sync_api import expect

    panel, search = page.locator("#panel"), page.get_by_role("searchbox")
    heading = panel.get_by_role("heading", level=2)
    page.goto("http://localhost/#node=gpu-001")
    expect(heading).to_have_text("gpu-001")
    chats = ["InferenceJob team/chat", "TrainingJob team/chat"]
    for typed, found in (
        ("team/", [chats[0], "team/base", chats[1], "team/large", "team/small"]),
        ("team/chat", chats),
        ("inferencejob/ch", chats[:1]),
        ("Suspended", ["red-team/other", chats[1]]),
        ("gpu-020", ["gpu-020"]),
        ("store", ["storeleaf group", "storeleaf"]),
    ):
        search.fill(typed)
        expect(panel.locator(".title")).to_have_text([re.compile(f"^{each}") for each in found])
    panel.get_by_role("link").last.click()
    expect(page.locator("#fabrics [aria-current=true]")).to_have_text("storage")
    panel.get_by_role("link", name="gpu-003").click()
    expect(heading).to_have_text("gpu-003")
    page.get_by_role("link", name="Health").click()
    expect(page.locator("#caveat")).to_be_visible()

    panel.get_by_role("link", name="Back").click()
    expect(heading).to_have_text("store")
    page.go_back()
    expect(panel.locator(".row")).to_have_count(2)
    search.focus()
    page.go_back()
    expect(heading).to_have_text("gpu-001")
    expect(search).to_have_value("")
    panel.get_by_role("link", name="Back").click()  # The visit began here, so it stays on the page.
    expect(panel).to_contain_text("Number 1 in line")


@pytest.mark.slow
def test_a_phone_shows_a_leaf_with_its_answer_and_all_text_has_contrast(page, in_memory):
    from playwright.sync_api import expect

    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("http://localhost/#colour=health")
    leaf = page.locator('.leaf[data-name="leaf-05-r7"]')
    leaf.click()
    expect(page.locator("#panel h2")).to_be_in_viewport(ratio=1)
    box = leaf.bounding_box()
    assert min(box["width"], box["height"]) >= 24
    assert 0 <= box["y"] <= page.locator("aside").bounding_box()["y"] - box["height"]
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator(".group > a").evaluate_all(
        "all => all.every(a => a.scrollHeight <= a.clientHeight + 1)"
    )

    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        ratios = page.evaluate(CONTRASTS)
        assert len(ratios) > 40
        assert [each for each in ratios if each[1] < 4.5] == []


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
