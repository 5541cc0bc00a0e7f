"""Switches that are known by their path from the top, as in a table of tiers or in node labels.

There a name is often only a number within its parent: `S14` under `P10` is not `S14` under `P12`.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from leafwise.discovery.cables import Uplink
from leafwise.fabric.names import label_value, label_with_digest

SwitchPath = tuple[str, ...]
"""A switch's name, then its parent's, and so on up."""

_PLACEHOLDERS = {
    "",
    "-",
    "—",
    "?",
    "n/a",
    "#n/a",
    "none",
    "null",
    "tbd",
    "unknown",
    "not-available",
    "no-imds-data",
}


def is_placeholder(name: str) -> bool:
    """Whether this was written for "not known". As a switch it would join unrelated hosts."""
    return name.lower() in _PLACEHOLDERS


def completed(paths: set[SwitchPath]) -> dict[SwitchPath, SwitchPath]:
    """A leaf whose spine is named for only some of its hosts is still one leaf."""
    longer: dict[SwitchPath, set[SwitchPath]] = {}
    for path in paths:
        for length in range(1, len(path)):
            longer.setdefault(path[:length], set()).add(path)
    whole = {path: longer.get(path, set()) - longer.keys() for path in paths}
    return {path: min(fits) if len(fits) == 1 else path for path, fits in whole.items()}


def name_switches(
    leaves: Iterable[SwitchPath], labelled: Iterable[tuple[SwitchPath, str]] = ()
) -> dict[SwitchPath, str]:
    """A distinct name for these and all above them: its own if no other has it, else its whole path.

    ``labelled`` has the label values that switches have had so far, which they keep whoever comes or goes.
    """
    paths = sorted({leaf[tier:] for leaf in leaves for tier in range(len(leaf))}, key=lambda p: (len(p), p))
    uses = Counter(path[0] for path in paths)
    names: dict[SwitchPath, str] = {}
    taken: set[str] = set()

    def give(path: SwitchPath, choices: Iterable[str]) -> None:
        if path not in names and (name := next((c for c in choices if c not in taken), None)):
            names[path] = name
            taken.add(name)

    for path, label in labelled:
        give(path, (name for name in _choices(path) if label_value(name) == label))
    for path in paths:
        if uses[path[0]] == 1:
            give(path, path[:1])
    for path in paths:
        give(path, _choices(path)[1:])
    return names


def _choices(path: SwitchPath) -> tuple[str, str, str]:
    whole = "-".join(reversed(path))
    return path[0], whole, label_with_digest(path[0], identity="\0".join(path))


def uplinks(names: Mapping[SwitchPath, str]) -> list[Uplink]:
    return [Uplink(name, names[path[1:]]) for path, name in names.items() if len(path) > 1]
