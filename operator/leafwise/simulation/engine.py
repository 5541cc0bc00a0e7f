"""The discrete-event loop: it feeds events to a scheduler, checks and applies its decisions, and measures."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count

from leafwise.simulation.cluster import Cluster, NodeSet, Rails, node_set
from leafwise.simulation.pace import Pace
from leafwise.simulation.scheduler import Decision, Scheduler, Sharing, Task, TaskKind
from leafwise.simulation.workload import SCALE_SECONDS, Job, Workload, pods_of

EVICTION_SECONDS = 30
WORK_LOST_SECONDS = 600
BULK_ACCELERATORS = 16


@dataclass(slots=True)
class JobHistory:
    """The state and the history of one job in a simulation."""

    job: Job
    task: Task
    remaining: float
    """The seconds of its duration that were left at `since`."""
    since: float = 0
    pace: float = 0
    """Seconds of its duration completed per simulated second. 0 unless it runs."""
    nodes: Sequence[int] = ()
    due: int = -1
    """The serial number of its current event in the heap. Its other events are stale."""
    ran: float = 0
    finished: float | None = None
    evictions: int = 0
    leaf_groups: int = 0
    rails: Rails = ()
    is_guaranteed: bool = False
    """Whether it arrived within its team's guarantee, counting all the team's jobs that ran or waited."""


@dataclass
class Outcome:
    """The raw results of one simulation. The sums leave out the warm-up."""

    records: list[JobHistory] = field(default_factory=list)
    busy_gpu_seconds: float = 0
    wanted_replica_seconds: float = 0
    served_replica_seconds: float = 0
    exposed_replica_seconds: float = 0
    lane_shared_replica_seconds: float = 0


class Engine:
    """Runs one workload under one scheduler, in simulated time."""

    def __init__(
        self,
        cluster: Cluster,
        workload: Workload,
        scheduler: Scheduler,
        pace: Pace,
        sharing: Sharing | None = None,
        guarantees: Mapping[str, int] | None = None,
    ) -> None:
        """`guarantees` has every team of the policy."""
        self._guarantees = guarantees or {}
        self._unfinished_gpus = Counter[str]()
        self._cluster, self._workload, self._scheduler, self._pace = cluster, workload, scheduler, pace
        self._sharing = sharing or Sharing()
        self._outcome = Outcome()
        self._now = 0.0
        self._events: list[tuple[float, int, int]] = []
        self._serials = count()
        self._free = [cluster.gpus_per_node] * cluster.size
        self._busy = 0
        self._wanted = 0
        self._serving: NodeSet = 0
        self._bulk: dict[Rails, NodeSet] = defaultdict(int)
        self._around = lru_cache(maxsize=8)(cluster.around)
        self._beside_bulk = 0
        """How many replicas share a leaf with a bulk job."""

    def run(self, progress: Callable[[float], object] = lambda _: None) -> Outcome:
        """Runs to the workload's end. `progress` is told the share done, once for each period of demand."""
        jobs, replicas, records = self._workload.jobs, self._workload.replicas, self._outcome.records
        period, wake_at = 0, math.inf
        while True:
            arrival = jobs[len(records)].submitted if len(records) < len(jobs) else math.inf
            due = self._events[0][0] if self._events else math.inf
            self._advance(min(arrival, due, period * SCALE_SECONDS, wake_at, self._workload.end))
            if self._now >= self._workload.end:
                break
            changed = self._end_due_jobs() or self._now in (arrival, wake_at)
            while len(records) < len(jobs) and jobs[len(records)].submitted <= self._now:
                self._submit(jobs[len(records)])
            if self._now >= period * SCALE_SECONDS:
                changed |= self._scale(replicas[period])
                period += 1
                progress(period / len(replicas))
            if changed:
                wake_at = self._decide()
        for record in records:
            self._set_pace(record, 0)
        return self._outcome

    def _advance(self, now: float) -> None:
        seconds, outcome = now - max(self._now, self._workload.start), self._outcome
        if seconds > 0:
            outcome.busy_gpu_seconds += self._busy * seconds
            outcome.wanted_replica_seconds += self._wanted * seconds
            outcome.served_replica_seconds += self._serving.bit_count() * seconds
            if self._sharing.has_lanes:
                outcome.lane_shared_replica_seconds += self._beside_bulk * seconds
            else:
                outcome.exposed_replica_seconds += self._beside_bulk * seconds
        self._now = now

    def _submit(self, job: Job) -> None:
        pods, gpus = pods_of(job, self._cluster)
        team = job.team if job.team in self._guarantees else ""
        kind = TaskKind(
            pods, gpus, bool(job.preemptible), pods > 1 and pods * gpus >= BULK_ACCELERATORS, team
        )
        task = Task(len(self._outcome.records), kind, self._now, job.all_to_all)
        self._unfinished_gpus[team] += pods * gpus
        is_guaranteed = self._unfinished_gpus[team] <= self._guarantees.get(team, 0)
        self._outcome.records.append(JobHistory(job, task, job.duration, is_guaranteed=is_guaranteed))
        self._scheduler.submit(task)

    def _scale(self, replicas: int) -> bool:
        if replicas == self._wanted:
            return False
        self._wanted = replicas
        stopped = self._scheduler.scale(replicas)
        self._serving &= ~node_set(stopped)
        self._take(stopped, -self._cluster.gpus_per_node)
        return True

    def _end_due_jobs(self) -> bool:
        ended = False
        while self._events and self._events[0][0] <= self._now:
            _, serial, number = heapq.heappop(self._events)
            record = self._outcome.records[number]
            if record.due != serial:
                continue
            ended, was_evicted = True, not record.pace
            self._set_pace(record, 0)
            self._pace.stop(number)
            self._take(record.nodes, -record.task.kind.gpus)
            if record.task.kind.bulk:
                self._bulk[record.rails] &= ~node_set(record.nodes)
            self._scheduler.free(record.task)
            if was_evicted:
                self._scheduler.submit(record.task)
            else:
                record.finished, record.remaining = self._now, 0
                self._unfinished_gpus[record.task.kind.team] -= record.task.kind.pods * record.task.kind.gpus
        return ended

    def _decide(self) -> float:
        """Applies the scheduler's decisions, and returns when to ask again.

        Like the operator, it asks again at once after an eviction.
        """
        decision = self._scheduler.decide(self._now)
        self._carry_out(decision)
        while decision.evictions:
            decision = self._scheduler.decide(self._now)
            self._carry_out(decision)
        for number, pace in self._pace.changes().items():
            record = self._outcome.records[number]
            if record.pace not in (0, pace):
                self._set_pace(record, pace)
        beside = 0
        for rails, nodes in self._bulk.items():
            beside |= self._around(nodes, rails, self._sharing.replica_rails)
        self._beside_bulk = (self._serving & beside).bit_count()
        return decision.wake_at

    def _carry_out(self, decision: Decision) -> None:
        records = self._outcome.records
        self._take(decision.replicas, self._cluster.gpus_per_node)
        self._serving |= node_set(decision.replicas)
        for task, nodes in decision.starts:
            record = records[task.number]
            assert len(nodes) == task.kind.pods, "a gang starts whole"
            self._take(nodes, task.kind.gpus)
            record.nodes, record.rails = nodes, decision.rails.get(task, ())
            if task.kind.bulk:
                self._bulk[record.rails] |= node_set(nodes)
            record.leaf_groups = len({self._cluster.group_of[node] for node in nodes})
            self._set_pace(record, self._pace.start(task.number, nodes, task.all_to_all, record.rails))
        for task in decision.evictions:
            record = records[task.number]
            assert task.kind.preemptible or self._guarantees, "without teams, only preemptible jobs go"
            self._set_pace(record, 0)
            record.remaining = min(record.remaining + WORK_LOST_SECONDS, record.job.duration)
            record.evictions += 1
            task.waiting_since = self._now
            self._schedule(record, EVICTION_SECONDS)

    def _take(self, nodes: Sequence[int], gpus: int) -> None:
        self._busy += gpus * len(nodes)
        for node in nodes:
            self._free[node] -= gpus
            assert self._free[node] >= 0, "a node is booked twice"

    def _set_pace(self, record: JobHistory, pace: float) -> None:
        if record.pace:
            record.ran += self._now - record.since
            record.remaining = max(record.remaining - (self._now - record.since) * record.pace, 0)
        record.since, record.pace = self._now, pace
        if pace:
            self._schedule(record, record.remaining / pace)

    def _schedule(self, record: JobHistory, seconds: float) -> None:
        record.due = next(self._serials)
        heapq.heappush(self._events, (self._now + seconds, record.due, record.task.number))
