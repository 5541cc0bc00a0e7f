"""The dependencies that pyproject.toml promises users."""

import tomllib

from packaging.requirements import Requirement

from tests.support.paths import ROOT

_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
_EXTRAS = _PROJECT["optional-dependencies"]
# These extras hold tools for working on Leafwise, which its code never imports.
_TOOLING = {"dev", "docs"}

REQUIRED = [Requirement(text) for text in _PROJECT["dependencies"]]
OPTIONAL = [Requirement(text) for extra in _EXTRAS.keys() - _TOOLING for text in _EXTRAS[extra]]


def oldest(requirement: Requirement) -> str:
    (bound,) = (each.version for each in requirement.specifier if each.operator == ">=")
    return f"{requirement.name}=={bound}"
