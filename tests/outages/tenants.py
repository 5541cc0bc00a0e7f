"""Other tenants of the cluster, and what they can count on."""

import copy

from leafwise.sandbox import Json
from tests.support.cluster import Cluster
from tests.support.jobs import running, training_job
from tests.support.workloads import plain_pod

# Placing a small job takes under a second. The rest is for a busy machine.
PROMPTLY = 30


def another_tenant(cluster: Cluster) -> Cluster:
    """The same cluster, seen from a new namespace."""
    tenant = copy.copy(cluster)
    tenant.namespace = cluster.new_namespace()
    return tenant


def assert_others_are_placed(
    cluster: Cluster, *, workers: int = 1, timeout: float = PROMPTLY, **pod: object
) -> None:
    """A new job of whole nodes, in a new namespace, runs. `pod` adds to its pod spec."""
    tenant = another_tenant(cluster)
    tenant.create(training_job("innocent", workers, pod=pod))
    running(tenant, "innocent", workers, timeout=timeout)


def dry_run(cluster: Cluster) -> Json:
    """A pod as admission would leave it in this namespace. Raises ApiError if it would be refused."""
    return cluster.request("POST", cluster.path("Pod"), plain_pod("probe"), query={"dryRun": "All"})
