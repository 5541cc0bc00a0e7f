from dataclasses import replace

import pytest

from leafwise.api.fabric import Transport
from leafwise.api.policy import PlacementPolicySpec
from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised
from leafwise.placement.inputs import Policy
from leafwise.simulation import planned
from leafwise.simulation.cluster import Cluster
from leafwise.simulation.engine import BULK_ACCELERATORS
from leafwise.simulation.policies import NAMES, Setting, best_split, replay
from leafwise.simulation.scores import score
from leafwise.simulation.workload import Job, Mix, Workload, reference
from tests.simulation.builders import END, cluster, finishes, job, play

BOTH = pytest.mark.parametrize("policy", ["leafwise", "kueue"])
MEDIUM = Cluster(build_graph("compute", rail_optimised(8, 4, 2, 4)))


@BOTH
@pytest.mark.parametrize(
    ("jobs", "expected"),
    [
        pytest.param([job(0, 100, 3), job(1, 100, 3)], [100, 200], id="a gang waits for all its nodes"),
        pytest.param([job(0, 500, 3), job(1, 100, 4), job(2, 100, 1)], [500, 600, 102], id="backfill"),
        pytest.param([job(0, 1000, 3), job(1, 100, 4), job(700, 5000, 1)], [1000, 1100, 6100], id="a hold"),
        # It ran for 300 s, which it loses, and the large gang starts once it has left.
        pytest.param([job(0, 1000, 3), job(1, 100, 4), job(700, 5000, 1, True)], [1000, 1130, 6130],
                     id="a preemptible job uses held nodes and gives way"),
        pytest.param([job(0, 2000, 3), job(1, 100, 4), job(700, 5000, 1, True)], [2000, 2130, 6430],
                     id="an eviction loses ten minutes"),
        pytest.param([Job(0, 100, 4, False)] * 9, [100] * 8 + [200], id="small jobs share nodes"),
        pytest.param([job(0, 100, 5), job(700, 100, 4)], [None, 800], id="what never fits holds nothing"),
    ],
)  # fmt: skip
def test_leafwise_and_the_baselines_queue_alike(policy, jobs, expected):
    assert finishes(policy, "aaaa", jobs) == expected


def test_with_no_serving_and_no_eviction_they_start_a_busy_month_of_jobs_at_the_same_times():
    machines = cluster("a" * 24)
    workload = reference(machines, Mix(load=0.9, days=20, preemptible=0, serving=(0, 0)), seed=1)
    ours, theirs = (replay(name, Setting(cluster=machines), workload, 1) for name in ("leafwise", "kueue"))
    assert score(ours, machines, workload, 1)["meanWaitSeconds"] > 600
    assert [each.finished for each in ours.records] == [each.finished for each in theirs.records]


@BOTH
def test_a_replica_evicts_a_borrower_and_is_unserved_while_it_leaves(policy):
    outcome, scores = play(policy, "aa", [job(0, 1000, 2, True)], replicas=(0, 0, 0, 1, 0))
    assert outcome.records[0].finished == pytest.approx(1200 + 100 + 600)
    assert scores["unserved"] == pytest.approx(30 / 300)
    assert (scores["evictions"], scores["exposure"]) == (1, 0)


def test_exposure_is_the_share_of_replica_time_beside_a_bulk_job():
    jobs = [job(1, END / 4, 2), job(END / 2, END / 4, 1)]
    assert play("kueue", "aaa", jobs, replicas=(1,))[1]["exposure"] == pytest.approx(0.25)


def test_a_job_that_never_starts_counts_with_its_wait_and_its_work():
    _, scores = play("leafwise", "aaa", [job(1000, 500, 2)], replicas=(1,))
    assert scores["unfinishedJobs"] == 1
    assert scores["meanBulkWaitSeconds"] == END - 1000
    assert scores["meanBulkJctSeconds"] == END - 1000 + 500
    assert scores["utilisation"] == pytest.approx(1 / 3)
    assert scores["idleCost"] == pytest.approx(3 * 16 * END / 3600)


def test_all_to_all_jobs_slow_each_other_on_thin_uplinks_and_recover():
    drawing, first = "aaaaaa bbbbbb cccccc", job(0, 1000, 9, all_to_all=True)
    assert finishes("kueue", drawing, [first]) == [1000]
    [alone] = finishes("kube-scheduler", drawing, [first], oversubscription=4)
    briefly, _ = finishes(
        "kube-scheduler", drawing, [first, replace(first, duration=200)], oversubscription=4
    )
    throughout, _ = finishes("kube-scheduler", drawing, [first, first], oversubscription=4)
    assert 1000 < alone < briefly < throughout


def test_a_slower_transport_stretches_gangs_only():
    gang, single = finishes("kueue", "aaa", [job(0, 1000, 2), job(0, 1000, 1)], transport=Transport.ETHERNET)
    assert gang > 1500
    assert single == 1000


@pytest.mark.parametrize(("unserved", "size"), [(0, 7), (0.01, 5)])
def test_the_static_split_is_the_smallest_that_serves_well_enough(unserved, size):
    workload = Workload(jobs=[], replicas=[5] * 99 + [6], reserved=6, start=0, end=END)
    assert best_split(cluster("aaaaa bb cccccccc"), workload, unserved).bit_count() == size


@pytest.mark.parametrize("policy", NAMES)
def test_only_the_policies_that_isolate_have_no_exposure(policy):
    workload = reference(MEDIUM, Mix(days=3), seed=2)
    scores = score(replay(policy, Setting(cluster=MEDIUM), workload, 2), MEDIUM, workload, 1)
    assert (scores["exposure"] == 0) == policy.startswith(("leafwise", "static", "anti"))
    assert scores["unserved"] < 0.1


def test_skipped_plans_and_a_shortened_line_change_nothing(monkeypatch):
    workload = reference(MEDIUM, Mix(load=1, days=6), seed=3)

    def ends():
        return [each.finished for each in replay("leafwise", Setting(cluster=MEDIUM), workload, 3).records]

    def always(self, now):
        return self._carry_out(self._plan(now), now)

    quick = ends()
    monkeypatch.setattr(planned.Planned, "decide", always)
    monkeypatch.setattr(planned, "_FIRST_DEPTH", 10**6)
    assert ends() == quick


def test_the_defaults_are_the_operators():
    spec = PlacementPolicySpec()
    ours = (Policy().headroom_percent, Policy().hold_after, BULK_ACCELERATORS)
    assert ours == (spec.latency.headroom_percent, spec.hold_after_seconds, spec.bulk_accelerators)
