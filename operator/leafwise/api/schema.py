"""Turns pydantic's JSON Schema into the structural schema that a CRD needs: no references, no null."""

from leafwise.api.base import Json, Model


def structural_schema(model: type[Model]) -> Json:
    schema = model.model_json_schema(by_alias=True)
    return _inline(schema, schema.pop("$defs", {}))


def _inline(node: Json, definitions: Json) -> Json:
    node = dict(node)
    if "anyOf" in node:
        (only,) = (choice for choice in node.pop("anyOf") if choice != {"type": "null"})
        return _inline(_merge(only, node), definitions)
    if "$ref" in node:
        target = definitions[node.pop("$ref").rpartition("/")[2]]
        return _inline(_merge(target, node), definitions)
    node.pop("title", None)
    if node.get("default", 0) in (None, [], ""):
        del node["default"]
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in node:
            node[bound], node[exclusive] = node[exclusive], True
    if "properties" in node:
        node["properties"] = {name: _inline(child, definitions) for name, child in node["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = _inline(node[key], definitions)
    return node


def _merge(inner: Json, outer: Json) -> Json:
    merged = {**inner, **outer}
    if rules := [*inner.get("x-kubernetes-validations", ()), *outer.get("x-kubernetes-validations", ())]:
        merged["x-kubernetes-validations"] = rules
    return merged
