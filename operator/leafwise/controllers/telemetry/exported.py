"""What each of Leafwise's own metrics means. The table in docs/metrics.md is generated from this."""

from typing import NamedTuple

PREFIX = "leafwise_"
_BY_TEAM = ("team", "resource")


class Definition(NamedTuple):
    meaning: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()
    """A histogram has them. A name that ends in _total is a counter, and the rest are gauges."""


DEFINITIONS = {
    "waiting_workloads": Definition(
        "Workloads that wait. Unused reasons have no series.", ("kind", "reason")
    ),
    "decision_seconds": Definition(
        "The time of one planning cycle.",
        buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
    ),
    "bind_seconds": Definition(
        "The time from a gang's admission until every pod has its node.",
        buckets=(0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 60, 120, 300, 900),
    ),
    "shared_leaves": Definition(
        "Leaves with both a bulk and a latency pod, and no lanes between the two.", ("fabric",)
    ),
    "free_accelerators": Definition("Unused accelerators on ready, schedulable nodes."),
    "fenced_accelerators": Definition(
        "Free accelerators on the leaves of this class, which the other cannot use even by the policy's "
        "rails or lanes.",
        ("class",),
    ),
    "reserved_accelerators": Definition("Accelerators kept for more replicas, borrowed or not."),
    "service_fenced_accelerators": Definition(
        "Idle accelerators that a service keeps from training, because they are `reserved` for it or on its "
        "`leaves`. Those on leaves that several services close count for each.",
        ("kind", "service_namespace", "service", "team", "cause"),
    ),
    "team_guaranteed_accelerators": Definition("A team's guarantee, as the cluster can honour it.", _BY_TEAM),
    "team_used_accelerators": Definition("What a team's pods have, and its services reserve.", _BY_TEAM),
    "team_reserved_accelerators": Definition("The part of its use that is reserved.", _BY_TEAM),
    "team_borrowed_accelerators": Definition("The part of its use that is beyond its guarantee.", _BY_TEAM),
    "team_waiting_accelerators": Definition("What its waiting work asks for.", _BY_TEAM),
    "team_waiting_workloads": Definition("Its workloads that wait for accelerators.", ("team",)),
    "team_longest_wait_seconds": Definition("How long its oldest waiting job has waited.", ("team",)),
    "team_accelerator_seconds_total": Definition(
        "Its use over time. It moves once a minute, and survives a restart.", ("team",)
    ),
    "team_borrowed_seconds_total": Definition("Its borrowing over time, likewise.", ("team",)),
    "team_waiting_seconds_total": Definition("The time that its workloads have waited, likewise.", ("team",)),
    "fragmentation_ratio": Definition(
        "1 - A/B. A is the most accelerators on empty nodes of one leaf group. B is the free accelerators, "
        "or the largest group's if that is fewer."
    ),
    "port_info": Definition(
        "1 for each cabled port: 8 series for a node with 8 rails.",
        ("node", "device", "port", "fabric", "rail", "leaf", "leaf_group"),
    ),
    "prometheus_up": Definition("Whether Prometheus can be read. Only with a Prometheus URL."),
    "degraded_links": Definition(
        "Links that are marked as degraded. Only with a Prometheus URL.", ("fabric",)
    ),
    "stray_ports": Definition(
        "Ports with traffic on a rail that their node's pods gave up. Only with a Prometheus URL.",
        ("fabric",),
    ),
}
