"""A JobSet that restarts from its first stage keeps the nodes of the later ones."""

from tests.integrations.builders import replicated_job, workload
from tests.integrations.simulated import JOBSET
from tests.support.jobs import RANK
from tests.workload.kinds import GANGS, NAME
from tests.workload.stage import Stage, described
from tests.workload.steps import RIVAL


def _job_set(size, pods):
    workers = replicated_job("all", 2, pods, dependsOn=[{"name": "fetch", "status": "Complete"}])
    return [workload("JobSet", NAME, replicatedJobs=[replicated_job("fetch", 1, pods), workers])]


def _pod(rank):
    part, index = ("all", rank - 1) if rank else ("fetch", 0)
    labels = {JOBSET + "jobset-name": NAME, JOBSET + "replicatedjob-name": part, RANK: str(index)}
    return f"train-{part}-0-{index}", labels, ("Job", f"train-{part}-0")


def staged():
    stage = Stage(GANGS["JobSet"]._replace(owners=_job_set, pod=_pod, size=3), ("a1", "a2", "a3"))
    stage.submit()
    return stage


def test_at_first_the_workers_get_no_nodes_during_the_download():
    stage = staged()
    stage.pods("g--")
    assert stage.step().save.nodes == ("a1", "", "")


def test_after_a_restart_they_keep_theirs_however_long_it_takes():
    stage = staged()
    stage.pods("-rr")
    stage.placement("Bound")
    stage.rival(workers=2)
    stage.pods("---")
    assert described(stage.step(RIVAL)) == ""
    stage.pods("g--")
    assert described(stage.step()) == "Waiting"
    stage.placement("Waiting")
    assert (described(stage.step(RIVAL)), stage.step().save.nodes) == ("", ("a1", "a2", "a3"))
    stage.pods("r--")
    stage.placement("Bound")
    for _ in range(3):
        stage.now += 3600
        assert described(stage.step(RIVAL)) == ""
