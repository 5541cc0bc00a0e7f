"""A workload in each state that the released operator can leave one in, and the end that it must come to.

Most states last a moment. To stop a workload in one, a proxy fails the old operator's next write for it, so
what is stored is exactly what a shutdown at that moment would have left. The name of a TrainingJob is its
state. A labelled Job's has `job-` before it, and has no Reserved or Ended, which that kind never had.
"""

from string import ascii_lowercase

from leafwise.sandbox import Json
from tests.integrations.builders import deployment, job, template, told, uids
from tests.outages.proxy import AimedProxy
from tests.support.cluster import Cluster
from tests.support.jobs import (
    edit,
    inference_job,
    live_pods,
    nodes_of,
    reaches,
    running,
    training_job,
    waits,
    wire,
)

STATES = ("releasing", "bound", "aborting", "backoff", "suspended", "finished")
GANGS = ("reserved", "ended", *STATES, *(f"job-{state}" for state in STATES))
SERVICES = {"chat": "InferenceJob", "search": "Deployment"}
REPLICAS = 3
NEXT_IMAGE = "example.com/work:next"

# Each has a leaf group of two nodes to itself, so that none can take another's place.
_GROUPS = dict(zip((*GANGS, *SERVICES), ascii_lowercase, strict=False))
_GROUPS |= {"waiting": _GROUPS["bound"], "job-waiting": _GROUPS["job-bound"]}


def placement(cluster: Cluster, name: str) -> Json:
    """The spec of a gang's Placement."""
    return cluster.get("Placement", f"job.{name}" if name.startswith("job-") else name)["spec"]


def _reaches_state(cluster: Cluster, name: str, state: str, **fields: object) -> None:
    def check() -> bool:
        found = placement(cluster, name)
        assert {"state": state, **fields}.items() <= found.items(), found
        return True

    cluster.wait_for(check, f"the Placement of {name} to be {state} {fields or ''}")


def _submit(cluster: Cluster, *names: str) -> None:
    for name in names:
        selector = {"nodeSelector": {"leafwise.dev/leaf": f"leaf-{_GROUPS[name]}0"}}
        if name == "chat":
            cluster.create(inference_job(name, REPLICAS, pod=selector))
        elif name == "search":
            cluster.create(deployment(name, REPLICAS, template(name, "latency", 1, **selector)))
        elif name.startswith("job-"):
            cluster.create(job(name, 2, template(name, **selector), backoffLimit=0))
        else:
            cluster.create(training_job(name, 2, pod=selector))


def _ungating(pod_prefix: str) -> str:
    return rf"^PATCH \S*/pods/{pod_prefix}[^/?]*\?.*schedulingGates"


def _images(pods: list[Json]) -> list[str]:
    return [pod["spec"]["containers"][0]["image"] for pod in pods]


def _running_now(cluster: Cluster, name: str) -> list[Json]:
    return [pod for pod in live_pods(cluster, name) if pod["status"]["phase"] == "Running"]


def set_up_lasting_states(cluster: Cluster, proxy: AimedProxy) -> None:
    """For an operator whose deadline for a gang outlasts the test."""
    wire(cluster, *[2] * len(set(_GROUPS.values())))
    proxy.fail(r'^POST \S*/jobs\?.*"name":"reserved-1"', 503)
    proxy.fail(_ungating("releasing-1-1-"), 503)
    proxy.fail(_ungating("job-releasing-1-"), 503)
    proxy.fail(r'^PATCH \S*/trainingjobs/ended/status.*"Succeeded"', 503)
    started = ("bound", "aborting", "suspended", "finished", "ended")
    started += ("job-bound", "job-suspended", "job-finished")
    _submit(cluster, "reserved", "releasing", "job-releasing", *started, *SERVICES)
    pods = {name: running(cluster, name, 2) for name in started}
    for name in started:
        _reaches_state(cluster, name, "Bound")

    _submit(cluster, "waiting", "job-waiting")
    crashing, slow_to_exit = pods["aborting"]
    cluster.kubelet.hold_termination(slow_to_exit)
    cluster.kubelet.fail(crashing)
    edit(cluster, "TrainingJob", "suspended", suspend=True)
    edit(cluster, "Job", "job-suspended", suspend=True)
    cluster.kubelet.succeed(*pods["finished"], *pods["job-finished"], *pods["ended"])
    for name, kind in SERVICES.items():
        _roll_out_one_replica(cluster, proxy, kind, name)

    _reaches_state(cluster, "reserved", "Reserved")
    for name in ("releasing", "job-releasing"):
        _reaches_state(cluster, name, "Releasing")
        cluster.wait_for(lambda name=name: len(_running_now(cluster, name)) == 1, f"half of {name} to run")
    _reaches_state(cluster, "aborting", "Aborting", reason="WorkerFailed")
    _reaches_state(cluster, "ended", "Ended")
    for name, phase in (("bound", "Running"), ("suspended", "Suspended"), ("finished", "Succeeded")):
        reaches(cluster, name, phase)
    waits(cluster, "waiting", "InsufficientCapacity")
    told(cluster, "job-waiting", "InsufficientCapacity")


