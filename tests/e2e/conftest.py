"""One kind cluster, made by `make kind-demo` itself, so that the tests run what a user runs."""

import os
from collections.abc import Generator, Iterator

import pytest

from tests.e2e.kind import Kind

# These take minutes and a container engine, so only `make e2e` and `make e2e-offline` collect them.
collect_ignore_glob = [] if os.environ.get("LEAFWISE_E2E") else ["test_*.py"]


@pytest.fixture(scope="session")
def kind(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kind]:
    cluster = Kind(tmp_path_factory.mktemp("kind") / "kubeconfig")
    if cluster.exists():
        pytest.exit("A kind cluster named leafwise exists. Delete it first: make kind-down", returncode=2)
    try:
        try:
            cluster.demo_output = cluster.run("make", "kind-demo")
        except AssertionError as error:
            pytest.fail(f"{error}\n{cluster.describe()}", pytrace=False)
        yield cluster
    finally:
        cluster.run("make", "kind-down")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and report.when == "call":
        report.sections.append(("kind cluster", item.funcargs["kind"].describe()))
    return report
