"""The API reference page, from the same schemas as the CRDs."""

import json
from collections.abc import Iterator

from leafwise.api.base import API_VERSION, Json
from leafwise.api.crds import KINDS

_LIMITS = {"minimum": "from {}", "maximum": "to {}", "maxItems": "at most {} items"}


def reference_page() -> str:
    lines = ["# API reference", "", f"All kinds are in `{API_VERSION}`. `make generate` writes this page."]
    for kind in KINDS:
        scope = "Namespaced" if kind.namespaced else "Cluster-scoped"
        lines += ["", f"## {kind.name}", "", f"{kind.summary} {scope}.", ""]
        lines += ["| field | type | meaning |", "| --- | --- | --- |"]
        properties = kind.schema()["properties"]
        for part in ("spec", "status"):
            lines += _rows(part, properties.get(part, {}))
    return "\n".join(lines) + "\n"


def _rows(path: str, schema: Json) -> Iterator[str]:
    for name, child in schema.get("properties", {}).items():
        notes = ["required"] if name in schema.get("required", ()) else []
        notes += [f"default `{json.dumps(child['default'])}`"] if "default" in child else []
        notes += filter(
            None, [" ".join(text.format(child[key]) for key, text in _LIMITS.items() if key in child)]
        )
        meaning = child.get("description", "").replace("|", "\\|")
        yield f"| `{path}.{name}` | {'; '.join([_type(child), *notes])} | {meaning} |"
        if name not in ("template", "conditions"):
            yield from _rows(
                f"{path}.{name}[]" if "items" in child else f"{path}.{name}", child.get("items", child)
            )


def _type(schema: Json) -> str:
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    return str(schema.get("type", "integer or string"))
