"""The record of a worker's failure, which outlasts its pod."""

from pydantic import Field

from leafwise.api.base import Model

MAX_LOG_LENGTH = 4096
"""The kubelet's own limit on a termination message."""


class WorkerFailure(Model):
    """The worker that failed first, in the latest attempt that ended with a worker's failure."""

    attempt: int
    """The attempt that it ended."""
    rank: int | None = None
    """The worker's rank."""
    node: str
    """The node that it ran on."""
    pod: str
    """Its pod, which is gone once the job has restarted."""
    container: str | None = None
    """The container that failed, if one did."""
    exit_code: int | None = None
    """That container's exit code."""
    reason: str | None = None
    """The kubelet's reason, such as Error or OOMKilled."""
    message: str = Field(default="", max_length=MAX_LOG_LENGTH)
    """The end of the container's log, or its termination message. With neither, the cause."""
