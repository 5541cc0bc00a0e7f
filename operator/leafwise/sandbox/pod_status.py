"""The statuses that a kubelet reports, as strategic merge patches."""

from datetime import UTC, datetime

from leafwise.sandbox.client import Json

SIGTERM_EXIT_CODE = 143
# How much of a log the kubelet takes for a termination message.
_LOG_LINES, _LOG_BYTES = 80, 2048


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def has_ended(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def running(pod: Json, address: str) -> Json:
    return {
        "phase": "Running",
        "startTime": now(),
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": _conditions(
            "True", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"
        ),
        "containerStatuses": _containers(pod, {"running": {"startedAt": now()}}),
    }


def exited(pod: Json, exit_code: int) -> Json:
    """A container that has ended already keeps its own exit."""
    before = pod["status"].get("containerStatuses", ())
    earlier = {each["name"]: each for each in before if "terminated" in each["state"]}
    statuses = _containers(pod, {"terminated": _terminated(pod, exit_code)})
    return _ended([earlier.get(each["name"], each) for each in statuses])


def container_exited(pod: Json, name: str, exit_code: int, log: str) -> Json:
    """The pod runs on until its last container has ended."""
    container = next(each for each in pod["spec"]["containers"] if each["name"] == name)
    state = _terminated(pod, exit_code)
    if exit_code and log and container.get("terminationMessagePolicy") == "FallbackToLogsOnError":
        tail = "".join(log.splitlines(keepends=True)[-_LOG_LINES:])
        state["message"] = tail.encode()[-_LOG_BYTES:].decode(errors="replace")
    ended = {"ready": False, "started": False, "state": {"terminated": state}}
    statuses = [each | ended if each["name"] == name else each for each in pod["status"]["containerStatuses"]]
    if all("terminated" in each["state"] for each in statuses):
        return _ended(statuses)
    return {"conditions": _conditions("False", "ContainersReady", "Ready"), "containerStatuses": statuses}


def past_deadline(pod: Json) -> Json:
    message = "Pod was active on the node longer than the specified deadline"
    return exited(pod, SIGTERM_EXIT_CODE) | {
        "phase": "Failed",
        "reason": "DeadlineExceeded",
        "message": message,
    }


def seconds_to_deadline(pod: Json) -> float:
    """Of a running pod that has activeDeadlineSeconds."""
    age = datetime.now(UTC) - datetime.fromisoformat(pod["status"].get("startTime", now()))
    return float(pod["spec"]["activeDeadlineSeconds"]) - age.total_seconds()


def rejected(reason: str) -> Json:
    return {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {reason}", "startTime": now()}


def _terminated(pod: Json, exit_code: int) -> Json:
    return {
        "exitCode": exit_code,
        "reason": "Error" if exit_code else "Completed",
        "startedAt": pod["status"].get("startTime", now()),
        "finishedAt": now(),
    }


def _ended(statuses: list[Json]) -> Json:
    return {
        "phase": "Failed"
        if any(each["state"]["terminated"]["exitCode"] for each in statuses)
        else "Succeeded",
        "conditions": _conditions("False", "PodReadyToStartContainers", "ContainersReady", "Ready"),
        "containerStatuses": statuses,
    }


def _conditions(status: str, *types: str) -> list[Json]:
    return [{"type": name, "status": status, "lastTransitionTime": now()} for name in types]


def _containers(pod: Json, state: Json) -> list[Json]:
    up = "running" in state
    common = {"imageID": "", "ready": up, "started": up, "restartCount": 0, "state": state}
    return [{"name": each["name"], "image": each["image"], **common} for each in pod["spec"]["containers"]]


def awaits_removal(pod: Json) -> bool:
    """Whether a deleted pod that has ended still needs the kubelet's last DELETE.

    The API server ends the grace period and removes the pod in two writes, and can crash between them.
    """
    meta = pod["metadata"]
    return bool(meta.get("deletionGracePeriodSeconds")) or not meta.get("finalizers")
