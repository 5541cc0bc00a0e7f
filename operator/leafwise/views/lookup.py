"""Resolves a name typed on the command line to a workload."""

import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches

from leafwise.placement.pending.reasons import listed
from leafwise.views.errors import ViewError
from leafwise.views.report import WorkloadReport, parts
from leafwise.views.sweeps import sweeps

_SHORT_KINDS = {"deploy": "deployment", "sts": "statefulset", "lws": "leaderworkerset", "trainjob": "jobset"}


def matching(workloads: Iterable[str], typed: str, namespace: str | None) -> list[str]:
    """The workloads that `typed` could mean.

    It is NAME, KIND/NAME or NAMESPACE/NAME. A namespace of None is any.
    """
    first, _, name = typed.rpartition("/")
    kind = first.lower().partition(".")[0]
    kind = _SHORT_KINDS.get(kind, kind)
    found = []
    for workload in workloads:
        its_kind, its_namespace, its_name = parts(workload)
        by_kind = namespace in (None, its_namespace) and kind in (
            "",
            its_kind.lower(),
            f"{its_kind.lower()}s",
        )
        if its_name == name and (by_kind or first in (its_namespace, f"{its_kind} {its_namespace}")):
            found.append(workload)
    return found


def find_workload(workloads: Collection[str], typed: str, namespace: str) -> str:
    """The one workload that `typed` means.

    Raises ViewError, with a suggestion, if there are none or several.
    """
    found = matching(workloads, typed, namespace)
    if len(found) == 1:
        return found[0]
    if found:
        raise ViewError(f"several workloads have that name: say {' or '.join(map(as_typed, found))}")
    missing = f"namespace {namespace} has no workload {typed}"
    if elsewhere := matching(workloads, typed, None):
        raise ViewError(f"{missing}: add -n {' or -n '.join(sorted({parts(w)[1] for w in elsewhere})[:3])}")
    kind, _, name = typed.rpartition("/")
    here = [workload for workload in workloads if parts(workload)[1] == namespace]
    groups = [w for w in here if parts(w)[0] == "LeaderWorkerSet" and parts(w)[2].rpartition("-")[0] == name]
    if groups:
        raise ViewError(f"each group of {name} is a gang: say one of {listed(parts(w)[2] for w in groups)}")
    titles = [as_typed(workload) if kind else parts(workload)[2] for workload in here]
    others = f"; it has {listed(titles, 5)}" if titles else " that uses accelerators or has a Leafwise class"
    raise ViewError(missing + (did_you_mean(typed, titles) or others))


def find_workload_or_owner(
    workloads: Mapping[str, WorkloadReport], typed: str, namespace: str
) -> WorkloadReport:
    """Like `find_workload`, but also accepts one of its pods: NAME, pod/NAME or NAMESPACE/NAME.

    The owner of independent pods stands for the first of them that waits.
    """
    first, _, name = typed.rpartition("/")
    if not matching(workloads, typed, namespace):
        key = (namespace if first in ("", "po", "pod", "pods") else first, name)
        for workload in workloads.values():
            if any(pod.key == key for pod in workload.pods):
                return workload
        by_owner = sweeps(workloads)
        if matching(by_owner, typed, namespace):
            return by_owner[find_workload(by_owner, typed, namespace)][0]
    return workloads[find_workload(workloads, typed, namespace)]


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    known = list(known)
    close = [each for each in known if _plain(each) == _plain(typed)] or get_close_matches(typed, known, 1)
    return f": did you mean {close[0]}?" if close else ""


def _plain(name: str) -> str:
    """The name without capitals and leading zeros, which people leave out."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", name.lower())


def as_typed(workload: str) -> str:
    """The workload as KIND/NAME, the way it is typed on the command line."""
    kind, _, name = parts(workload)
    return f"{kind.lower()}/{name}"
