"""Leafwise as users install it: outside the checkout, with nothing of the development environment."""

import os
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor

import pytest

from leafwise.sandbox import operator_process
from tests.install.declared import OPTIONAL, REQUIRED, oldest
from tests.support.jobs import groups_of, inference_job, running, training_job, wire
from tests.support.paths import ROOT

pytestmark = [
    pytest.mark.timeout(900),
    pytest.mark.parametrize("way", ["wheel-with-oldest-dependencies", "git-with-newest-dependencies"]),
]

IMPORT_EVERYTHING = """
import importlib, pkgutil, leafwise
for module in pkgutil.walk_packages(leafwise.__path__, "leafwise."):
    if not module.name.endswith(("__main__", "simulation.plot")):
        importlib.import_module(module.name)
print(leafwise.__file__)
"""


def run(*command, cwd):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    done = subprocess.run(command, cwd=cwd, env=environment, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, *requirements):
    venv.create(folder, with_pip=True)
    run(folder / "bin" / "pip", "install", "--no-compile", *requirements, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def environments(tmp_path_factory):
    """The git install is of the last commit, and has no extras."""
    folder = tmp_path_factory.mktemp("install")
    with ThreadPoolExecutor() as pool:
        from_git = pool.submit(install, folder / "git", f"git+{ROOT.as_uri()}")
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=folder)
        (wheel,) = folder.glob("*.whl")
        from_wheel = install(folder / "wheel", wheel, *map(oldest, (*REQUIRED, *OPTIONAL)))
    return {"wheel-with-oldest-dependencies": from_wheel, "git-with-newest-dependencies": from_git.result()}


@pytest.fixture
def installed(environments, way):
    return environments[way]


def test_every_module_imports_and_the_page_is_packed(installed):
    package = run(installed / "bin" / "python", "-c", IMPORT_EVERYTHING, cwd=installed).strip()
    assert package.startswith(str(installed))
    source = ROOT / "operator" / "leafwise"
    for path in source.glob("views/dashboard/static/*"):
        assert list(installed.glob(f"lib/*/site-packages/leafwise/{path.relative_to(source)}"))


def test_a_plot_is_drawn_with_its_extra_and_refused_without(installed, way):
    (installed / "cables.csv").write_text(
        "host,switch\n" + "".join(f"n{n},leaf{n // 4}\n" for n in range(32))
    )
    command = ["simulate", "--fabric=cables.csv", "--days=1", "--policy=leafwise", "--plot=result.png"]
    if way.startswith("git"):
        with pytest.raises(AssertionError, match="plots need matplotlib"):
            run(installed / "bin" / "leafwise", *command, cwd=installed)
    else:
        run(installed / "bin" / "leafwise", *command, cwd=installed)
        assert (installed / "result.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_runs(installed):
    output = run(installed / "bin" / "leafwise", "demo", cwd=installed)
    assert "shared leaves" in output and "Everything has been stopped" in output


def test_the_operator_places_jobs(installed, cluster, stopped_operator, monkeypatch):
    monkeypatch.setattr(operator_process, "LEAFWISE", [str(installed / "bin" / "leafwise")])
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(installed)
    stopped_operator.start()
    wire(cluster, 3, 1)
    cluster.create(training_job("train", 2))
    assert groups_of(running(cluster, "train", 2)) == {"a": 2}
    cluster.create(inference_job("chat", 1))
    assert groups_of(running(cluster, "chat", 1)) == {"b": 1}
