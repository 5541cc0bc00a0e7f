"""Only an answer about the object itself is a refusal. A workload is taken out of the plan for no other."""

import pytest

from leafwise.cluster.errors import ApiError


@pytest.mark.parametrize(
    ("error", "refused"),
    [
        (ApiError(403, 'pods "a-x" is forbidden: exceeded quota: gpus'), True),
        (ApiError(422, 'Pod "a-x" is invalid: spec.containers: Required value'), True),
        (ApiError(429, "Cannot evict pod", ["DisruptionBudget"]), True),
        (ApiError(429, "Too many requests, please try again later."), False),
        (ApiError(500, "failed calling webhook"), False),
        # An API server that has just started says these, until it has read its roles and its policies.
        (
            ApiError(403, 'pods is forbidden: User "leafwise" cannot create resource "pods" in API group ""'),
            False,
        ),
        (ApiError(403, 'pods "a-x" is forbidden: not yet ready to handle request'), False),
        (ApiError(403, 'pods "a-x" is forbidden: status unknown for quota: gpus, resources: pods'), False),
    ],
    ids=str,
)
def test_refusals(error, refused):
    assert error.refused is refused
