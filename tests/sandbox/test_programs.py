import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from leafwise.sandbox import SandboxError, install, programs

SMALL_PACKAGE = ["bzip2"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAFWISE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_windows_is_pointed_to_kind(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    with pytest.raises(SandboxError, match=r"does not run on Windows.*kind"):
        install()


def test_an_unusable_cache_folder_names_the_setting(cache):
    cache.write_text("a file is in the way")
    with pytest.raises(SandboxError, match="LEAFWISE_CACHE_DIR"):
        install()


@pytest.mark.slow
def test_a_missing_installer_names_the_extra(monkeypatch):
    monkeypatch.setattr(programs, "find_spec", lambda name: None)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(SandboxError, match=r"pip install '\.\[sandbox\]'"):
        install()


@pytest.mark.slow
def test_concurrent_installs_download_once():
    lines = []
    with ThreadPoolExecutor(2) as pool:
        (folder,) = set(pool.map(lambda _: install(SMALL_PACKAGE, progress=lines.append), range(2)))
    assert sum(line.startswith("Installing from conda-forge") for line in lines) == 1
    assert any(line.strip().startswith("bzip2") for line in lines)
    assert subprocess.run([folder / "bzip2"], input=b"leaf", capture_output=True).stdout.startswith(b"BZh")


@pytest.mark.slow
def test_a_build_that_conda_forge_lacks_points_to_kind():
    with pytest.raises(SandboxError, match=r"cannot supply etcd <0.0.1 for .*kind"):
        install(["etcd <0.0.1"])
