"""A gang that steps through real gloo collectives until it is told to stop."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from typing import NamedTuple, Self

import torch
import torch.distributed as distributed

from benchmarks.lab.hosts import FORK, LONGEST_LIFE_SECONDS, Program, take_cores
from benchmarks.lab.marks import mark_open_sockets, traffic_class
from benchmarks.lab.network import DEVICE, LabError, Network
from benchmarks.lab.pods import Pod
from leafwise.api.traffic import Collective
from leafwise.traffic.collectives import TrainingStep

INTERFACES = "GLOO_SOCKET_IFNAME"
_RANK, _SIZE = "PET_NODE_RANK", "PET_NNODES"


class Step(NamedTuple):
    start: float
    end: float


def workers_on(nodes: Sequence[str]) -> list[Pod]:
    """Workers with one rail, in this order of ranks, for an experiment that needs no operator."""
    return [
        Pod(node, {INTERFACES: DEVICE, _RANK: str(rank), _SIZE: str(len(nodes))})
        for rank, node in enumerate(nodes)
    ]


class Gang:
    """Each worker runs with its pod's variables and no others. An all-reduce goes in `buckets` parts at
    once."""

    def __init__(
        self, network: Network, workers: Sequence[Pod], workload: TrainingStep, buckets: int = 1
    ) -> None:
        self._workload, self._size, self._buckets = workload, len(workers), buckets
        self._stepped = FORK.Semaphore(0)
        self._stopping = FORK.Event()
        self._stack = ExitStack()
        # The ranks meet in a file with no name, of which nothing is left even if the lab is killed.
        self._store = os.memfd_create("rendezvous")
        self._stack.callback(os.close, self._store)
        self._ranks = [
            self._stack.enter_context(Program(network, pod.node, partial(self._train, pod.environment)))
            for pod in sorted(workers, key=lambda pod: int(pod.environment[_RANK]))
        ]

    def wait_for_steps(self, count: int) -> None:
        for _ in range(count):
            if not self._stepped.acquire(timeout=LONGEST_LIFE_SECONDS / 2):
                raise LabError("the gang makes no progress")

    def stop(self) -> list[Step]:
        """Rank 0's steps. In the first, TCP is still finding its rate."""
        self._stopping.set()
        steps, *_ = [rank.result() for rank in self._ranks]
        return steps

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _train(self, environment: Mapping[str, str]) -> list[Step]:
        take_cores(serving=False)
        os.environ.clear()
        os.environ.update(environment)
        rank, size = int(os.environ[_RANK]), int(os.environ[_SIZE])
        os.dup2(2, 1)  # gloo greets on standard output.
        torch.set_num_threads(1)
        distributed.init_process_group(
            "gloo", f"file:///proc/self/fd/{self._store}", timedelta(seconds=30), size, rank
        )
        mark_open_sockets(traffic_class(os.environ))
        steps, stop = [], False
        while not stop:
            start = time.monotonic()
            time.sleep(self._workload.compute_seconds)
            stop = self._exchange(float(rank == 0 and self._stopping.is_set()))
            steps.append(Step(start, time.monotonic()))
            if rank == 0:
                self._stepped.release()
        distributed.barrier()
        return steps

    def _exchange(self, flag: float) -> bool:
        """Rank 0's data carries the word to stop, so that all stop after the same step."""
        collective, share = self._workload.collective, int(self._workload.bytes_per_step) // 4 // self._size
        whole = torch.full((share * self._size,), flag)
        if collective is Collective.ALL_REDUCE:
            for work in [distributed.all_reduce(part, async_op=True) for part in whole.chunk(self._buckets)]:
                work.wait()
        elif collective is Collective.ALL_GATHER:
            distributed.all_gather(list(whole.split(share)), torch.full((share,), flag))
        elif collective is Collective.ALL_TO_ALL:
            distributed.all_to_all_single(whole, whole.clone())
        else:
            raise LabError(f"the lab does not run {collective}")
        return bool(whole[0])