def _roll_out_one_replica(cluster: Cluster, proxy: AimedProxy, kind: str, name: str) -> None:
    """It ends with two old replicas running, one new one running, and one new one gated."""
    running(cluster, name, REPLICAS)
    proxy.fail(_ungating(f"{name}-"), 503, after=1)
    image = {"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": NEXT_IMAGE}
    cluster.patch(kind, name, [image], style="json")

    def is_halfway() -> bool:
        assert _images(live_pods(cluster, name)).count(NEXT_IMAGE) == 2
        runs = _images(_running_now(cluster, name))
        return len(runs) == REPLICAS and runs.count(NEXT_IMAGE) == 1

    cluster.wait_for(is_halfway, f"{name} to be in mid-rollout")


def set_up_missed_deadlines(cluster: Cluster, proxy: AimedProxy) -> None:
    """For an operator with a short deadline. Those of earlier gangs are stored, and do not change."""
    proxy.fail(_ungating("(backoff|job-backoff|job-aborting)-"), 503)
    proxy.fail(r'^PATCH \S*/placements/\S*backoff\?.*"attempt":3', 503)
    proxy.fail(r'^PATCH \S*/jobs/job-aborting\?.*"suspend":false', 503)
    _submit(cluster, "backoff", "job-backoff", "job-aborting")
    for name in ("backoff", "job-backoff"):
        _reaches_state(cluster, name, "Waiting", attempt=2, aborts=2)
    _reaches_state(cluster, "job-aborting", "Aborting")
    cluster.wait_for(lambda: cluster.get("Job", "job-aborting")["spec"]["suspend"])


def assert_interrupted_work_carries_on(cluster: Cluster, placements: dict[str, Json]) -> None:
    """`placements` has the Placements' specs from before the upgrade, by gang."""
    for name in ("reserved", "releasing", "job-releasing"):
        assert nodes_of(running(cluster, name, 2)) == placements[name]["nodes"], name
        _reaches_state(cluster, name, "Bound", attempt=1)
    for name, attempt in (("backoff", 3), ("job-backoff", 3), ("job-aborting", 2)):
        running(cluster, name, 2)
        _reaches_state(cluster, name, "Bound", attempt=attempt)
    reaches(cluster, "backoff", "Running", attempt=3, restarts=0)
    reaches(cluster, "ended", "Succeeded", attempt=1, restarts=0)
    for name in SERVICES:
        cluster.wait_for(
            lambda name=name: _images(running(cluster, name, REPLICAS)) == [NEXT_IMAGE] * REPLICAS,
            f"the rollout of {name} to end",
        )

    assert not live_pods(cluster, "aborting"), "it started again before its last worker had gone"
    cluster.kubelet.resume_termination()
    assert nodes_of(running(cluster, "aborting", 2)) == placements["aborting"]["nodes"]
    reaches(cluster, "aborting", "Running", attempt=2, restarts=1)


def assert_idle_work_starts_only_when_it_should(cluster: Cluster) -> None:
    for name in ("waiting", "suspended", "finished", "ended", "job-suspended", "job-finished"):
        assert not live_pods(cluster, name), name
    waits(cluster, "waiting", "InsufficientCapacity")
    gated = told(cluster, "job-waiting", "InsufficientCapacity")

    edit(cluster, "TrainingJob", "suspended", suspend=False)
    edit(cluster, "Job", "job-suspended", suspend=False)
    cluster.kubelet.succeed(*live_pods(cluster, "bound"), *live_pods(cluster, "job-bound"))
    reaches(cluster, "bound", "Succeeded", attempt=1, restarts=0)
    reaches(cluster, "waiting", "Running", attempt=1, restarts=0)
    reaches(cluster, "suspended", "Running", attempt=2, restarts=0)
    running(cluster, "job-suspended", 2)
    assert uids(running(cluster, "job-waiting", 2)) == uids(gated)
    for each in cluster.list("Job", labels="!leafwise.dev/training-job"):
        assert not each["status"].get("failed"), f"{each['metadata']['name']} was charged a retry"
