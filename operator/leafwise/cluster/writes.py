"""Sends each kind of action to the API server."""

from http import HTTPStatus
from typing import NamedTuple, assert_never

from leafwise.api.base import Json
from leafwise.api.names import DIGEST_ANNOTATION
from leafwise.api.reasons import Reason
from leafwise.cluster.client import Client
from leafwise.cluster.errors import ApiError, CannotMake, refusal
from leafwise.placement.result import PendingReason
from leafwise.records.objects import Object, Record, controller_of, reference
from leafwise.records.patches import APPLY
from leafwise.records.resources import CLAIMS, JOBS, PODS, Resource
from leafwise.workload import actions


class Written(NamedTuple):
    """An object as the server has it after a write."""

    resource: Resource
    raw: Json
    is_new: bool = False


class Deleted(NamedTuple):
    resource: Resource
    record: Record


Result = Written | Deleted


def perform(client: Client, action: actions.Request) -> list[Result]:
    """Blocks, and raises ApiError. The results let the cache learn of a write before a watch shows it."""
    match action:
        case actions.Create(resource, body):
            return [Written(resource, client.create(resource, body), is_new=True)]
        case actions.CreateOwned(resource, body):
            return [Written(resource, _create_owned(client, resource, body), is_new=True)]
        case actions.CreateClaim(body):
            return [Written(CLAIMS, _create_claim(client, body), is_new=True)]
        case actions.CreateStandIn(timer, body):
            return [Written(PODS, _create_stand_in(client, timer, body), is_new=True)]
        case actions.ApplyOwned(resource, body, is_new):
            return [Written(resource, _apply_owned(client, resource, body, is_new), is_new=True)]
        case actions.Patch(resource, key, body, style, subresource):
            return [Written(resource, client.patch(resource, *key, body, style, subresource))]
        case actions.Delete(resource, target):
            client.delete(resource, *target.key, target.uid)
            # A pod stays, terminating, until its grace period is over.
            return [] if resource == PODS else [Deleted(resource, target)]
        case actions.DeleteLeftover():
            return _delete_leftover(client, action)
        case actions.Evict():
            _evict(client, action)
            return []
        case actions.InOrder(each):
            return [result for one in each for result in perform(client, one)]
    assert_never(action)


def _create_owned(client: Client, resource: Resource, body: Json) -> Json:
    try:
        return client.create(resource, body)
    except ApiError as error:
        if error.refused:
            raise refusal(resource, error) from None
        existing = _own_or_none(client, resource, body) if error.status == HTTPStatus.CONFLICT else None
        if existing is None:
            raise
        return existing


def _create_claim(client: Client, body: Json) -> Json:
    claim = _create_owned(client, CLAIMS, body)
    made = Object.read(claim)
    if made.annotations.get(DIGEST_ANNOTATION) == body["metadata"]["annotations"][DIGEST_ANNOTATION]:
        return claim
    if made.status.get("allocation"):
        raise ApiError(HTTPStatus.CONFLICT, f"ResourceClaim {made.name} has been given other devices")
    client.delete(CLAIMS, *made.key, made.uid)
    return client.create(CLAIMS, body)


def _create_stand_in(client: Client, timer: Json, body: Json) -> Json:
    owner = reference(JOBS, Object.read(_create_owned(client, JOBS, timer)))
    return _create_owned(client, PODS, body | {"metadata": body["metadata"] | {"ownerReferences": [owner]}})


def _apply_owned(client: Client, resource: Resource, body: Json, is_new: bool) -> Json:
    if is_new:
        _own_or_none(client, resource, body)
    try:
        return client.patch(resource, body["metadata"]["namespace"], body["metadata"]["name"], body, APPLY)
    except ApiError as error:
        raise refusal(resource, error) if error.refused else error from None


def _own_or_none(client: Client, resource: Resource, body: Json) -> Json | None:
    """The object of this name, if there is one. It raises unless that has the same owner as the body."""
    namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
    existing = client.get(resource, namespace, name)
    if existing is None:
        return None
    owner, wanted = controller_of(existing["metadata"]), controller_of(body["metadata"])
    if owner == wanted:
        return existing
    if owner and wanted and (owner.kind, owner.name) == (wanted.kind, wanted.name):
        raise ApiError(
            HTTPStatus.CONFLICT, f"the {resource.kind} of an earlier job of this name is still there"
        )
    text = f"A {resource.kind} named {name} exists already, and is not its own."
    raise CannotMake(PendingReason(Reason.NAME_TAKEN, text))


def _delete_leftover(client: Client, action: actions.DeleteLeftover) -> list[Result]:
    """It could be the owner in the cache that is the earlier one, so the server is asked first."""
    owner, target = action.owner, action.target
    named = {"fieldSelector": f"metadata.name={owner.name}"}
    listing = client.request("GET", action.owner_resource.path(owner.namespace), query=named)
    if [each["metadata"]["uid"] for each in listing["items"]] != [owner.uid]:
        raise ApiError(HTTPStatus.CONFLICT, f"{action.owner_resource.kind} {owner.name} has been replaced")
    client.delete(action.resource, *target.key, target.uid)
    return [Deleted(action.resource, target)]


def _evict(client: Client, action: actions.Evict) -> None:
    pod = action.pod
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        "deleteOptions": {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if action.dry_run else None},
    }
    try:
        client.request("POST", PODS.path(*pod.key, "eviction"), body)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
