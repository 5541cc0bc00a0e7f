"""Gangs whose later pods do not exist yet. The operator tries their templates, and must not wait for that."""

import os
import signal

from tests.integrations.builders import pod, replicated_job, template, uids, workload
from tests.integrations.simulated import JOBSET, install_kinds
from tests.outages.tenants import PROMPTLY, assert_others_are_placed
from tests.support.jobs import RANK, live_pods, running, wire


def test_six_job_sets_restart_together(cluster, operator, simulated):
    count = 6
    wire(cluster, 2 * count + 1)
    after_the_download = [{"name": "fetch", "status": "Complete"}]
    parts = [
        replicated_job("fetch", 1, template("fetch", gpus=0)),
        replicated_job("train", 2, template("train"), dependsOn=after_the_download),
    ]
    for number in range(count):
        cluster.create(workload("JobSet", f"tune-{number}", replicatedJobs=parts))
    cluster.kubelet.succeed(*running(cluster, "fetch", count))
    first_attempt = running(cluster, "train", 2 * count)

    # A JobSet restarts by making its Jobs anew. The operator is paused, so that it learns of all six at once.
    os.kill(operator.pid, signal.SIGSTOP)
    for part in ("fetch", "train"):
        cluster.delete_all("Job", labels=f"app={part}")
    cluster.wait_for(lambda: len(cluster.list("Pod")) == len(live_pods(cluster, "fetch")) == count)
    os.kill(operator.pid, signal.SIGCONT)

    cluster.kubelet.succeed(*running(cluster, "fetch", count, timeout=PROMPTLY))
    assert not uids(running(cluster, "train", 2 * count, timeout=PROMPTLY)) & uids(first_attempt)
    assert_others_are_placed(cluster)


def test_a_webhook_that_hangs_in_one_namespace_delays_no_other(cluster, stopped_operator, proxy):
    """To the operator, a webhook that hangs is a dry run with no answer."""
    install_kinds(cluster)
    wire(cluster, 1)
    head = template("head", gpus=0)
    parts = [
        replicated_job("head", 1, head),
        replicated_job("rest", 2, template("rest"), dependsOn=[{"name": "head", "status": "Ready"}]),
    ]
    # So many that waiting even a second or two for each would outlast the other tenant's patience.
    for number in range(PROMPTLY):
        name = f"staged-{number}"
        cluster.create(workload("JobSet", name, replicatedJobs=parts))
        labels = {"jobset-name": name, "replicatedjob-name": "head", "job-index": "0"}
        labels = {JOBSET + key: value for key, value in labels.items()}
        cluster.create(pod(f"{name}-head-0-0", head, {**labels, RANK: "0"}))
    slow = proxy.hold(rf"^POST \S*/namespaces/{cluster.namespace}/pods\?\S*dryRun")
    stopped_operator.start()
    cluster.wait_for(lambda: slow.seen, "a dry run")
    assert_others_are_placed(cluster)
