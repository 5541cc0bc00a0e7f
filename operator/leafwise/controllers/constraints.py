"""What limits a pod's nodes beyond its own spec: its volumes, and where kube-scheduler has refused it."""

from collections.abc import Callable, Iterable

from leafwise.cluster.client import Client
from leafwise.cluster.objects import Key
from leafwise.cluster.pods import Pod
from leafwise.cluster.resources import VOLUME_CLAIMS, VOLUMES
from leafwise.cluster.shapes import read_term
from leafwise.placement.demands import Plan
from leafwise.placement.fit import AffinityTerm, Requirement, Shape
from leafwise.placement.snapshot import Snapshot

_VOLUME_SECONDS = 30
_SHUN_SECONDS = 600

Terms = tuple[AffinityTerm, ...]


class Constraints:
    def __init__(self, client: Client, snapshot: Snapshot, clock: Callable[[], float]) -> None:
        self._client = client
        self._snapshot = snapshot
        self._clock = clock
        self._volumes: dict[Key, tuple[float, Terms | None]] = {}
        self._shunned: dict[str, tuple[float, frozenset[str]]] = {}

    def of_pod(self, work: str, pod: Pod) -> Shape:
        return self.apply(work, pod.namespace, pod.shape, pod.gated.volume_claims if pod.gated else ())

    def apply(self, work: str, namespace: str, shape: Shape, volume_claims: Iterable[str]) -> Shape:
        for claim in volume_claims:
            shape = _narrowed(shape, self._reach_of_volume((namespace, claim)))
        if work in self._shunned:
            not_there = Requirement("metadata.name", "NotIn", tuple(sorted(self._shunned[work][1])))
            shape = _narrowed(shape, (AffinityTerm(names=(not_there,)),))
        return shape

    def shun(self, work: str, pod: Pod) -> None:
        """A pod that was free to take any node on its leaves, and got none, tries other leaves next."""
        cell = self._snapshot.occupancy().cell(pod.destination)
        if cell and pod.unschedulable and not pod.pinnable:
            before = self._shunned.get(work, (0, frozenset()))[1]
            self._shunned[work] = (self._clock() + _SHUN_SECONDS, before | cell.nodes.keys())

    def lapsed(self, plan: Plan) -> set[str]:
        """The work that may try everywhere again: its time is up, or nowhere else is left."""
        now = self._clock()
        nowhere = (
            {work for work, wait in plan.waits.items() if wait.reason == "NeverFits"} if self._shunned else ()
        )
        works = {work for work, (until, _) in self._shunned.items() if until <= now or work in nowhere}
        for work in works:
            del self._shunned[work]
        self._volumes = {key: known for key, known in self._volumes.items() if known[0] > now}
        return works

    def _reach_of_volume(self, key: Key) -> Terms | None:
        """None for a volume that any node can use, and for a claim that has no volume yet."""
        if key not in self._volumes:
            claim = self._client.get(VOLUME_CLAIMS, *key)
            name = claim and claim["spec"].get("volumeName")
            volume = self._client.get(VOLUMES, "", name) if name else None
            required = volume and (volume["spec"].get("nodeAffinity") or {}).get("required")
            terms = tuple(map(read_term, required["nodeSelectorTerms"])) if required else None
            self._volumes[key] = (self._clock() + _VOLUME_SECONDS, terms)
        return self._volumes[key][1]


def _narrowed(shape: Shape, terms: Terms | None) -> Shape:
    if terms is None:
        return shape
    if shape.affinity is None:
        return shape._replace(affinity=terms)
    both = (
        AffinityTerm(a.labels + b.labels, a.names + b.names) for a in shape.affinity if any(a) for b in terms
    )
    return shape._replace(affinity=tuple(both))
