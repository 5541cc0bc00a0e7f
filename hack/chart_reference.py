"""Writes docs/values.md: each value's type from the chart's schema, and its default and meaning from
values.yaml, where the comment above a key describes it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import yaml

ROOT = Path(__file__).parents[1]
CHART = ROOT / "charts" / "leafwise"
PAGE = ROOT / "docs" / "values.md"

Json = dict[str, Any]


def comments(text: str) -> dict[str, str]:
    """By dotted key."""
    lines, found = text.splitlines(), {}

    def visit(mapping: yaml.MappingNode, prefix: str) -> None:
        for key, value in mapping.value:
            first = last = key.start_mark.line
            while first and lines[first - 1].lstrip().startswith("#"):
                first -= 1
            found[prefix + key.value] = " ".join(line.strip("# ") for line in lines[first:last])
            if isinstance(value, yaml.MappingNode) and not value.flow_style:
                visit(value, f"{prefix}{key.value}.")

    visit(yaml.compose(text), "")
    return found


def type_of(schema: Json) -> str:
    if "enum" in schema:
        return ", ".join(f"`{each}`" for each in schema["enum"])
    if "minimum" in schema:
        return f"{schema['type']} from {schema['minimum']}" + (
            f" to {schema['maximum']}" if "maximum" in schema else ""
        )
    if schema["type"] == "array":
        return f"list of {schema['items']['type']}s"
    if "properties" in schema:
        return f"`{{{', '.join(schema['properties'])}}}`"
    return "map of strings" if "additionalProperties" in schema else schema["type"]


def rows(
    schema: Json, values: Json, definitions: Json, meanings: dict[str, str], prefix: str
) -> Iterator[str]:
    """A key whose own keys have no comments is one row."""
    for name, part in schema["properties"].items():
        key = prefix + name
        part = definitions[part["$ref"].rpartition("/")[2]] if "$ref" in part else part
        meaning = meanings.get(key) or part.get("description", "")
        if any(text for each, text in meanings.items() if each.startswith(f"{key}.")):
            yield f"| **`{key}`** | | | {linked(meaning)} |"
            yield from rows(part, values[name], definitions, meanings, f"{key}.")
        elif not meaning:
            raise click.ClickException(f"values.yaml has no comment above {key}")
        else:
            default = (
                yaml.safe_dump([values[name]], default_flow_style=True, width=999) if name in values else ""
            )
            shown = default.strip()[1:-1].replace("''", '""')
            yield f"| `{key}` | {type_of(part)} | {shown and f'`{shown}`'} | {linked(meaning)} |"


def linked(text: str) -> str:
    return re.sub(r"docs/(\w+\.md)", r"[\1](\1)", text)


def reference_page() -> str:
    schema, text = json.loads((CHART / "values.schema.json").read_text()), (CHART / "values.yaml").read_text()
    table = rows(schema, yaml.safe_load(text), schema["definitions"], comments(text), "")
    head = [
        "# Chart values",
        "",
        "`make generate` writes this page. The chart's schema refuses unknown and malformed values.",
        "",
        "| value | type | default | meaning |",
        "| --- | --- | --- | --- |",
    ]
    return "\n".join([*head, *table, ""])


@click.command()
@click.option("--check", is_flag=True, help="Write nothing, and fail if the page is out of date.")
def main(check: bool) -> None:
    if not check:
        PAGE.write_text(reference_page())
    elif not PAGE.exists() or PAGE.read_text() != reference_page():
        raise click.ClickException("run `make generate`; out of date: docs/values.md")


if __name__ == "__main__":
    main()
