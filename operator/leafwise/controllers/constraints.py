"""What limits a pod's nodes beyond its own spec: its volumes, and where kube-scheduler has refused it."""

from collections.abc import Callable, Iterable

from leafwise.cluster.client import Client
from leafwise.placement.demands import SchedulingResult
from leafwise.placement.fit.requirements import AffinityTerm, PodRequirements, Requirement
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.records.objects import Key
from leafwise.records.pods import Pod
from leafwise.records.requirements import read_term
from leafwise.records.resources import VOLUME_CLAIMS, VOLUMES

_VOLUME_SECONDS = 30
_SHUN_SECONDS = 600

Terms = tuple[AffinityTerm, ...]


class Constraints:
    def __init__(self, client: Client, cluster_state: ClusterState, clock: Callable[[], float]) -> None:
        self._client = client
        self._cluster_state = cluster_state
        self._clock = clock
        self._volumes: dict[Key, tuple[float, Terms | None]] = {}
        self._shunned: dict[str, tuple[float, frozenset[str]]] = {}

    def of_pod(self, ref: str, pod: Pod) -> PodRequirements:
        return self.apply(ref, pod.namespace, pod.requirements, pod.gated.volume_claims if pod.gated else ())

    def apply(
        self, ref: str, namespace: str, requirements: PodRequirements, volume_claims: Iterable[str]
    ) -> PodRequirements:
        for allocation in volume_claims:
            requirements = _narrowed(requirements, self._reach_of_volume((namespace, allocation)))
        if ref in self._shunned:
            not_there = Requirement("metadata.name", "NotIn", tuple(sorted(self._shunned[ref][1])))
            requirements = _narrowed(requirements, (AffinityTerm(names=(not_there,)),))
        return requirements

    def shun(self, ref: str, pod: Pod) -> None:
        """A pod that was free to take any node on its leaves, and got none, tries other leaves next."""
        cell = self._cluster_state.snapshot().cell(pod.destination)
        if cell and pod.unschedulable and not pod.pinnable:
            before = self._shunned.get(ref, (0, frozenset()))[1]
            self._shunned[ref] = (self._clock() + _SHUN_SECONDS, before | cell.nodes.keys())

    def lapsed(self, plan: SchedulingResult) -> set[str]:
        """The work that may try everywhere again: its time is up, or nowhere else is left."""
        now = self._clock()
        nowhere = (
            {ref for ref, wait in plan.pending.items() if wait.reason == "NeverFits"} if self._shunned else ()
        )
        refs = {ref for ref, (until, _) in self._shunned.items() if until <= now or ref in nowhere}
        for ref in refs:
            del self._shunned[ref]
        self._volumes = {key: known for key, known in self._volumes.items() if known[0] > now}
        return refs

    def _reach_of_volume(self, key: Key) -> Terms | None:
        """None for a volume that any node can use, and for a claim that has no volume yet."""
        if key not in self._volumes:
            allocation = self._client.get(VOLUME_CLAIMS, *key)
            name = allocation and allocation["spec"].get("volumeName")
            volume = self._client.get(VOLUMES, "", name) if name else None
            required = volume and (volume["spec"].get("nodeAffinity") or {}).get("required")
            terms = tuple(map(read_term, required["nodeSelectorTerms"])) if required else None
            self._volumes[key] = (self._clock() + _VOLUME_SECONDS, terms)
        return self._volumes[key][1]


def _narrowed(requirements: PodRequirements, terms: Terms | None) -> PodRequirements:
    if terms is None:
        return requirements
    if requirements.affinity is None:
        return requirements._replace(affinity=terms)
    both = (
        AffinityTerm(a.labels + b.labels, a.names + b.names)
        for a in requirements.affinity
        if any(a)
        for b in terms
    )
    return requirements._replace(affinity=tuple(both))
