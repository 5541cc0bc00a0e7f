"""What every integration must come through. Each takes a Trial, and asserts what a user would see."""

import os

from tests.conformance.trial import Trial, is_worker
from tests.integrations.builders import ADMITTED, on_node, uids
from tests.support.jobs import condition, live_pods, nodes_of, running, training_job

EVICTIONS = int(os.environ.get("LEAFWISE_EVICTIONS", "1"))
_RETRYABLE_EXIT_CODE = 137


def failures_restarts_and_growth(trial: Trial) -> None:
    """All the while a younger job waits for the same nodes, and must never get them."""
    cluster, kind, rival = trial.cluster, trial.kind, f"rival-{trial.zone}"
    trial.submit(retries=5)
    workers = trial.runs()
    trial.until(lambda: trial.placement()["spec"]["state"] == "Bound")
    nodes = trial.placement()["spec"]["nodes"]
    assert trial.placement()["spec"]["attempt"] == 1 and set(nodes_of(workers)) <= set(nodes)
    cluster.create(training_job(rival, 2, pod={"nodeSelector": {"zone": trial.zone}}))
    trial.until(lambda: condition(cluster.get("TrainingJob", rival), "Admitted")["status"] == "False")

    def comes_back(gone):
        after = trial.runs(without=gone)
        assert nodes_of(after) == nodes_of(workers)
        assert len(uids(after) & uids(workers)) == len(workers) - len(gone)
        trial.until(lambda: trial.placement()["spec"]["state"] == "Bound")
        assert trial.placement()["spec"]["nodes"][-len(after) :] == nodes[-len(after) :]
        return after

    if kind.replaces_failed_pods:
        cluster.kubelet.fail(workers[-1], exit_code=_RETRYABLE_EXIT_CODE)
    else:
        cluster.delete("Pod", workers[-1]["metadata"]["name"])
    workers = comes_back(workers if kind.restarts_whole else workers[-1:])

    if kind.survives_losing_all:
        for each in workers:
            cluster.delete("Pod", each["metadata"]["name"])
        workers = comes_back(workers)

    if kind.grown:
        patch, style = (
            (kind.grown, "json") if isinstance(kind.grown, list) else ({"spec": kind.grown}, "merge")
        )
        cluster.patch(trial.api_kind, trial.name, patch, style=style)
        trial.size += 1
        assert nodes_of(trial.runs()) == trial.nodes
    assert not cluster.get("TrainingJob", rival)["status"].get("attempt")


def evictions(trial: Trial) -> None:
    """In the first, the pods exit only when the test lets them."""
    cluster = trial.cluster
    history = cluster.record("Pod") if trial.kind.helpers_follow else []
    trial.submit(retries=0)
    workers = trial.runs()
    cluster.kubelet.hold_termination(*workers)
    for number in range(EVICTIONS):
        urgent = f"urgent-{trial.zone}-{number}"
        trial.start_rival(urgent, priorityClassName="high", nodeSelector=on_node(nodes_of(workers)[0]))
        if number == 0:
            _exits_slowly(trial, workers, urgent)
        running(cluster, urgent, 1, timeout=120)
        trial.until(
            lambda old=workers: uids(cluster.list("Pod", labels=f"app={trial.name}")).isdisjoint(uids(old))
        )
        cluster.delete("Pod", urgent, grace_seconds=0)
        workers = trial.runs(without=workers)
        assert not trial.failures()
    if trial.kind.helpers_follow:
        _assert_helpers_came_last(trial, history)


def _exits_slowly(trial: Trial, workers, urgent: str) -> None:
    cluster = trial.cluster
    trial.until(lambda: uids(trial.pods()).isdisjoint(uids(workers)), "the workers to be told to exit")
    trial.until(lambda: condition(cluster.get("Pod", urgent), ADMITTED)["reason"] == "PodsTerminating")
    assert trial.placement()["spec"]["state"] == "Aborting"
    assert all(
        each["spec"].get("schedulingGates")
        for each in live_pods(cluster, urgent) + trial.pods()
        if is_worker(each)
    )
    cluster.kubelet.resume_termination(*workers)


def _assert_helpers_came_last(trial: Trial, history) -> None:
    ready, started = set(), set()
    for change, each in history:
        meta = each["metadata"]
        if meta.get("labels", {}).get("app") != trial.name:
            continue
        if is_worker(each):
            is_up = (
                change != "DELETED"
                and each["status"]["phase"] == "Running"
                and "deletionTimestamp" not in meta
            )
            (ready.add if is_up else ready.discard)(meta["uid"])
        elif meta["uid"] not in started and not each["spec"].get("schedulingGates"):
            started.add(meta["uid"])
            assert len(ready) == trial.size, f"{meta['name']} started before its workers were ready"
    assert len(started) > EVICTIONS


def missed_deadlines(trial: Trial) -> None:
    """No scheduler binds its pods. It backs off, and its record outlives the pods of each attempt."""
    trial.submit(retries=0, schedulerName="nobody")
    first = trial.until(trial.placement)
    trial.until(lambda: trial.placement()["spec"]["aborts"] >= 2, "two missed deadlines")
    trial.until(lambda: trial.placement()["spec"]["state"] != "Aborting")
    if trial.api_kind != "TrainingJob" and not trial.kind.queue:
        trial.until(trial.pods, "its owner to make pods again")
    last = trial.placement()
    assert last["metadata"]["uid"] == first["metadata"]["uid"] and last["spec"]["aborts"] >= 2
    assert not trial.failures()
