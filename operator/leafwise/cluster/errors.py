"""The ways in which a request fails."""

import re
from collections.abc import Collection
from http import HTTPStatus

from leafwise.api.base import GROUP
from leafwise.api.reasons import Reason
from leafwise.placement.result import PendingReason
from leafwise.records.resources import Resource

NO_ANSWER = 0

# These come as 403, like the refusals of admission, and only their words tell them apart. An API server that
# has just started gives the first two until it has read its roles and its policies.
_NOT_ABOUT_THE_OBJECT = re.compile(
    r'User ".*" cannot \w+ resource "|not yet ready to handle request|status unknown for quota'
)


class ApiError(Exception):
    """`status` is the HTTP status, or NO_ANSWER. `causes` are the types in the Status's details."""

    def __init__(self, status: int, message: str, causes: Collection[str] = ()) -> None:
        super().__init__(message)
        self.status = status
        self.causes = causes

    @property
    def overtaken(self) -> bool:
        """The object changed or went away first. A watch is about to say how."""
        return self.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)

    @property
    def refused(self) -> bool:
        """The server looked at the request and said no, so sending it again at once will not help.

        Of the answers 429, only a disruption budget's is a refusal. The rest mean that the server is busy.
        """
        if self.status == HTTPStatus.FORBIDDEN:
            return not _NOT_ABOUT_THE_OBJECT.search(str(self))
        return "DisruptionBudget" in self.causes or self.status in (
            HTTPStatus.BAD_REQUEST,
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            HTTPStatus.UNPROCESSABLE_ENTITY,
        )


class CannotMake(ApiError):
    """An object could not be made for a workload, for a reason that its owner should be told."""

    def __init__(self, pending: PendingReason) -> None:
        super().__init__(HTTPStatus.FORBIDDEN, pending.message)
        self.pending = pending


def refusal(resource: Resource, error: ApiError) -> CannotMake:
    return CannotMake(PendingReason(Reason.CREATION_REFUSED, f"Its {resource.kind} was refused: {error}"))


def explained(resource: Resource, error: ApiError) -> ApiError:
    """The failure to list a kind, with what to do about it."""
    if error.status == HTTPStatus.NOT_FOUND and resource.api_version.startswith(GROUP):
        return ApiError(error.status, f"the cluster has no {resource.kind} CRD: run `kubectl apply -f crds/`")
    if error.status == HTTPStatus.FORBIDDEN:
        return ApiError(error.status, f"no permission to list {resource.plural} in all namespaces: {error}")
    return error
