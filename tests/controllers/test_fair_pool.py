"""One namespace's slow requests do not hold up another's."""

import queue
import threading

from leafwise.controllers.fair_pool import FairPool


def test_a_namespace_that_hangs_takes_only_its_share_of_the_threads():
    pool, began, hang = FairPool("test", per_namespace=2, threads=3), queue.SimpleQueue(), threading.Event()
    for number in range(5):
        pool.submit("slow", number, lambda number=number: (began.put(number), hang.wait()))
    assert {began.get(timeout=10), began.get(timeout=10)} == {0, 1}
    pool.submit("other", "key", lambda: began.put("other"))
    assert began.get(timeout=10) == "other"
    hang.set()
    assert {began.get(timeout=10) for _ in range(3)} == {2, 3, 4}


def test_namespaces_take_turns_and_a_hurried_task_goes_first():
    pool, ran, hang = FairPool("test", per_namespace=1, threads=1), queue.SimpleQueue(), threading.Event()
    pool.submit("first", "key", lambda: (ran.put("began"), hang.wait()))
    assert ran.get(timeout=10) == "began"
    for key in ("a1", "a2", "a3", "b1", "b2"):
        pool.submit(key[0], key, lambda key=key: ran.put(key))
    pool.hurry("a", "a3")
    hang.set()
    assert [ran.get(timeout=10) for _ in range(5)] == ["a3", "b1", "a1", "b2", "a2"]
