"""Threads that take turns between namespaces, so that one whose admission webhook hangs delays no other."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable


class FairPool:
    def __init__(self, name: str, per_namespace: int, threads: int) -> None:
        self._name = name
        self._per_namespace = per_namespace
        self._most_threads = threads
        self._queues: OrderedDict[str, OrderedDict[Hashable, Callable[[], object]]] = OrderedDict()
        self._running = Counter[str]()
        self._threads = 0
        self._idle = 0
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._finished = threading.Condition(self._lock)

    def submit(self, namespace: str, key: Hashable, task: Callable[[], object]) -> None:
        """The task must not raise. Those of one namespace begin in order."""
        with self._lock:
            queue = self._queues.setdefault(namespace, OrderedDict())
            queue[key] = task
            if self._running[namespace] + len(queue) > self._per_namespace:
                return  # A thread of this namespace takes it when it is done.
            if self._idle:
                self._idle -= 1
                self._work.notify()
            elif self._threads < self._most_threads:
                self._threads += 1
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def hurry(self, namespace: str, key: Hashable) -> None:
        """Moves a task that has not begun to the front of its namespace's queue."""
        with self._lock:
            if key in self._queues.get(namespace, ()):
                self._queues[namespace].move_to_end(key, last=False)

    def drop_queued(self) -> None:
        with self._lock:
            self._queues.clear()

    def wait_for_running(self) -> None:
        with self._lock:
            self._finished.wait_for(lambda: not self._running)

    def _serve(self) -> None:
        while True:
            with self._lock:
                namespace = self._next_namespace()
                while namespace is None:
                    self._idle += 1
                    self._work.wait()
                    namespace = self._next_namespace()
                queue = self._queues.pop(namespace)
                _, task = queue.popitem(last=False)
                if queue:
                    self._queues[namespace] = queue
                self._running[namespace] += 1
            try:
                task()
            finally:
                with self._lock:
                    self._running -= Counter([namespace])
                    self._finished.notify_all()

    def _next_namespace(self) -> str | None:
        return next((each for each in self._queues if self._running[each] < self._per_namespace), None)
