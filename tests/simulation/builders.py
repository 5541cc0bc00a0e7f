"""Small clusters and workloads. Topologies are drawn as in the placement tests."""

from leafwise.placement.inputs import Policy
from leafwise.simulation.cluster import Cluster
from leafwise.simulation.policies import Setting, replay
from leafwise.simulation.scores import score
from leafwise.simulation.workload import SCALE_SECONDS, Job, Workload
from tests.placement.builders import fabric

END = 30_000


def cluster(drawing: str) -> Cluster:
    return Cluster(fabric(drawing))


def job(submitted: float, duration: float, nodes: int, preemptible: bool = False, **fields) -> Job:
    return Job(submitted, duration, 8 * nodes, preemptible, **fields)


def play(policy: str, drawing: str, jobs: list[Job], replicas: tuple[int, ...] = (0,), **setting):
    """The outcome and its scores. The last number of replicas lasts to the end."""
    wanted = [*replicas, *[replicas[-1]] * (END // SCALE_SECONDS - len(replicas))]
    workload = Workload(jobs=jobs, replicas=wanted, reserved=max(wanted), start=0, end=END)
    machines = cluster(drawing)
    outcome = replay(policy, Setting(cluster=machines, policy=Policy(), **setting), workload, seed=1)
    return outcome, score(outcome, machines, workload, gpu_hour_cost=3)


def finishes(*arguments, **setting) -> list[int | None]:
    return [each.finished and round(each.finished) for each in play(*arguments, **setting)[0].records]
