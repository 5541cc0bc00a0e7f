"""Reads the manifest files given to `plan`, and validates them as far as is possible without a cluster."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from leafwise.api import policy
from leafwise.api.base import API_VERSION, Json
from leafwise.api.fabric import FabricSpec
from leafwise.api.inference import InferenceJobSpec
from leafwise.api.policy import PlacementPolicySpec
from leafwise.api.training import TrainingJobSpec
from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.documents import load_yaml
from leafwise.discovery.load import first_problem
from leafwise.discovery.sources import InputFile
from leafwise.views.errors import ViewError
from leafwise.views.lookup import did_you_mean

SPECS: dict[str, type[BaseModel]] = {
    "Fabric": FabricSpec,
    "InferenceJob": InferenceJobSpec,
    "PlacementPolicy": PlacementPolicySpec,
    "TrainingJob": TrainingJobSpec,
}
_NAME = re.compile(r"[\w:][\w.:-]{0,252}", re.ASCII)


class Manifest(NamedTuple):
    """One Kubernetes object, and the file that it came from."""

    file: str
    raw: Json

    @property
    def kind(self) -> str:
        return str(self.raw["kind"])

    @property
    def place(self) -> str:
        """Its file, kind and name, to start a message with."""
        return f"{self.file}: {self.kind} {self.raw['metadata']['name']}"


def read_manifests(source: InputFile) -> list[Manifest]:
    try:
        documents = _as_json(load_yaml(source))
    except DiscoveryError as error:
        raise ViewError(str(error)) from None
    found = []
    for number, document in enumerate(documents, 1):
        items = document.get("items") if isinstance(document, dict) else None
        for raw in items if isinstance(items, list) else [document]:
            found.append(_checked(source.name, number, raw))
    if not found:
        raise ViewError(f"{source.name} has no manifest")
    return found


def _as_json(value: Any) -> Any:
    """The YAML value as the JSON that kubectl would send."""
    if isinstance(value, dict):
        return {str(key): _as_json(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_as_json(each) for each in value]
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _checked(file: str, number: int, raw: object) -> Manifest:
    if not isinstance(raw, dict) or not all(isinstance(raw.get(key), str) for key in ("apiVersion", "kind")):
        raise ViewError(f"{file}: document {number} is not a manifest: it needs apiVersion and kind")
    metadata = raw.get("metadata") if isinstance(raw.get("metadata"), dict) else {}
    assert metadata is not None
    if "generateName" in metadata:
        metadata.setdefault("name", f"{metadata['generateName']}xxxxx")
    for key, value in (("name", metadata.get("name")), ("namespace", metadata.get("namespace", "default"))):
        if not isinstance(value, str) or not _NAME.fullmatch(value):
            raise ViewError(f"{file}: document {number}, a {raw['kind']}, has no valid metadata.{key}")
    manifest = Manifest(file, raw)
    if raw["apiVersion"].startswith("leafwise.dev/"):
        if raw["apiVersion"] != API_VERSION or manifest.kind not in SPECS:
            hint = "" if manifest.kind in SPECS else did_you_mean(manifest.kind, SPECS)
            raise ViewError(f"{manifest.place}: not a kind to plan, of {API_VERSION}{hint}")
        if manifest.kind == "PlacementPolicy" and metadata["name"] != policy.NAME:
            raise ViewError(f"{manifest.place}: {policy.ONLY_NAME}")
        try:
            spec = SPECS[manifest.kind].model_validate(raw.setdefault("spec", {}))
        except ValidationError as error:
            raise ViewError(f"{manifest.place}: {_misspelling(error) or first_problem(error)}") from None
        if mistake := next(_mistakes(spec, raw["spec"], "spec"), None):
            raise ViewError(f"{manifest.place}: {mistake}")
    return manifest


def _misspelling(error: ValidationError) -> str:
    """A message if a missing required field seems to be present under a misspelt name, or ""."""
    first = error.errors()[0]
    if first["type"] != "missing" or not isinstance(first["input"], dict):
        return ""
    *path, wanted = map(str, ("spec", *first["loc"]))
    close = get_close_matches(wanted, list(first["input"]), 1, cutoff=0.75)
    return f"unknown field {'.'.join([*path, *close])}: did you mean {wanted}?" if close else ""


def _mistakes(model: object, given: object, path: str) -> Iterator[str]:
    """Unknown fields and quoted numbers, which the pydantic models accept but the API server would reject."""
    if isinstance(model, int) and isinstance(given, str):
        yield f"{path} is text: leave out its quotes"
    elif isinstance(model, tuple) and isinstance(given, list):
        for index, pair in enumerate(zip(model, given, strict=True)):
            yield from _mistakes(*pair, f"{path}[{index}]")
    elif isinstance(model, BaseModel) and isinstance(given, dict):
        fields = {field.alias or name: name for name, field in type(model).model_fields.items()}
        for key, value in given.items():
            if key in fields:
                yield from _mistakes(getattr(model, fields[key]), value, f"{path}.{key}")
            else:
                yield f"unknown field {path}.{key}{did_you_mean(key, fields)}"
