"""Runs independent simulations on several cores.

The processes are spawned and not forked, since the caller may have threads. None outlives the caller, however
that ends.
"""

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from threading import Thread
from typing import Generic, NamedTuple, TypeVar

from leafwise.simulation.cores import usable_cores
from leafwise.simulation.errors import SimulationError

T = TypeVar("T")

Progress = Callable[[float], object]
"""Is told the share of the work that is done, from 0 to 1."""

# Planning makes many short-lived objects and no cycles, so the collector's default pace is wasted.
_GC_THRESHOLD = 50_000
_SECONDS_WORTH_PROCESSES = 2
_SECONDS_BETWEEN_REPORTS = 0.2

_shares_done: MutableSequence[float] = []
"""In a worker, the memory through which each simulation's progress reaches the caller."""


class Simulation(NamedTuple, Generic[T]):
    """One run, which must be picklable, as must its result."""

    run: Callable[[Progress], T]
    seconds: float
    """A rough guess of how long it takes."""


def run_all(
    simulations: Sequence[Simulation[T]], progress: Progress = lambda _: None, processes: int | None = None
) -> list[T]:
    """Their results, in the order given. The first error stops them all, and is raised.

    By default there is a process for each usable core, unless starting them would take longer than it saves.
    """
    gc.set_threshold(_GC_THRESHOLD)
    total = sum(each.seconds for each in simulations)
    if processes is None:
        processes = usable_cores() if total > _SECONDS_WORTH_PROCESSES else 1

    def report(shares: Sequence[float]) -> None:
        progress(sum(each.seconds * share for each, share in zip(simulations, shares, strict=True)) / total)

    if processes > 1 and len(simulations) > 1:
        return _in_processes(simulations, report, min(processes, len(simulations)))
    shares, results = [0.0] * len(simulations), []

    def note(index: int, share: float) -> None:
        shares[index] = share
        report(shares)

    for index, each in enumerate(simulations):
        results.append(each.run(partial(note, index)))
        note(index, 1)
    return results


def _in_processes(
    simulations: Sequence[Simulation[T]], report: Callable[[Sequence[float]], None], processes: int
) -> list[T]:
    context = multiprocessing.get_context("spawn")
    shares = context.RawArray("d", len(simulations))
    their_end, our_end = context.Pipe(duplex=False)
    longest_first = sorted(enumerate(simulations), key=lambda pair: -pair[1].seconds)
    pool = ProcessPoolExecutor(processes, context, _start_worker, (their_end, shares))
    try:
        with _interrupts_held():
            futures = {index: pool.submit(_run, index, each.run) for index, each in longest_first}
        unfinished = set(futures.values())
        while unfinished:
            finished, unfinished = wait(unfinished, _SECONDS_BETWEEN_REPORTS, FIRST_EXCEPTION)
            for each in finished:
                each.result()
            report(shares[:])
        return [futures[index].result() for index in range(len(simulations))]
    except BrokenProcessPool:
        raise SimulationError("a simulation's process was killed, perhaps for lack of memory") from None
    finally:
        our_end.close()
        pool.shutdown()
        their_end.close()


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Delays Ctrl-C. Processes that start meanwhile never get it, and so print no traceback."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(caller: Connection, shares: MutableSequence[float]) -> None:
    def end_with_caller() -> None:
        caller.poll(None)
        os._exit(0)

    global _shares_done
    _shares_done = shares
    gc.set_threshold(_GC_THRESHOLD)
    Thread(target=end_with_caller, daemon=True).start()


def _run(index: int, run: Callable[[Progress], T]) -> T:
    result = run(partial(_shares_done.__setitem__, index))
    _shares_done[index] = 1
    return result
