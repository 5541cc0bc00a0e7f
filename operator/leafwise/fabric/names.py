"""How the names of hosts and switches are ordered, shortened and turned into label values."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
_IPV4_ADDRESS = re.compile(r"[0-9]+(\.[0-9]+){3}")
_DIGITS = re.compile(r"([0-9]+)")


def natural_key(name: str) -> tuple[tuple[str | int, ...], str]:
    """Orders ``mlx5_2`` before ``mlx5_10``. The name itself separates ``n01`` from ``n1``."""
    parts = _DIGITS.split(name)
    return tuple(int(part) if index % 2 else part for index, part in enumerate(parts)), name


def without_domain(host: str) -> str:
    return host if _IPV4_ADDRESS.fullmatch(host) else host.partition(".")[0]


def distinct_names(names: Mapping[str, str]) -> dict[str, str]:
    """By ID. The ID stands in for a name that is empty, and is added to one that is repeated."""
    uses = Counter(names.values())
    return {
        key: key if not name else name if uses[name] == 1 else f"{name}-{key}" for key, name in names.items()
    }


def label_value(name: str) -> str:
    """The name itself where Kubernetes allows it, else a readable stand-in that depends on nothing else."""
    return name if _LABEL_VALUE.fullmatch(name) else label_with_digest(name, identity=name)


def label_with_digest(readable: str, *, identity: str) -> str:
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", readable)[:52].strip("_.-")
    digest = hashlib.sha256(identity.encode(errors="backslashreplace")).hexdigest()[:10]
    return f"{stem}-{digest}" if stem else digest
