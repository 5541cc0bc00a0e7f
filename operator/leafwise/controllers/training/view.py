"""One TrainingJob and everything that belongs to it, as the caches have it at one moment."""

from dataclasses import dataclass
from functools import cached_property

from leafwise.api import names
from leafwise.api.placement import GangState
from leafwise.api.training import GANG_FIELDS, Phase, TrainingJobSpec
from leafwise.controllers.placements import Placement
from leafwise.controllers.previews import digest
from leafwise.integrations.training_manifests import job_name
from leafwise.records.objects import Object, seconds, work_name
from leafwise.records.pods import Pod
from leafwise.records.resources import TRAINING_JOBS

DEFAULT_GRACE_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class JobView:
    job: Object
    spec: TrainingJobSpec
    placement: Placement | None
    batch_jobs: list[Object]
    """Its own, of any attempt."""
    all_pods: list[Pod]
    now: float

    @property
    def ref(self) -> str:
        return work_name(TRAINING_JOBS.kind, self.job.key)

    @property
    def state(self) -> GangState | None:
        return self.placement.spec.state if self.placement else None

    @property
    def ended(self) -> bool:
        """Its status says so, and from then on nothing is started."""
        return self.job.status.get("phase") in (Phase.SUCCEEDED, Phase.FAILED)

    @property
    def attempt(self) -> int:
        if self.placement:
            return self.placement.spec.attempt
        made = (int(each.name.rpartition("-")[2]) for each in self.batch_jobs)
        return max(int(self.job.status.get("attempt", 0)), *made, 0)

    @property
    def restarts(self) -> int:
        return self.placement.spec.restarts if self.placement else int(self.job.status.get("restarts", 0))

    @property
    def runtime(self) -> int:
        """Of the attempts that have ended."""
        return (
            self.placement.spec.runtime_seconds
            if self.placement
            else int(self.job.status.get("runtimeSeconds", 0))
        )

    @property
    def runtime_left(self) -> float:
        limit = self.spec.max_runtime_seconds
        return float("inf") if limit is None else limit - self.runtime

    @property
    def longest_run(self) -> float:
        grace = self.spec.template["spec"].get("terminationGracePeriodSeconds")
        return self.runtime_left + (grace if isinstance(grace, int) else DEFAULT_GRACE_SECONDS)

    @property
    def waiting_since(self) -> float:
        suspended = self.job.condition("Suspended")
        resumed = (
            self.now
            if self.job.holds("Suspended")
            else suspended and seconds(suspended["lastTransitionTime"])
        )
        return max(self.job.created, self.placement.since if self.placement else 0, resumed or 0)

    @property
    def digest(self) -> str:
        return digest([self.job.spec.get(field) for field in GANG_FIELDS])

    @property
    def was_edited(self) -> bool:
        """Since its admission. Once its status says Running the API server refuses edits, so a new digest
        then only means a new default in the CRD."""
        running = self.state is GangState.BOUND and self.job.status.get("phase") == Phase.RUNNING
        return not running and self.placement is not None and self.placement.spec.digest != self.digest

    @cached_property
    def batch_job(self) -> Object | None:
        name = job_name(self.job, self.attempt)
        return next((each for each in self.batch_jobs if each.name == name), None)

    @cached_property
    def pods(self) -> list[Pod]:
        """Those of the current attempt."""
        uid = self.batch_job.uid if self.batch_job else None
        return [pod for pod in self.all_pods if pod.owner and pod.owner.uid == uid]

    @cached_property
    def by_rank(self) -> dict[int, Pod]:
        ranks = (
            (pod.labels.get(names.RANK_LABEL, ""), pod) for pod in sorted(self.pods, key=lambda p: p.created)
        )
        return {int(rank): pod for rank, pod in ranks if rank.isdecimal() and int(rank) < self.spec.workers}

    @property
    def lingering(self) -> list[Pod]:
        """The pods that the next attempt must wait for. One that is stuck on a dead node is given up on."""
        prefix = f"{self.job.name}-"
        return [
            pod
            for pod in self.all_pods
            if not pod.ended and self.now < pod.stuck_at and pod.owner and pod.owner.name.startswith(prefix)
        ]
