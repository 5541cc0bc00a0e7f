"""Whether a pod tells NCCL not to use NVLink between nodes.

NCCL uses it by default wherever ranks share a domain, and fails to start if it has no IMEX channel. So a job
that runs either uses it, or has one of these settings.
"""

import re

from leafwise.api.base import Json

_OFF = {
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_CUMEM_ENABLE": "0",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_P2P_LEVEL": "LOC|0",
}
_SETTING = re.compile("|".join(rf"{name}=[\"']?(?:{values})\b" for name, values in _OFF.items()))


def turns_nvlink_off(spec: object) -> bool:
    """By a container's `env`, or in its command, as with `mpirun -x`. The spec may be invalid."""
    for container in _objects(spec, "containers"):
        for entry in _objects(container, "env"):
            name = entry.get("name")
            if isinstance(name, str) and name in _OFF and _SETTING.fullmatch(f"{name}={entry.get('value')}"):
                return True
        words = (*_items(container, "command"), *_items(container, "args"))
        if any(isinstance(word, str) and "NCCL_" in word and _SETTING.search(word) for word in words):
            return True
    return False


def _items(parent: object, key: str) -> list[object]:
    items = parent.get(key) if isinstance(parent, dict) else None
    return items if isinstance(items, list) else []


def _objects(parent: object, key: str) -> list[Json]:
    return [each for each in _items(parent, key) if isinstance(each, dict)]
