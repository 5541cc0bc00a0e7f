"""InferenceJob: replicas that serve, each placed by itself."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, WithJsonSchema

from leafwise.api.base import Condition, Model, conditions_field, rules
from leafwise.api.fields import MAX_INT32, Duration, PodTemplate, Timestamp
from leafwise.api.network import Network, TrafficClass
from leafwise.api.partition import Separation
from leafwise.api.shortfall import Shortfall

MAX_REPLICAS = 100_000
MAX_LEAF_GROUPS = 1000

CountOrPercent = Annotated[
    int | str,
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            "maxLength": 8,
            **rules(
                (
                    "type(self) == int ? self >= 0 : self.matches('^[0-9]+%$')",
                    "must be a count, or a percentage such as 25%",
                )
            ),
        }
    ),
]


class Slo(Model):
    """The latency that the service promises. With an SLO its pods are in the latency class, and without one
    they are light."""

    latency: Duration
    """The bound, such as 200ms."""
    percentile: float = Field(default=99, gt=0, lt=100)
    """The share of requests, in percent, that must be within it."""
    metric: Literal["TimeToFirstToken", "InterTokenLatency", "EndToEndLatency"] = "TimeToFirstToken"
    """Which latency is meant."""
    query: str | None = Field(default=None, min_length=1, max_length=2000)
    """PromQL that gives the percentile in seconds, for a server other than vLLM, SGLang or Triton. The
    operator runs it only where an administrator allows that."""


class RollingUpdate(Model):
    """The pace of a rollout."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!(string(self.maxSurge) in ['0', '0%'] && string(self.maxUnavailable) in ['0', '0%'])",
                "maxSurge and maxUnavailable cannot both be 0",
            )
        )
    )

    max_surge: CountOrPercent = "25%"
    """How many pods above `replicas` may exist."""
    max_unavailable: CountOrPercent = "25%"
    """How many of `replicas` may be unavailable."""


class Strategy(Model):
    """How a new template replaces the old one, as on a Deployment."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "self.type == 'RollingUpdate' || !has(self.rollingUpdate)",
                "rollingUpdate does not go with Recreate",
            )
        )
    )

    type: Literal["RollingUpdate", "Recreate"] = "RollingUpdate"
    """Replace the pods a few at a time, or all at once."""
    rolling_update: RollingUpdate | None = None


class InferenceJobSpec(Model):
    """Replicas of one server."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(self.template.spec.restartPolicy) || self.template.spec.restartPolicy == 'Always'",
                "replicas keep running: restartPolicy must be Always",
            ),
            (
                "self.reservedReplicas == 0 || has(self.slo)",
                "room is reserved only for a service with an slo",
            ),
            (
                "!has(self.reserveAhead) || self.reservedReplicas > 0",
                "reserveAhead keeps up to reservedReplicas, so set that too",
            ),
            (
                "!has(self.separation) || has(self.slo)",
                "only a service with an slo is kept apart from training",
            ),
        )
    )

    replicas: int = Field(default=1, ge=0, le=MAX_REPLICAS)
    """The number of pods. `kubectl scale`, HPA and KEDA set it."""
    template: PodTemplate
    """An ordinary pod template. A change is rolled out."""
    slo: Slo | None = None
    separation: Separation | None = None
    """The least separation from bulk traffic that it accepts, strongest first. The default is the cheapest
    that the PlacementPolicy sets up: Lane, else Rail, else LeafGroup. None closes no leaf. A change is rolled
    out."""
    reserved_replicas: int = Field(default=0, ge=0, le=MAX_REPLICAS)
    """Isolated capacity is reserved for this many replicas, or for `replicas` plus a rollout's surge if that
    is more."""
    reserve_ahead: Duration | None = None
    """Keep capacity only for the demand that is expected within this time, such as 2h, and at most for
    reservedReplicas. It looks at most 23 hours ahead. A service that is isolated by whole leaf groups keeps
    its full reservation."""
    min_leaf_groups: int = Field(default=1, ge=1, le=MAX_LEAF_GROUPS)
    """New replicas are spread over this many leaf groups if capacity allows. This never makes a replica
    wait."""
    network: Network = Field(default_factory=Network)
    strategy: Strategy = Field(default_factory=Strategy)
    min_ready_seconds: int = Field(default=0, ge=0, le=MAX_INT32)
    """How long a new pod must be ready before it counts as available."""


class Basis(StrEnum):
    HISTORY = "History"
    LEARNING = "Learning"
    SURPRISE = "Surprise"
    WHOLE_GROUPS = "WholeGroups"


class ForecastStatus(Model):
    """The reservation that reserveAhead gives now, and the forecast's accuracy in the last week."""

    replicas: int
    """Capacity is kept for this many replicas now."""
    basis: Basis
    """History when the forecast is in use. The other values say why all of reservedReplicas is kept: Learning
    until there is a day of history, Surprise for six hours after demand was well above the forecast, and
    WholeGroups while the replicas have neither a lane nor the latency rails."""
    hours: int
    """The hours that had a forecast."""
    hours_short: int
    """The hours in which more replicas were wanted than were expected."""
    replica_hours_freed: int
    """How much less was kept than all of reservedReplicas."""
    last_surprise: Timestamp | None = None
    """The hour of the last surprise."""
    history: str
    """The current hour, then the most replicas that were wanted in each hour of the three weeks up to it.
    `4x6` is six hours of 4, and `-` an hour in which no operator ran."""


class InferenceJobStatus(Model):
    """How the replicas are doing."""

    observed_generation: int | None = None
    """The generation of the spec that the counts are about."""
    traffic_class: TrafficClass | None = Field(default=None, alias="class")
    """The workload's traffic class."""
    replicas: int = 0
    """The pods that exist, placed or not."""
    ready_replicas: int = 0
    """The pods that are ready."""
    updated_replicas: int = 0
    """The pods that have the current template."""
    waiting_replicas: int = 0
    """The pods that have no node yet."""
    shortfall: Shortfall | None = None
    spare_replicas: int = 0
    """How many more replicas would fit on isolated nodes, after evicting the preemptible jobs that borrow
    them."""
    forecast: ForecastStatus | None = None
    leaf_groups: int = 0
    """The number of leaf groups that the pods are on."""
    selector: str | None = None
    """The label selector of the pods, for autoscalers."""
    conditions: tuple[Condition, ...] = conditions_field()
    """Admitted, Isolated and Available; where they apply, also Reserved, Spread, Colocated and SLOMet."""


OBJECT_RULES = (
    ("size(self.metadata.name) <= 63", "the name is also a label on the pods: use at most 63 characters"),
)
