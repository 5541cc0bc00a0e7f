"""A Fabric from any file: a manifest, or anything that ``leafwise discover`` reads."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from leafwise.api.base import Json, Model
from leafwise.api.fabric import FabricSpec
from leafwise.discovery.assemble import fabric_spec
from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.documents import load_yaml
from leafwise.discovery.formats import FABRIC_MANIFEST, read_cables
from leafwise.discovery.selection import select_ports
from leafwise.discovery.sources import InputFile, read_file
from leafwise.fabric.errors import FabricError
from leafwise.fabric.graph import build_graph

Spec = TypeVar("Spec", bound=Model)


def load_fabric(path: Path) -> tuple[str, FabricSpec]:
    """The name and a spec that ``build_graph`` accepts, or a ``DiscoveryError`` for a person.

    Of several Fabrics in a manifest it gives the first whose role is Compute, or else the first.
    """
    source = read_file(path)
    if FABRIC_MANIFEST.search(source.text):
        name, spec = _from_manifest(source)
    else:
        name, spec = "compute", fabric_spec(select_ports(read_cables([source])))
    try:
        build_graph(name, spec)
    except FabricError as error:
        raise DiscoveryError(f"{source.name}: {error}") from None
    return name, spec


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, ('spec', *first['loc'])))}: {first['msg'].removeprefix('Value error, ')}"


def _from_manifest(source: InputFile) -> tuple[str, FabricSpec]:
    fabrics = []
    for fabric in objects_of_kind(source, "Fabric"):
        metadata = fabric.get("metadata")
        name = metadata.get("name") if isinstance(metadata, dict) else None
        if isinstance(name, list | dict):
            raise DiscoveryError(f"{source.name}: metadata.name must be text")
        fabrics.append((str(name or "compute"), checked_spec(source, FabricSpec, fabric.get("spec"))))
    if not fabrics:
        raise DiscoveryError(f"{source.name} has no object of kind Fabric")
    name, spec = min(fabrics, key=lambda fabric: fabric[1].role != "Compute")
    if spec.discovery:
        raise DiscoveryError(f"{source.name}: Fabric {name} has no wiring: it discovers it in a cluster")
    return name, spec


def checked_spec(source: InputFile, model: type[Spec], given: object) -> Spec:
    """The spec of an object in a manifest, checked as strictly as `kubectl apply` would."""
    try:
        spec = model.model_validate(given)
    except ValidationError as error:
        raise DiscoveryError(f"{source.name}: {first_problem(error)}") from None
    unknown = next(_unknown_fields(given, spec.model_dump(by_alias=True), "spec"), None)
    if unknown:
        raise DiscoveryError(f"{source.name}: unknown field {unknown[:200]}")
    return spec


def _unknown_fields(given: object, known: object, path: str) -> Iterator[str]:
    """The model ignores them, so a misspelt `switches` would give a fabric with no spines."""
    if isinstance(given, dict) and isinstance(known, dict):
        for key, value in given.items():
            if key in known:
                yield from _unknown_fields(value, known[key], f"{path}.{key}")
            else:
                yield f"{path}.{key}"
    elif isinstance(given, list) and isinstance(known, list | tuple):
        for index, pair in enumerate(zip(given, known, strict=False)):
            yield from _unknown_fields(*pair, f"{path}.{index}")


def objects_of_kind(source: InputFile, kind: str) -> list[Json]:
    documents = [each for each in load_yaml(source) if isinstance(each, dict)]
    listed = [item for each in documents if isinstance(each.get("items"), list) for item in each["items"]]
    return [each for each in documents + listed if isinstance(each, dict) and each.get("kind") == kind]
