"""One simulated kubelet for every node: it reports on pods as a real one would, and runs nothing.

Each write carries the version of the pod that it was decided on. A conflict therefore needs no retry: the
change that caused it is already on its way through the watch.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address
from itertools import count

import urllib3

from leafwise.sandbox import pod_status
from leafwise.sandbox.alarms import Alarms
from leafwise.sandbox.client import ApiError, Client, Json
from leafwise.sandbox.errors import SandboxError
from leafwise.sandbox.nodes import ready_condition
from leafwise.sandbox.pace import INSTANT, Pace
from leafwise.sandbox.watcher import Watcher

logger = logging.getLogger(__name__)

PodFilter = Callable[[Json], bool]


class Kubelet:
    def __init__(self, client: Client, ignores: Collection[str] = ()) -> None:
        """``ignores`` are the nodes that have a kubelet of their own."""
        self._client = client
        self._ignores = ignores
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._pods: dict[str, Json] = {}
        self._queued: set[str] = set()
        self._holds: list[PodFilter] = []
        self._resumed: set[str] = set()
        self._dead_nodes: set[str] = set()
        self._rejections: dict[str, str] = {}
        self._pace = INSTANT
        self._bound_at: dict[str, float] = {}
        self._deleted_at: dict[str, float] = {}
        self._alarms = Alarms(self._enqueue)
        self._addresses = count(int(IPv4Address("10.128.0.1")))
        self._workers = ThreadPoolExecutor(4, thread_name_prefix="kubelet")
        self._watcher = Watcher(client, "Pod", self._on_event, fields="spec.nodeName!=")

    def stop(self) -> None:
        self._stopped.set()
        self._watcher.stop()
        self._alarms.stop()
        self._workers.shutdown(cancel_futures=True)

    def set_pace(self, pace: Pace) -> None:
        """It also applies to the pods that are starting or terminating now."""
        self._pace = pace
        self._revisit_all()

    def succeed(self, *pods: Json) -> None:
        """End these bound pods for good, whatever their restart policy."""
        self.fail(*pods, exit_code=0)

    def fail(self, *pods: Json, exit_code: int = 1) -> None:
        """End these bound pods for good, whatever their restart policy."""
        for pod in pods:
            meta = pod["metadata"]
            current = self._client.get("Pod", meta["name"], namespace=meta["namespace"])
            if not current["spec"].get("nodeName"):
                raise SandboxError(f"Pod {meta['name']} cannot exit: it is on no node")
            self._report(current, pod_status.exited(current, exit_code), only_if_unchanged=False)

    def exit_container(self, pod: Json, name: str, exit_code: int, log: str = "") -> None:
        """End one container of a running pod for good. The others run on."""
        current = self._client.get("Pod", pod["metadata"]["name"], namespace=pod["metadata"]["namespace"])
        if current["status"]["phase"] != "Running":
            raise SandboxError(f"Container {name} cannot exit: pod {pod['metadata']['name']} is not running")
        self._report(
            current, pod_status.container_exited(current, name, exit_code, log), only_if_unchanged=False
        )

    def hold_termination(self, *pods: Json, where: PodFilter | None = None) -> None:
        """Once deleted, these pods stay Terminating. With no argument: every pod, future ones too."""
        uids = {pod["metadata"]["uid"] for pod in pods}
        with self._lock:
            self._resumed -= uids
            self._holds.append(where or (lambda pod: not uids or pod["metadata"]["uid"] in uids))

    def resume_termination(self, *pods: Json) -> None:
        """Let these pods go. With no argument: lift every hold."""
        with self._lock:
            self._resumed.update(pod["metadata"]["uid"] for pod in pods)
            if not pods:
                self._holds.clear()
                self._resumed.clear()
        self._revisit_all()

    def kill_node(self, node: str, *, noticed: bool = True) -> None:
        """Its pods neither start nor finish terminating.

        ``noticed`` sets Ready to Unknown, as missed heartbeats would; the node controller then taints it.
        """
        self._dead_nodes.add(node)
        if noticed:
            self._set_ready(node, False)

    def revive_node(self, node: str) -> None:
        self._dead_nodes.discard(node)
        self._set_ready(node, True)
        self._revisit_all()

    def reject_pods(self, node: str, reason: str = "UnexpectedAdmissionError") -> None:
        """Pods that are bound to it from now on fail at admission, as with a broken device plugin."""
        self._rejections[node] = reason

    def accept_pods(self, node: str) -> None:
        self._rejections.pop(node, None)

    def reset(self) -> None:
        """Forget all steering."""
        self._dead_nodes.clear()
        self._rejections.clear()
        self._pace = INSTANT
        self.resume_termination()

    def _set_ready(self, node: str, ready: bool) -> None:
        patch = {"status": {"conditions": [ready_condition(ready)]}}
        self._client.patch("Node", node, patch, subresource="status", style="strategic")

    def _on_event(self, change: str, pod: Json) -> None:
        uid = pod["metadata"]["uid"]
        if change == "DELETED":
            self._pods.pop(uid, None)
            self._bound_at.pop(uid, None)
            self._deleted_at.pop(uid, None)
        else:
            self._bound_at.setdefault(uid, time.monotonic())
            if "deletionTimestamp" in pod["metadata"]:
                self._deleted_at.setdefault(uid, time.monotonic())
            self._pods[uid] = pod
            self._enqueue(uid)

    def _revisit_all(self) -> None:
        for uid in list(self._pods):
            self._enqueue(uid)

    def _enqueue(self, uid: str) -> None:
        with self._lock:
            if uid not in self._queued and not self._stopped.is_set():
                self._queued.add(uid)
                self._workers.submit(self._visit, uid)

    def _visit(self, uid: str) -> None:
        with self._lock:
            self._queued.discard(uid)
        try:
            if pod := self._pods.get(uid):
                self._advance(pod)
        except (ApiError, urllib3.exceptions.HTTPError) as error:
            overtaken = isinstance(error, ApiError) and error.status in (404, 409)
            if not overtaken and not self._stopped.wait(0.5):
                logger.warning("The simulated kubelet will try again: %s", error)
                self._enqueue(uid)
        except Exception:  # The pool would swallow it.
            logger.exception("The simulated kubelet failed on pod %s", uid)

    def _advance(self, pod: Json) -> None:
        node = pod["spec"]["nodeName"]
        if node in self._dead_nodes or node in self._ignores:
            return
        if "deletionTimestamp" in pod["metadata"]:
            if not self._is_held(pod):
                self._terminate(pod)
        elif pod["status"]["phase"] == "Pending" and (reason := self._rejections.get(node)):
            self._report(pod, pod_status.rejected(reason))
        elif pod["status"]["phase"] == "Pending" and self._is_due(
            pod, self._bound_at, self._pace.to_start(pod)
        ):
            self._report(pod, pod_status.running(pod, str(IPv4Address(next(self._addresses)))))
        elif pod["status"]["phase"] == "Running" and "activeDeadlineSeconds" in pod["spec"]:
            self._enforce_deadline(pod)

    def _enforce_deadline(self, pod: Json) -> None:
        """The pod is stopped as if it had been deleted, but stays."""
        uid, left = pod["metadata"]["uid"], pod_status.seconds_to_deadline(pod)
        if left > 0:
            self._alarms.set(uid, time.monotonic() + left)
            return
        self._deleted_at.setdefault(uid, time.monotonic())
        if not self._is_held(pod) and self._is_due(pod, self._deleted_at, self._pace.to_exit(pod)):
            self._report(pod, pod_status.past_deadline(pod))

    def _is_due(self, pod: Json, since: dict[str, float], seconds: float) -> bool:
        """Whether this long has passed since the pod's entry in ``since``. If not, it is visited then."""
        uid = pod["metadata"]["uid"]
        due = since.get(uid, 0) + seconds
        if time.monotonic() >= due:
            return True
        self._alarms.set(uid, due)
        return False

    def _is_held(self, pod: Json) -> bool:
        with self._lock:
            return pod["metadata"]["uid"] not in self._resumed and any(held(pod) for held in self._holds)

    def _terminate(self, pod: Json) -> None:
        meta = pod["metadata"]
        if not pod_status.has_ended(pod):
            if self._is_due(pod, self._deleted_at, self._pace.to_exit(pod)):
                # The Job controller counts on seeing a terminal phase before the pod goes.
                self._report(pod, pod_status.exited(pod, pod_status.SIGTERM_EXIT_CODE))
        elif pod_status.awaits_removal(pod):
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
            self._client.request("DELETE", self._client.path("Pod", meta["name"], meta["namespace"]), options)

    def _report(self, pod: Json, status: Json, *, only_if_unchanged: bool = True) -> None:
        meta = pod["metadata"]
        guard = "resourceVersion" if only_if_unchanged else "uid"
        self._client.patch(
            "Pod",
            meta["name"],
            {"metadata": {guard: meta[guard]}, "status": status},
            namespace=meta["namespace"],
            subresource="status",
            style="strategic",
        )
