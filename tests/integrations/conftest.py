import pytest

from tests.integrations.simulated import SimulatedControllers, install_kinds
from tests.integrations.webhook import WebhookRelease


@pytest.fixture
def simulated(cluster):
    install_kinds(cluster)
    controllers = SimulatedControllers(cluster)
    cluster.health_checks.append(controllers.check_running)
    yield
    controllers.stop()


@pytest.fixture
def release(cluster, stopped_operator, tmp_path):
    """Installed, with the operator still stopped."""
    release = WebhookRelease(cluster, tmp_path)
    try:
        release.install()
        yield release
    finally:
        cluster.health_checks.clear()
        if release.installed:
            release.uninstall()
