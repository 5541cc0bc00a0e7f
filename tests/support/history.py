"""Files as an earlier commit of this repository had them."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.paths import ROOT

# The last release in which Helm made the webhook's certificate.
HELM_MADE_CERTIFICATE = "69c4090"


def checked_out(commit: str, folder: Path, *paths: str) -> Path:
    if not shutil.which("git"):
        pytest.skip("it needs git, to read an earlier release")
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit, *paths], capture_output=True)
    if archive.returncode != 0:
        pytest.skip(f"the released commit {commit} is not in this clone: run `git fetch --unshallow`")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
