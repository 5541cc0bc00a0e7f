"""The order of a gang's ring, which is not always the order of its pods' indexes.

With torchrun's default, static rendezvous, a pod's index is its rank. With c10d, PyTorch ignores that and
sorts the host names as text, so worker 10 comes between workers 1 and 2.
"""

import re
from collections.abc import Sequence
from itertools import groupby

from leafwise.api.base import Json
from leafwise.workload.model import Roster
from leafwise.workload.ranks import Rank

_SORTING_BACKENDS = ("c10d", "etcd-v2")
_BACKEND = re.compile(r"""--rdzv[-_]backend[=\s]+["']?(\$[({]?)?([\w-]+)""")
_OWN_ADDRESS = re.compile(r"--local[-_]addr\b")


def ring_order(roster: Roster, ranks: Sequence[Rank]) -> Sequence[Rank]:
    """The ranks in the order that their processes will have. A Placement keeps to the order of the indexes,
    so this can change without moving a pod."""
    templates = {id(each.template): each.template for each in roster.pod_sets if each.template}
    by_name = {key for key, each in templates.items() if _sorts_by_host_name(each, roster.rendezvous)}
    if not by_name:
        return ranks

    def host(rank: Rank) -> str:
        is_unindexed = rank.pod is not None and roster.position(rank.pod)[1] is None
        return rank.pod.name if rank.pod and is_unindexed else roster.host_name(rank.pod_set.name, rank.place)

    sorted_ranks = [rank for rank in ranks if id(rank.pod_set.template) in by_name]
    runs = [sorted(run, key=host) for _, run in groupby(sorted_ranks, lambda rank: rank.pod_set.name)]
    others = [rank for rank in ranks if id(rank.pod_set.template) not in by_name]
    return [*others, *(rank for run in sorted(runs, key=lambda run: host(run[0])) for rank in run)]


def _sorts_by_host_name(template: Json, injected: str) -> bool:
    """`injected` is the backend that the pod's controller adds to its variables. A flag overrules both.

    A pod on the host's network goes by its node's name, and one with a local address by that. Neither is
    known in advance.
    """
    spec = template.get("spec")
    if not isinstance(spec, dict) or spec.get("hostNetwork"):
        return False
    for container in _listed(spec, "containers"):
        if not isinstance(container, dict):
            continue
        entries = (each for each in _listed(container, "env") if isinstance(each, dict))
        variables = {str(each.get("name")): each.get("value") for each in entries}
        line = " ".join(map(str, (*_listed(container, "command"), *_listed(container, "args"))))
        backend = injected or variables.get("PET_RDZV_BACKEND")
        for is_variable, word in _BACKEND.findall(line):
            backend = variables.get(word) if is_variable else word
        if backend in _SORTING_BACKENDS and not ("PET_LOCAL_ADDR" in variables or _OWN_ADDRESS.search(line)):
            return True
    return False


def _listed(holder: Json, key: str) -> list[object]:
    """Another controller's template can hold anything."""
    value = holder.get(key)
    return value if isinstance(value, list) else []
