import pytest

from tests.integrations.simulated import SimulatedControllers, install_kinds


@pytest.fixture
def simulated(cluster):
    install_kinds(cluster)
    controllers = SimulatedControllers(cluster)
    cluster.health_checks.append(controllers.check_running)
    yield
    controllers.stop()
