"""Runs independent simulations on several cores.

The processes are spawned and not forked, since the caller may have threads. None outlives the caller, however
that ends. The standard pools do not serve: one cannot end its workers, and either can miss the death of one.
"""

import gc
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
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
_LEAST_PROGRESS_SENT = 0.005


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

    shares = [0.0] * len(simulations)

    def note(index: int, share: float) -> None:
        shares[index] = share
        progress(sum(each.seconds * done for each, done in zip(simulations, shares, strict=True)) / total)

    if processes > 1 and len(simulations) > 1:
        try:
            with _workers(min(processes, len(simulations))) as workers:
                return _hand_out(simulations, workers, note)
        except (EOFError, ConnectionError):
            raise SimulationError("a simulation's process was killed, perhaps for lack of memory") from None
    results = []
    for index, each in enumerate(simulations):
        results.append(each.run(partial(note, index)))
        note(index, 1)
    return results


def _hand_out(
    simulations: Sequence[Simulation[T]], idle: list[Connection], note: Callable[[int, float], None]
) -> list[T]:
    """The longest go first, so that no core is left with a long one at the end."""
    waiting = sorted(range(len(simulations)), key=lambda index: -simulations[index].seconds)
    busy: dict[Connection, int] = {}
    results: dict[int, T] = {}
    while waiting or busy:
        while waiting and idle:
            worker = idle.pop()
            busy[worker] = waiting.pop(0)
            worker.send(simulations[busy[worker]].run)
        ready = wait(list(busy))
        for worker in [each for each in busy if each in ready]:
            message = worker.recv()
            if isinstance(message, Exception):
                raise message
            share, finished = message
            note(busy[worker], share)
            if finished:
                (results[busy.pop(worker)],) = finished
                idle.append(worker)
    return [results[index] for index in range(len(simulations))]


@contextmanager
def _workers(count: int) -> Iterator[list[Connection]]:
    """They start with SIGINT blocked, so that Ctrl-C reaches only the caller, and prints no traceback."""
    context, connections = multiprocessing.get_context("spawn"), []
    # Starting it unblocks SIGINT, so it must not be left to the first worker's start.
    resource_tracker.ensure_running()
    with ExitStack() as stack:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            for _ in range(count):
                ours, theirs = context.Pipe()
                connections.append(stack.enter_context(ours))
                with theirs:
                    process = context.Process(target=_work, args=(theirs,))
                    process.start()
                stack.callback(process.join)
                stack.callback(process.kill)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        yield connections


def _work(caller: Connection) -> None:
    gc.set_threshold(_GC_THRESHOLD)
    Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            _run(caller.recv(), caller)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run(run: Callable[[Progress], object], caller: Connection) -> None:
    """Sends the share done from time to time, and the result beside the last. An error is sent alone."""
    sent = 0.0

    def progress(share: float) -> None:
        nonlocal sent
        if share >= sent + _LEAST_PROGRESS_SENT:
            sent = share
            caller.send((share, []))

    try:
        caller.send((1, [run(progress)]))
    except Exception as error:
        error.add_note(traceback.format_exc())
        caller.send(error)
