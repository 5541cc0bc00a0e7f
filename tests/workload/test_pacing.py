"""Back-pressure, on a virtual clock. Only what `Pacing` reads of an observation is given."""

from types import SimpleNamespace as Fields

import pytest

from leafwise.api.placement import GangState
from leafwise.api.ref import workload_ref
from leafwise.workload.pacing import Pacing

DEADLINE = 60


class Gangs:
    def __init__(self):
        self.pacing, self.now, self.sizes = Pacing(DEADLINE), 0.0, {}

    def admit(self, count, size=4, namespace="team", priority=0):
        refs = [workload_ref("TrainingJob", namespace, f"job-{len(self.sizes) + n}") for n in range(count)]
        for ref in refs:
            self.sizes[ref] = size
            self.see(ref, has_job=False, priority=priority)
        return refs

    def see(self, ref, made=0, bound=0, *, has_job=True, priority=0):
        size = self.sizes[ref]
        seen = Fields(
            ref=ref,
            now=self.now,
            state=GangState.BOUND if bound == size else GangState.RESERVED,
            counters=Fields(attempt=1),
            placement=Fields(since=self.now),
            active=[Fields(node="n" * (n < bound), created=self.now) for n in range(made)],
            needed=[Fields(later=False)] * size,
            workload=Fields(start=not has_job, roster=None),
            cluster=Fields(priority_of=lambda _: priority),
        )
        self.pacing.note(seen)

    def let_through(self):
        return self.pacing.let_through(self.sizes, self.now)


@pytest.fixture
def gangs():
    return Gangs()


def test_a_burst_goes_through_in_order_and_no_faster_than_pods_are_bound(gangs):
    refs = gangs.admit(400)
    begun = gangs.let_through()
    assert begun == refs[:64]
    for done, ref in enumerate(refs, 1):  # 16 pods a second
        assert ref in begun
        assert all(gangs.pacing.is_moving(each, gangs.now) for each in begun[done - 1 :])
        gangs.now += 0.25
        gangs.see(ref, 4, 4)
        begun += gangs.let_through()
        assert 4 * (len(begun) - done) <= 17 * DEADLINE
    assert begun == refs


def test_a_higher_priority_goes_first(gangs):
    first, *_ = gangs.admit(100)
    gangs.let_through()
    urgent = gangs.admit(1, priority=10)
    gangs.see(first, 4, 4)
    assert gangs.let_through() == urgent


def test_one_namespaces_backlog_holds_back_no_other(gangs):
    gangs.admit(100)
    other = gangs.admit(1, namespace="other")
    assert gangs.let_through()[-1:] == other


def test_a_large_gang_holds_back_no_small_one(gangs):
    refs = gangs.admit(1, 2000) + gangs.admit(10)
    assert gangs.let_through() == refs


def test_gangs_that_have_stalled_hold_back_nobody(gangs):
    refs = gangs.admit(65)
    gangs.let_through()
    gangs.now += 4
    assert gangs.let_through() == []
    gangs.now += 1
    assert gangs.let_through() == refs[64:]


def test_only_a_new_high_is_progress(gangs):
    (ref,) = gangs.admit(1)
    gangs.let_through()
    gangs.see(ref, 3, 3)
    for second in range(1, 40):
        gangs.now = second
        gangs.see(ref, 2 + second % 2, 2 + second % 2)
        assert gangs.pacing.is_moving(ref, gangs.now) == (second < DEADLINE / 2)


@pytest.mark.parametrize(
    ("whose", "own_bound", "is_moving"), [("earlier", 0, True), ("later", 0, False), ("earlier", 1, False)]
)
def test_another_gangs_progress_counts_only_for_one_that_waits_behind_it(gangs, whose, own_bound, is_moving):
    refs = {}
    for name in ("earlier", "own", "later"):
        (refs[name],) = gangs.admit(1)
        gangs.let_through()
        gangs.see(refs[name], own_bound, own_bound)
        gangs.now += 3
    gangs.now += DEADLINE
    gangs.see(refs[whose], 2, 2)
    assert gangs.pacing.is_moving(refs["own"], gangs.now) == is_moving


def test_a_deleted_gang_frees_its_part_of_the_window(gangs):
    refs = gangs.admit(65)
    gangs.let_through()
    del gangs.sizes[refs[0]]
    assert gangs.let_through() == refs[64:]
