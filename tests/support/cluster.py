"""What a test holds: the real API as JSON, in a namespace of its own."""

import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from leafwise.sandbox import ApiError, Client, ControlPlane, Json, WaitTimeout, Watcher, add_nodes, wait_for
from leafwise.sandbox.client import NotFound

T = TypeVar("T")


class Cluster(Client):
    """Adds to ``Client``'s create, apply, get, find, list, patch, delete and delete_all."""

    def __init__(self, plane: ControlPlane) -> None:
        super().__init__(*plane.connection())
        self.plane = plane
        self.kubelet = plane.kubelet
        self.namespaces: list[str] = []
        # Each raises if a process has died, which ends a wait at once.
        self.health_checks: list[Callable[[], None]] = [plane.check_running]
        self._watchers: list[Watcher] = []
        self.namespace = self.new_namespace()

    def new_namespace(self, labels: dict[str, str] | None = None) -> str:
        name = f"test-{secrets.token_hex(4)}"
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        self.namespaces.append(name)
        wait_for(lambda: self.find("ServiceAccount", "default", namespace=name))
        return name

    def add_nodes(self, names: int | Iterable[str], **options: Any) -> list[str]:
        """``add_nodes(3)`` makes gpu-01 to gpu-03. Options: gpus, labels, taints, resources."""
        if isinstance(names, int):
            names = [f"gpu-{number:02}" for number in range(1, names + 1)]
        return [node["metadata"]["name"] for node in add_nodes(self, names, **options)]

    def kubectl(self, *args: str | Path, stdin: str | None = None) -> str:
        """Return what it prints. A failure raises SandboxError with its standard error."""
        return self.plane.run("kubectl", "--namespace", self.namespace, *args, stdin=stdin).stdout

    def helm(self, *args: str | Path) -> str:
        return self.plane.run("helm", "--namespace", self.namespace, *args).stdout

    def watch(self, kind: str, on_event: Callable[[str, Json], None], *, namespace: str = "*") -> None:
        """Call back, from another thread, with every change until the test ends."""
        self._watchers.append(Watcher(self, kind, on_event, namespace=namespace))

    def record(self, kind: str) -> list[tuple[str, Json]]:
        """A list that grows by ``(type, object)`` with every change."""
        events: list[tuple[str, Json]] = []
        self.watch(kind, lambda change, obj: events.append((change, obj)))
        return events

    def wait_for(
        self, condition: Callable[[], T | None], what: str | None = None, *, timeout: float = 60
    ) -> T:
        """Return the first true value. A missing object or field, or a failed assert, means "not yet"."""
        __tracebackhide__ = True

        def checked() -> T | None:
            for check in self.health_checks:
                check()
            return condition()

        checked.__wrapped__ = condition  # The failure quotes the test's own source.
        try:
            return wait_for(checked, what, timeout=timeout, not_yet=(NotFound, LookupError, AssertionError))
        except WaitTimeout as error:
            raise AssertionError(str(error)) from None

    def describe(self) -> str:
        """The state of things, for a failed test's report."""
        lines = []
        for kind in ("Fabric", "TrainingJob", "InferenceJob", "Placement", "Job", "Deployment", "Pod"):
            with suppress(ApiError):
                objects = self.list(kind, namespace="*")
                lines += [summary(kind, obj) for obj in objects[:20]]
                if len(objects) > 20:
                    lines.append(f"... and {len(objects) - 20} more of kind {kind}")
        warnings = self.list("Event", fields="type=Warning")[-10:]
        lines += [
            f"Warning {e['involvedObject']['name']}: {e['reason']}: {e.get('message')}" for e in warnings
        ]
        return "\n".join(lines)

    def stop_watching(self) -> None:
        while self._watchers:
            self._watchers.pop().stop()


def summary(kind: str, obj: Json) -> str:
    """An object's state on one line."""
    spec, status = obj.get("spec", {}), obj.get("status", {})
    facts = [
        f"{kind}/{obj['metadata']['name']}",
        status.get("phase") or status.get("state") or spec.get("state"),
        spec.get("nodeName"),
        spec.get("schedulingGates") and "gated",
        obj["metadata"].get("deletionTimestamp") and "terminating",
        *(
            f"[{each['type']}={each['status']} {each.get('reason', '')}: {each['message']}]"
            for each in status.get("conditions", ())
            if each.get("message")
        ),
    ]
    return " ".join(filter(None, facts))
