"""Runs a function on one of the lab's hosts, in a forked process that cannot outlive the lab."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Generic, Self, TypeVar

from benchmarks.lab.network import LabError, Network, die_with_parent

T = TypeVar("T")

# Forking spares each rank the seconds that it takes to import PyTorch.
FORK = multiprocessing.get_context("fork")
LONGEST_LIFE_SECONDS = 60


class Program(Generic[T]):
    def __init__(self, network: Network, host: str, function: Callable[[], T]) -> None:
        self._host = host
        self._results, sender = FORK.Pipe(duplex=False)
        self._process = FORK.Process(target=_run, args=(network, host, function, sender), daemon=True)
        self._process.start()
        sender.close()

    def result(self) -> T:
        try:
            result: T = self._results.recv()
        except EOFError:
            raise LabError(f"the program on {self._host} failed or ran out of time") from None
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._results.close()


def take_cores(*, serving: bool) -> None:
    """Real nodes share no CPU, and gloo spins while it waits. Serving has one core, training the rest."""
    first, *rest = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [first] if serving or not rest else rest)


def _run(network: Network, host: str, function: Callable[[], object], results: Connection) -> None:
    die_with_parent()
    signal.alarm(LONGEST_LIFE_SECONDS)
    network.enter(host)
    results.send(function())
