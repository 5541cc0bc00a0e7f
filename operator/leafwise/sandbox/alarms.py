"""Delayed calls on one thread, since a timer thread for each of thousands of pods would be too many."""

import heapq
import threading
import time
from collections.abc import Callable


class Alarms:
    """Calls ``ring(key)`` once the monotonic clock reaches the time that was set for the key."""

    def __init__(self, ring: Callable[[str], None]) -> None:
        self._ring = ring
        self._due: list[tuple[float, str]] = []
        self._changed = threading.Condition()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name="alarms", daemon=True)
        self._thread.start()

    def set(self, key: str, when: float) -> None:
        with self._changed:
            heapq.heappush(self._due, (when, key))
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        with self._changed:
            while not self._stopped:
                if not self._due:
                    self._changed.wait()
                elif self._due[0][0] > time.monotonic():
                    self._changed.wait(self._due[0][0] - time.monotonic())
                else:
                    self._ring(heapq.heappop(self._due)[1])
