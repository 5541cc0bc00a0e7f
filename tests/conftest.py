"""Fixtures on a real control plane: one for each pytest process, emptied after every test."""

from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from leafwise.sandbox import ControlPlane
from leafwise.sandbox.operator_process import OperatorProcess
from leafwise.sandbox.pace import Pace
from tests.integrations.simulated import SimulatedControllers, install_kinds
from tests.integrations.simulated_ray import SimulatedRay
from tests.integrations.webhook import WebhookRelease
from tests.support.chart import install_chart
from tests.support.cleanup import clean, clean_own
from tests.support.cluster import Cluster
from tests.support.existing import KUBECONFIG, SETTING, ExistingCluster
from tests.support.paths import crds
from tests.telemetry.world import World, measured_world


@pytest.fixture(scope="session")
def control_plane() -> Iterator[ControlPlane]:
    with ExistingCluster(Path(KUBECONFIG), crds()) if KUBECONFIG else ControlPlane(crds=crds()) as plane:
        yield plane


@pytest.fixture
def cluster(control_plane: ControlPlane) -> Iterator[Cluster]:
    """An empty cluster with the CRDs, and a fresh default namespace."""
    cluster = Cluster(control_plane)
    yield cluster
    (clean_own if KUBECONFIG else clean)(cluster)


@pytest.fixture
def harsh(cluster: Cluster) -> Iterator[None]:
    """Kubernetes' stock client rate limits, and pods that take seconds to become ready and to exit."""
    cluster.plane.set_harsh(True)
    yield
    cluster.plane.set_harsh(False)


@pytest.fixture(params=["quick", "harsh"])
def also_harsh(request: pytest.FixtureRequest, cluster: Cluster) -> None:
    """Runs a test twice: as it is, and with ``harsh``."""
    if request.param == "harsh":
        request.getfixturevalue("harsh")


@pytest.fixture(scope="session")
def operator_kubeconfig(control_plane: ControlPlane) -> Path:
    return install_chart(control_plane)


@pytest.fixture
def stopped_operator(cluster: Cluster, operator_kubeconfig: Path) -> Iterator[OperatorProcess]:
    """The operator under the chart's RBAC, for a test that calls ``start(*flags)`` itself."""
    process = OperatorProcess(cluster.plane, operator_kubeconfig)
    cluster.health_checks.append(process.check_running)
    yield process
    process.kill()


@pytest.fixture
def operator(stopped_operator: OperatorProcess) -> OperatorProcess:
    """``leafwise run`` under the chart's RBAC, with its watches synced."""
    stopped_operator.start()
    return stopped_operator


@pytest.fixture
def world(tmp_path_factory: pytest.TempPathFactory) -> Iterator[World]:
    """A real Prometheus on simulated exporters, with the flags that point the operator at it."""
    with measured_world(tmp_path_factory.mktemp("prometheus")) as world:
        yield world


@pytest.fixture
def release(cluster, stopped_operator, tmp_path):
    """The webhook's chart release, installed, with the operator still stopped."""
    release = WebhookRelease(cluster, tmp_path)
    try:
        release.install()
        yield release
    finally:
        cluster.health_checks.clear()
        if release.installed:
            release.uninstall()


@pytest.fixture
def simulated(cluster):
    """Other projects' kinds, with simulated controllers."""
    install_kinds(cluster)
    controllers = SimulatedControllers(cluster)
    cluster.health_checks.append(controllers.check_running)
    yield
    controllers.stop()


@pytest.fixture(params=["stand-in", "real"])
def controllers(request, cluster):
    """Runs a test with the simulated controllers, or else with the real ones of an existing cluster.

    Call it with the kinds that the test needs. Pods take a while to start and to exit.
    """
    if request.param == "stand-in":
        request.getfixturevalue("simulated")
        ray = SimulatedRay(cluster)
        cluster.health_checks.append(ray.check_running)
        request.addfinalizer(ray.stop)
        cluster.kubelet.set_pace(Pace(start_seconds=0.5, exit_seconds=1))
    else:
        cluster.plane.set_harsh(True)

    def need(*kinds):
        if missing := sorted(set(kinds) - cluster.resources().keys()):
            pytest.skip(f"the cluster has no {', '.join(missing)}")

    return need


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if "control_plane" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.cluster)
            is_real = getattr(item, "callspec", None) and item.callspec.params.get("controllers") == "real"
            if is_real:
                item.add_marker(pytest.mark.real)
            if is_real and not KUBECONFIG:
                item.add_marker(pytest.mark.skip(f"{SETTING} names no cluster with the real controllers"))
            elif KUBECONFIG and not is_real:
                item.add_marker(
                    pytest.mark.skip(f"it needs a control plane of its own, and {SETTING} is set")
                )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A test also fails if the operator crashed or logged a traceback."""
    yield
    if process := getattr(item, "funcargs", {}).get("stopped_operator"):
        process.check_running()
        if "Traceback (most recent call last)" in process.log():
            pytest.fail("The operator logged a traceback", pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and report.when != "teardown":
        fixtures = getattr(item, "funcargs", None) or {}
        if process := fixtures.get("stopped_operator"):
            report.sections.append(("operator log", process.log()))
        if cluster := fixtures.get("cluster"):
            try:
                report.sections.append(("cluster", cluster.describe()))
            except Exception as error:  # A dead control plane must not hide the test's own failure.
                report.sections.append(("cluster", f"could not be read: {error}"))
    return report
