"""Runs for the tests of parallel simulation. A worker must be able to import them."""

import os
import signal
import sys
import threading

from leafwise.simulation.errors import SimulationError
from leafwise.simulation.parallel import Simulation, run_all


def endless(progress):
    progress(0.5)
    threading.Event().wait()


def failing(_):
    raise SimulationError("no such luck")


def killed(_):
    os.kill(os.getpid(), signal.SIGKILL)


def run_until_interrupted():
    def say_when_both_run(share):
        if share == 0.5:
            print("running", flush=True)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        run_all([Simulation(endless, 1)] * 2, say_when_both_run, processes=2)
    except KeyboardInterrupt:
        sys.exit(130)
