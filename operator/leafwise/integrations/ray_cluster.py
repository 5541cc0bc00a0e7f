"""A KubeRay RayCluster, whether it stands alone or belongs to a RayService."""

from collections.abc import Sequence
from dataclasses import replace

from leafwise.api.base import Json
from leafwise.api.ref import workload_ref
from leafwise.integrations.base import Source
from leafwise.integrations.newer_gangs import NewerGang
from leafwise.integrations.owned import Read, Suspendable
from leafwise.integrations.ray_job import RAY_CLUSTERS, RayJob, job_named_in
from leafwise.integrations.ray_roster import ray_roster
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.resources import PLACEMENTS, Resource
from leafwise.workload.lookups import Found
from leafwise.workload.model import Roster, Workload


class RayCluster(NewerGang):
    kind = "RayCluster"
    resources = (RAY_CLUSTERS,)
    suspend_path = ("suspend",)
    suspended_through = (Resource("ray.io/v1", "RayService", "rayservices"),)

    def roster(self, owner: Json, pods: Sequence[Pod]) -> Roster:
        return ray_roster(owner["spec"], pods)

    def read_gang(self, source: Source, gang: Workload) -> Workload:
        gang = super().read_gang(source, gang)
        if gang.unconfirmed and gang.subject is None:
            # If these pods prove to be those of a RayJob that has its nodes, they must not ask for more.
            job = RayJob().placement_key(job_named_in(source.ref.namespace, source.ref.name))
            placement = source.around.cluster.get(PLACEMENTS, job)
            if placement and placement.spec.get("nodes"):
                return replace(gang, problem=gang.unconfirmed.reason)
        return gang

    def controlled(
        self, source: Source, gang: Workload, owner: Found, read: Read, is_current: bool
    ) -> Workload:
        above = owner.object.owner
        if above and above.kind == RayJob.kind:
            return replace(gang, part_of=workload_ref(RayJob.kind, source.ref.namespace, above.name))
        return super().controlled(source, gang, owner, read, is_current)

    def parent_flag(self, resource: Resource, parent: Object, owner: Object | None) -> Suspendable:
        """During an upgrade a RayService has two clusters, and its flag reaches only the newer. The pods are
        then deleted instead, which KubeRay does not count against anything."""
        flag = Suspendable(resource, parent, ("rayClusterConfig", "suspend"))
        statuses = (parent.status.get(each) or {} for each in ("activeServiceStatus", "pendingServiceStatus"))
        has_another = owner and any(
            each.get("rayClusterName") not in (None, "", owner.name) for each in statuses
        )
        return flag._replace(path=()) if has_another and not flag.by_us else flag
