"""A cluster at one moment: what runs, what is pending, and what the operator would decide."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.network import TrafficClass
from leafwise.api.partition import Separation
from leafwise.api.reasons import Reason
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.controllers.offline import Reader
from leafwise.controllers.tracked import Tracked
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang, GangService, Service
from leafwise.placement.fit.gpus import Amount, pod_gpus
from leafwise.placement.result import PendingReason
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.wiring import Footprint, Leaf
from leafwise.placement.topology.aligned import with_use
from leafwise.records.objects import Object
from leafwise.records.placements import ADMITTED, STARTING
from leafwise.records.pods import Pod
from leafwise.records.resources import DEPLOYMENTS
from leafwise.workload.lookups import refusal_of_replicas
from leafwise.workload.observation import Observation


@dataclass(kw_only=True)
class WorkloadReport:
    """Everything that is known of one workload."""

    name: str
    """As the planner names it: `TrainingJob team/pretrain`."""
    job: Object | None = None
    """Its TrainingJob or InferenceJob."""
    pods: list[Pod] = field(default_factory=list)
    allocations: list[Allocation] = field(default_factory=list)
    gpus: Amount = 0
    """The physical GPUs of its allocations."""
    demand: Gang | Service | None = None
    pending: PendingReason | None = None
    ranks: tuple[str, ...] = ()
    """The node of each rank of an admitted gang."""
    sharing: Json | None = None
    """Its Isolated condition, while it is on a shared leaf."""

    is_what_if: bool = False
    is_starting: bool = False
    """Whether it is a gang that is admitted, and not yet bound whole."""

    @property
    def kind(self) -> str:
        return parts(self.name)[0]

    @property
    def namespace(self) -> str:
        return parts(self.name)[1]

    @property
    def title(self) -> str:
        return parts(self.name)[2]

    @property
    def waiting(self) -> int:
        """How many of its pods have no node yet."""
        if isinstance(self.demand, Gang):
            return self.demand.size
        if self.is_what_if and self.demand:
            return self.demand.waiting
        gated = sum(pod.active and pod.gated is not None for pod in self.pods)
        unmade = self.job.spec.get("workers", 0) if self.job and self.pending else 0
        return gated or unmade

    @property
    def traffic_class(self) -> TrafficClass | None:
        if self.demand:
            return self.demand.traffic_class
        classes = {allocation.traffic_class for allocation in self.allocations}
        return next((each for each in TrafficClass if each in classes), None)

    @property
    def state(self) -> str:
        phase: str = self.job.status.get("phase", "") if self.job else ""
        if phase in ("Succeeded", "Failed"):
            return phase
        if self.job and self.job.spec.get("suspend"):
            return "Suspended"
        if self.pending:
            # A surplus pod waits, but not its gang.
            return "Running" if self.pending.reason is Reason.GANG_FULL and self.allocations else "Waiting"
        if self.waiting or self.is_starting or (self.allocations and not any(pod.node for pod in self.pods)):
            return "Starting"
        return "Running" if self.allocations else "Idle"

    @property
    def is_ours(self) -> bool:
        """Whether Leafwise places its pods, rather than only knowing their class."""
        return (
            bool(self.job)
            or self.is_what_if
            or any(pod.gated or names.NODE_STAMP in pod.annotations for pod in self.pods)
        )

    @property
    def conditions(self) -> list[Json]:
        """Its conditions as the operator wrote them. It writes none on pods that a policy has classified."""
        if self.job:
            return [brief(each) for each in self.job.status.get("conditions", ())]
        written = pod_conditions(self.pods)
        if self.sharing:
            return [*(each for each in written if each["type"] != self.sharing["type"]), self.sharing]
        return written


def brief(condition: Json) -> Json:
    """A condition reduced to its type, status, reason and message."""
    return {key: condition.get(key, "") for key in ("type", "status", "reason", "message")}


def pod_conditions(pods: list[Pod]) -> list[Json]:
    """One condition of each type for a workload's pods.

    A False one wins, from the first such pod by name, since the operator keeps the wording current only on
    the first few.
    """
    pods = sorted(pods, key=lambda pod: (not pod.active, pod.name), reverse=True)
    found = sorted((each for pod in pods for each in pod.conditions), key=lambda each: each.status == "False")
    return list(
        {each.type: each._asdict() | {"type": each.type.rpartition("/")[2]} for each in found}.values()
    )


def parts(workload: str) -> tuple[str, str, str]:
    """The kind, namespace and name in a workload reference."""
    ref = WorkloadRef.of(workload)
    return ref.kind, ref.namespace, ref.full_name


def workload_of(demand: str) -> str:
    """The workload of a demand. During a rollout, each other template of a service is a demand of its own."""
    return WorkloadRef.of(demand).with_variant(0)


class Report:
    """The snapshot, one scheduling cycle's result, and a WorkloadReport for each workload.

    All views read it.
    """

    def __init__(self, reader: Reader, now: float | None = None) -> None:
        scheduler = reader.scheduler
        scheduler.decide()  # It sets aside any workload that the planner fails on.
        self.cache = reader.cache
        self.server = reader.server
        self.isolation = reader.isolation
        self.predictions = scheduler.predictions
        self.inputs = scheduler.inputs
        self.now = reader.cache.clock() if now is None else now
        self.snapshot = reader.cache.state.snapshot()
        self.wiring = self.snapshot.wiring
        self.policy = reader.cache.rules.policy
        self.partition = reader.cache.rules.spec.partition
        self.cycle: CycleState = scheduler.cycle
        self.plan = self.cycle.result
        self.seen: dict[str, Observation] = {
            ref: each.assessment.seen for ref, each in scheduler.observer.tracked.items()
        }
        """What the scheduler read of each workload that it follows."""
        self.workloads = self._gather(scheduler.observer.tracked)
        self._leaves_of: dict[Footprint, list[Leaf]] = {}

    def footprint(self, allocations: list[Allocation]) -> list[Leaf]:
        """The leaves that these allocations touch."""
        site = self.wiring.site
        parts = {site(allocation.node).reach(allocation.use).footprint for allocation in allocations}
        return sorted({leaf for part in parts for leaf in self.leaves(part)})

    def gpus_of(self, allocations: Iterable[Allocation]) -> Amount:
        """The physical GPUs that these allocations have."""
        states = ((self.snapshot.state(each.node), each) for each in allocations)
        return sum(pod_gpus(state.node if state else None, each.requirements) for state, each in states)

    def leaves(self, footprint: Footprint) -> list[Leaf]:
        if footprint not in self._leaves_of:
            self._leaves_of[footprint] = self.wiring.leaves(footprint)
        return self._leaves_of[footprint]

    def granted(self, gang: Gang) -> Gang:
        """A pending gang with the footprint that the plan gives it, which may be wider than its least."""
        use = self.plan.footprints.get(gang.ref)
        return with_use(gang, use) if use and gang.rail_choices else gang.granted(use)

    def service_of_group(self, workload: str) -> GangService | None:
        """The service that this gang is a replica of."""
        services = (each for each in self.inputs.services if isinstance(each, GangService))
        return next((each for each in services if workload in each.members), None)

    def _refusal_of_replicas(self, workload: WorkloadReport) -> PendingReason | None:
        """Why an InferenceJob's further pods cannot be made. The planner never hears of those."""
        if workload.kind != "InferenceJob" or workload.is_what_if:
            return None
        made = self.cache.made_for(DEPLOYMENTS, WorkloadRef.of(workload.name))
        return next(filter(None, map(refusal_of_replicas, made)), None)

    def _gather(self, tracked: Mapping[WorkloadRef, Tracked]) -> dict[str, WorkloadReport]:
        cache = self.cache
        workloads: dict[str, WorkloadReport] = {}

        def workload(name: str) -> WorkloadReport:
            return workloads.get(name) or workloads.setdefault(name, WorkloadReport(name=name))

        for store in (cache.training_jobs, cache.inference_jobs):
            for job in store:
                workload(workload_ref(store.resource.kind, *job.key)).job = job
        allocations: dict[str, list[Allocation]] = defaultdict(list)
        for cell in self.snapshot.cells.values():
            for state in cell.nodes.values():
                for allocation in state.allocations:
                    allocations[allocation.ref].append(allocation)
        for name, its in allocations.items():
            # A cluster has a great many small pods that have nothing to do with the fabric.
            if any(each.traffic_class is not TrafficClass.LIGHT for each in its) or self.gpus_of(its):
                workload(name)
        pods: dict[str, list[Pod]] = defaultdict(list)
        for pod in cache.pods:
            if not pod.ended:
                pods[name := cache.ref_of(pod)].append(pod)
                if names.CLASS_LABEL in pod.labels or (pod.gated and names.GATE in pod.gated.gates):
                    workload(name)
        services = (each for each in self.inputs.services if not isinstance(each, GangService))
        demands: list[Gang | Service] = [*services, *self.inputs.gangs]
        for demand in demands:
            each = workload(workload_of(demand.ref))
            if each.demand is None or (each.pending is None and demand.ref in self.plan.pending):
                each.demand, each.pending = demand, self.plan.pending.get(demand.ref)
        for ref, each_tracked in tracked.items():
            seen, asked = each_tracked.assessment.seen, each_tracked.assessment.demand
            planned = workloads[ref].pending if ref in workloads else None
            pending = asked.pending(planned, is_nominated=ref in self.plan.nominations)
            if pending or seen.workload.is_what_if:
                workload(ref).pending, workload(ref).is_what_if = pending, seen.workload.is_what_if
            if ref in workloads and seen.placement and seen.state in ADMITTED:
                workloads[ref].ranks = seen.ring_nodes
                workloads[ref].is_starting = seen.state in STARTING and not seen.is_bound_whole
        for name, each in workloads.items():
            each.allocations, each.pods = allocations[name], pods[name]
            each.gpus = self.gpus_of(each.allocations)
            each.pending = each.pending or self._refusal_of_replicas(each)
            if name in self.isolation.shared:
                accepts = (
                    self.seen[name].workload.options.separation if name in self.seen else Separation.NONE
                )
                kind, _, reason, message = self.isolation.condition(name, each.allocations, accepts)
                each.sharing = {"type": kind, "status": "False", "reason": reason, "message": message}
        return dict(sorted(workloads.items()))
