"""Bipartite matching, for subgroups that each need a domain and do not all fit the same ones."""

from collections.abc import Sequence


def match(candidates: Sequence[Sequence[str]], counts: Sequence[int]) -> list[list[str]] | None:
    """For each kind, as many of its candidates as its count, with no name given twice. None if there is no
    such choice. Earlier candidates are tried first."""
    holder: dict[str, int] = {}
    for kind, count in enumerate(counts):
        if not all(_add_one(kind, candidates, holder) for _ in range(count)):
            return None
    return [[name for name in names if holder.get(name) == kind] for kind, names in enumerate(candidates)]


def _add_one(start: int, candidates: Sequence[Sequence[str]], holder: dict[str, int]) -> bool:
    """Searches breadth first for a chain of kinds that each take a name from the next, up to a free one."""
    gives_up: dict[int, tuple[str, int] | None] = {start: None}
    queue = [start]
    for kind in queue:
        for name in candidates[kind]:
            if name not in holder:
                link: tuple[str, int] | None = (name, kind)
                while link:
                    holder[link[0]] = link[1]
                    link = gives_up[link[1]]
                return True
            if holder[name] not in gives_up:
                gives_up[holder[name]] = (name, kind)
                queue.append(holder[name])
    return False
