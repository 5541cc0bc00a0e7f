"""The statuses that a kubelet reports, as strategic merge patches."""

from datetime import UTC, datetime

from leafwise.sandbox.client import Json

SIGTERM_EXIT_CODE = 143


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
    state = {
        "exitCode": exit_code,
        "reason": "Error" if exit_code else "Completed",
        "startedAt": pod["status"].get("startTime", now()),
        "finishedAt": now(),
    }
    return {
        "phase": "Failed" if exit_code else "Succeeded",
        "conditions": _conditions("False", "PodReadyToStartContainers", "ContainersReady", "Ready"),
        "containerStatuses": _containers(pod, {"terminated": state}),
    }


def rejected(reason: str) -> Json:
    return {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {reason}", "startTime": now()}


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
