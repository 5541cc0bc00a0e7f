"""The styles of patch, and the making of patches."""

from leafwise.api.base import Json

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
APPLY = "application/apply-patch+yaml"


def merge_patch(old: Json, new: Json) -> Json:
    """The smallest merge patch that turns one object into the other."""
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        before = old.get(key)
        if value != before:
            nested = isinstance(value, dict) and isinstance(before, dict)
            patch[key] = merge_patch(old[key], value) if nested else value
    return patch


def merged(old: Json, patch: Json) -> Json:
    """The object with a merge patch applied. What the patch does not touch is shared."""
    new = dict(old)
    for key, value in patch.items():
        if value is None:
            new.pop(key, None)
        else:
            new[key] = merged(old.get(key) or {}, value) if isinstance(value, dict) else value
    return new


def json_patch(old: Json, new: Json, path: str = "") -> list[Json]:
    """The JSON patch that turns one object into the other. A list is added to, or else replaced whole."""

    def at(key: str) -> str:
        return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"

    patch: list[Json] = [{"op": "remove", "path": at(key)} for key in old if key not in new]
    for key, value in new.items():
        before = old.get(key)
        if key in old and value == before:
            continue
        if isinstance(value, dict) and isinstance(before, dict):
            patch += json_patch(before, value, at(key))
        elif isinstance(value, list) and value and value[:-1] == before:
            patch.append({"op": "add", "path": f"{at(key)}/-", "value": value[-1]})
        else:
            patch.append({"op": "add", "path": at(key), "value": value})
    return patch
