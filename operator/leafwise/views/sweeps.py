"""Independent pods, which are workloads of their own, as their owner's user sees them: as one sweep."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from leafwise.api import names
from leafwise.integrations.registry import ref_of
from leafwise.placement.pending.reasons import counted
from leafwise.views.report import Report, WorkloadReport
from leafwise.workload.spelling import NOT_INDEPENDENT


def sweeps(workloads: Mapping[str, WorkloadReport]) -> dict[str, list[WorkloadReport]]:
    """The independent pods of each owner. Those that wait come first, by their place in the queue."""
    found = defaultdict(list)
    for each in workloads.values():
        if each.kind == "Pod" and each.pods and ref_of(each.pods[0]) != each.name:
            found[str(ref_of(each.pods[0]))].append(each)
    return {owner: sorted(its, key=_waiting_first) for owner, its in found.items()}


def sweep_notes(report: Report, workload: WorkloadReport) -> Iterator[str]:
    """Where an independent pod stands among the others, or why pods are a gang that might not be one."""
    if workload.name not in report.seen or not workload.pods:
        return
    owner, described = ref_of(workload.pods[0]), report.seen[workload.name].workload
    if workload.kind == "Pod":
        if owner != workload.name:
            states = Counter(each.state.lower() for each in sweeps(report.workloads)[owner])
            counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
            yield f"{owner} has {counted(states.total(), 'independent pod')}: {counts}."
    elif described.replicas:
        return
    elif not report.cache.rules.may_narrow(workload.namespace):
        if described.options.independent:
            yield f"The annotation {names.INDEPENDENT_ANNOTATION} has no effect here: {NOT_INDEPENDENT}."
    elif (
        workload.kind == "Job"
        and workload.pending
        and described.subject
        and not described.options.independent
    ):
        spec = described.subject.object.spec
        if (spec.get("completions") or 0) > spec.get("parallelism", 1) > 1:
            yield (
                "Its pods start together, as a gang. If they do not talk to each other, as in a sweep, put "
                f'the annotation {names.INDEPENDENT_ANNOTATION}: "true" on its template, and each starts by '
                "itself."
            )


def _waiting_first(workload: WorkloadReport) -> tuple[bool, float, str]:
    position = workload.pending.position if workload.pending else None
    return workload.pending is None, position or float("inf"), workload.name
