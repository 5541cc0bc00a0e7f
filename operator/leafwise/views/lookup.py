"""From what a person typed to the workload that they mean."""

import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches

from leafwise.placement.pending.reasons import listed
from leafwise.views.errors import ViewError
from leafwise.views.report import WorkloadReport, parts

_SHORT_KINDS = {"deploy": "deployment", "sts": "statefulset", "lws": "leaderworkerset", "trainjob": "jobset"}


def matching(works: Iterable[str], typed: str, namespace: str | None) -> list[str]:
    """`typed` is NAME, KIND/NAME or NAMESPACE/NAME. A namespace of None is any."""
    first, _, name = typed.rpartition("/")
    kind = first.lower().partition(".")[0]
    kind = _SHORT_KINDS.get(kind, kind)
    found = []
    for work in works:
        its_kind, its_namespace, its_name = parts(work)
        by_kind = namespace in (None, its_namespace) and kind in (
            "",
            its_kind.lower(),
            f"{its_kind.lower()}s",
        )
        if its_name == name and (by_kind or first in (its_namespace, f"{its_kind} {its_namespace}")):
            found.append(work)
    return found


def find_work(works: Collection[str], typed: str, namespace: str) -> str:
    found = matching(works, typed, namespace)
    if len(found) == 1:
        return found[0]
    if found:
        raise ViewError(f"several workloads have that name: say {' or '.join(map(as_typed, found))}")
    missing = f"namespace {namespace} has no workload {typed}"
    if elsewhere := matching(works, typed, None):
        raise ViewError(f"{missing}: add -n {' or -n '.join(sorted({parts(w)[1] for w in elsewhere})[:3])}")
    kind, _, name = typed.rpartition("/")
    here = [work for work in works if parts(work)[1] == namespace]
    if groups := [
        w for w in here if parts(w)[0] == "LeaderWorkerSet" and parts(w)[2].rpartition("-")[0] == name
    ]:
        raise ViewError(f"each group of {name} is a gang: say one of {listed(parts(w)[2] for w in groups)}")
    titles = [as_typed(work) if kind else parts(work)[2] for work in here]
    others = f"; it has {listed(titles, 5)}" if titles else " that uses accelerators or has a Leafwise class"
    raise ViewError(missing + (did_you_mean(typed, titles) or others))


def find_work_or_owner(works: Mapping[str, WorkloadReport], typed: str, namespace: str) -> WorkloadReport:
    """It also takes the name of one of its pods, alone or as pod/NAME or NAMESPACE/NAME."""
    first, _, name = typed.rpartition("/")
    if not matching(works, typed, namespace):
        key = (namespace if first in ("", "po", "pod", "pods") else first, name)
        for work in works.values():
            if any(pod.key == key for pod in work.pods):
                return work
    return works[find_work(works, typed, namespace)]


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    known = list(known)
    close = [each for each in known if _plain(each) == _plain(typed)] or get_close_matches(typed, known, 1)
    return f": did you mean {close[0]}?" if close else ""


def _plain(name: str) -> str:
    """Without capitals and leading zeros, which people leave out."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", name.lower())


def as_typed(work: str) -> str:
    kind, _, name = parts(work)
    return f"{kind.lower()}/{name}"
