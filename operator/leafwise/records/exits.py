"""How the containers of a pod have ended, which its phase does not show while one of them runs on."""

from collections.abc import Iterator
from typing import NamedTuple

from leafwise.api.base import Json
from leafwise.api.failure import MAX_LOG_LENGTH

_NODE_FAULTS = (
    "UnexpectedAdmissionError",
    "OutOf",
    "NodeAffinity",
    "NodePorts",
    "NodeShutdown",
    "Terminated",
)
_QUOTED_LENGTH = 200


class Exit(NamedTuple):
    """The end of one container."""

    container: str
    code: int
    reason: str
    log: str
    """Its termination message, if it failed. That can be the end of its log."""
    finished: str
    """Its finishedAt, unparsed."""
    is_init: bool

    def __str__(self) -> str:
        detail = ": ".join(filter(None, (self.reason, " ".join(self.log.split())[-_QUOTED_LENGTH:])))
        return f"container {self.container} exited with code {self.code}" + (f" ({detail})" if detail else "")


class Exits(NamedTuple):
    """The containers of one pod that have ended."""

    ended: tuple[Exit, ...] = ()
    others_run: bool = False
    """Whether one has ended and another, which is no native sidecar, keeps the pod alive."""


NO_EXITS = Exits()


class Failure(NamedTuple):
    """Why a pod failed."""

    exit_codes: tuple[int, ...]
    message: str
    rejected: bool
    """Whether the node rejected or stopped the pod through no fault of the pod's."""
    by_container: bool = False
    """Whether a container's exit is the only cause that was reported."""


def read_exits(spec: Json, status: Json) -> Exits:
    """Leaves out native sidecars, which the kubelet restarts, and init containers that succeeded."""
    native = {each["name"] for each in spec.get("initContainers") or () if each.get("restartPolicy")}
    initial = _terminated(status.get("initContainerStatuses") or [], is_init=True)
    ordinary = tuple(_terminated(status.get("containerStatuses") or [], is_init=False))
    ended = (*(each for each in initial if each.code and each.container not in native), *ordinary)
    return Exits(ended, 0 < len(ordinary) < len(spec["containers"])) if ended else NO_EXITS


def read_failure(spec: Json, status: Json) -> Failure:
    """Of a pod whose phase is Failed."""
    failed = [each for each in read_exits(spec, status).ended if each.code]
    codes, reason = tuple(each.code for each in failed), status.get("reason", "")
    if failed and not reason:
        return Failure(codes, str(failed[0]), rejected=False, by_container=True)
    message = ": ".join(filter(None, (reason, status.get("message")))) or "no cause was reported"
    return Failure(codes, message, rejected=reason.startswith(_NODE_FAULTS))


def _terminated(statuses: list[Json], *, is_init: bool) -> Iterator[Exit]:
    for each in statuses:
        end = (each.get("state") or {}).get("terminated")
        if end:
            code = end.get("exitCode", 0)
            log = (end.get("message") or "").rstrip()[-MAX_LOG_LENGTH:] if code else ""
            yield Exit(each["name"], code, end.get("reason", ""), log, end.get("finishedAt") or "", is_init)
