import threading

import pytest

from leafwise.cluster.turns import Turns


def test_tasks_wait_together_and_run_alone():
    turns, all_waiting, running, ended = Turns(), threading.Barrier(8, timeout=30), [], []

    def task(number):
        for waits in (True, False):
            running.append(number)
            threading.Event().wait(0.002)  # Lets any other thread run that is allowed to.
            assert running == [number]
            running.pop()
            if waits:
                with turns.waiting():
                    all_waiting.wait()
        ended.append(number)

    turns.each(range(8), task)
    assert sorted(ended) == list(range(8))


def test_tasks_that_never_wait_run_in_order_on_the_calling_thread():
    seen = []
    Turns().each("abc", lambda item: seen.append((item, threading.get_ident())))
    assert seen == [(item, threading.get_ident()) for item in "abc"]


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_is_raised_once_the_other_tasks_have_ended(failing):
    turns, both, ended = Turns(), threading.Barrier(2, timeout=30), []

    def task(number):
        with turns.waiting():
            both.wait()
        if number == failing:
            raise KeyError(number)
        ended.append(number)

    with pytest.raises(KeyError):
        turns.each(range(2), task)
    assert ended == [1 - failing]
    turns.each([7], ended.append)
    assert ended[-1] == 7
