"""The conformance suite: every integration through start, failure, restart, resize, slow exit, eviction and a
missed deadline. See docs/contributing.md for running it against the real controllers."""

import pytest

from tests.conformance import scenarios
from tests.conformance.kinds import KINDS
from tests.conformance.trial import try_each
from tests.support.existing import KUBECONFIG
from tests.support.jobs import policy, priority_class

pytestmark = pytest.mark.timeout(300 + 60 * scenarios.EVICTIONS)


def test_a_gang_keeps_its_nodes_through_failures_and_restarts_and_can_grow(cluster, controllers, operator):
    try_each(cluster, scenarios.failures_restarts_and_growth)


def test_an_eviction_fails_no_job_and_costs_it_no_retry(cluster, controllers, operator):
    cluster.apply(policy(preemption="LowerPriority"))
    cluster.apply(priority_class("high", 1000))
    try_each(cluster, scenarios.evictions)


def test_a_missed_deadline_fails_no_job_and_the_back_off_grows(cluster, controllers, stopped_operator):
    stopped_operator.start(f"--gang-deadline={10 if KUBECONFIG else 2}")
    # In Kueue each back-off is a round through its queue, which takes too long for every run.
    kinds = {title: kind for title, kind in KINDS.items() if KUBECONFIG or not kind.queue}
    try_each(cluster, scenarios.missed_deadlines, kinds)
