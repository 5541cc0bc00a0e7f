"""In these tests the operator reaches the real API server through a proxy, which a test can aim."""

import pytest

from tests.outages.proxy import AimedProxy


@pytest.fixture
def proxy(control_plane):
    with AimedProxy(control_plane) as proxy:
        yield proxy


@pytest.fixture
def operator_kubeconfig(operator_kubeconfig, proxy):
    return proxy.kubeconfig_like(operator_kubeconfig)
