"""Keeps the cache's nodes and pods true to the DRA objects that they depend on."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from leafwise.api.base import Json
from leafwise.api.ref import workload_ref
from leafwise.placement.fit.devices import Chooser, Held
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.snapshot.allocations import NON_PREEMPTIBLE, SERVICE, TERMINATING, Allocation
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.records.devices.aligning import choose_devices, claim_body
from leafwise.records.devices.claims import Claim, ClaimTemplate, read_claim_spec
from leafwise.records.devices.inventory import Inventory
from leafwise.records.devices.node_devices import Ports, in_all
from leafwise.records.devices.resolver import ClaimResolver
from leafwise.records.devices.wants import Specs
from leafwise.records.nodes import NodeRecord
from leafwise.records.objects import Key, Object
from leafwise.records.pods import Pod
from leafwise.records.stores import Stores


class DeviceCache:
    def __init__(
        self,
        stores: Stores,
        state: ClusterState,
        clock: Callable[[], float],
    ) -> None:
        self.inventory = Inventory(stores)
        self.resolver = ClaimResolver(stores, self.inventory, lambda *key: len(self._naming.get(key, ())) > 1)
        self.on_outdated: Callable[[str], object] = lambda namespace: None
        """Called when the claims in a namespace, or with "" in all, may come to something else."""
        self._stores = stores
        self._state = state
        self._clock = clock
        self._wiring = state.wiring
        self._was_readable = False
        self._pods: dict[str, Key] = {}
        """By uid, all pods."""
        self._naming: dict[Key, set[str]] = defaultdict(set)
        """By claim, the uids of the pods that name it."""
        self._ahead_of_claims: dict[str, str] = {}
        """The node of each aligned pod that has been ungated, and whose claims no watch has shown yet."""
        self._stale_pods: set[str] = set()
        self._stale_claims: set[Key] = set()
        self._stale_namespaces: set[str] = set()
        stores.pods.prepare = self.resolver.prepared
        stores.pods.listen(self._pod_changed)
        stores.claims.listen(self._claim_changed)
        stores.claim_templates.on_change(self._template_changed)
        stores.nodes.listen(self._node_changed)
        stores.fabrics.listen(self._fabric_changed)

    def catch_up(self, enter_node: Callable[[NodeRecord], object]) -> None:
        """Nodes come first, then the pods, and then the claims that no pod accounts for."""
        stores = self._stores
        if self._wiring is not self._state.wiring and self.inventory.nodes:
            self.inventory.outdate_all()
        self._wiring = self._state.wiring
        changed, is_different = self.inventory.refresh(self._ports)
        for record in filter(None, (stores.nodes.get(("", name)) for name in changed)):
            enter_node(record)
        if changed:
            self._stale_claims.update(each.key for each in stores.claims if self._is_on(each, changed))
        if is_different or self._was_readable != self.inventory.is_readable:
            self._stale_namespaces.add("")
        self._was_readable = self.inventory.is_readable
        namespaces, self._stale_namespaces = self._stale_namespaces, set()
        if namespaces:
            claiming = (pod for pod in stores.pods if pod.claims.refs)
            self._stale_pods.update(pod.uid for pod in claiming if {"", pod.namespace} & namespaces)
        for claim in filter(None, map(stores.claims.get, self._stale_claims) if changed else ()):
            self._stale_pods.update((claim.pod, *claim.users))
        while self._stale_pods:
            key = self._pods.get(self._stale_pods.pop())
            if key:
                stores.pods.revise(key)
        while self._stale_claims:
            self._enter_claim(self._stale_claims.pop())
        for namespace in {""} & namespaces or namespaces:
            self.on_outdated(namespace)

    def aligned(
        self, pod: Pod, allocation: Allocation, *, is_replica: bool
    ) -> tuple[Allocation, list[Json]] | None:
        """The claims to make before the pod is ungated, and its allocation once it has them.

        None if its devices cannot be chosen now. A replica's footprint shrinks to the rails that it gets.
        """
        templates: dict[str, Json] = {}
        for ref in pod.claims.deferred:
            template = self._stores.claim_templates.get((pod.namespace, ref.template))
            if template is None:
                return None
            templates[ref.name] = template.whole
        claims, state = allocation.requirements.claims, self._state.snapshot().state(allocation.node)
        is_aligned = bool(templates and claims and claims.nics)
        is_known = allocation.node not in self._ahead_of_claims.values()
        choice = choose_devices(state, allocation) if is_aligned and state and is_known else None
        if is_aligned and choice is None:
            return None
        selectors = choice.selectors if choice else {}
        bodies = {
            ref.name: claim_body(
                pod,
                ref.claim,
                templates[ref.name],
                {request: text for (claim, request), text in selectors.items() if claim == ref.name},
            )
            for ref in pod.claims.deferred
        }
        if choice and claims and isinstance(claims.specs, Specs):
            wanted = (
                each._replace(
                    spec=self.resolver.with_classes(read_claim_spec(bodies[each.name]["spec"])),
                    chooser=Chooser.NOBODY,
                )
                if each.name in bodies
                else each
                for each in claims.specs.claims
            )
            chosen = replace(claims, specs=Specs(tuple(wanted)), nics=0, rails=())
            allocation = allocation._replace(requirements=allocation.requirements._replace(claims=chosen))
            if is_replica and claims.confines and allocation.use.narrowed:
                allocation = allocation._replace(use=allocation.use.narrowed_to(choice.rails))
        return allocation, list(bodies.values())

    def _ports(self, node: str) -> Ports:
        graph = self._state.wiring.compute_graph(node)
        attachment = graph.find(node) if graph else None
        if graph is None or attachment is None:
            return Ports()
        fabric = self._stores.fabrics.get(("", graph.name))
        cabled = (leaf and name for name, leaf in zip(attachment.devices, attachment.leaves, strict=True))
        return Ports(tuple(cabled), tuple(fabric.spec.get("railGpus", ())) if fabric else ())

    def _is_on(self, claim: Claim, nodes: frozenset[str]) -> bool:
        return bool(claim.devices) and self.resolver.node_of(claim) in nodes

    def _enter_claim(self, key: Key) -> None:
        """An allocated claim holds its devices by itself until a pod that is counted does. That is so just
        before a pod is bound, and from its end until the claim is deallocated."""
        claim, holder = self._stores.claims.get(key), (Claim, key)
        node = self.resolver.node_of(claim) if claim else ""
        if claim is None or not node:
            self._state.set_allocations(holder, ())
            return
        uids = (claim.pod, *claim.users, *self._naming.get(key, ()))
        pods = [self._stores.pods.get(self._pods[uid]) for uid in uids if uid in self._pods]
        if any(each.held for pod in pods if pod for each in self._state.allocations(pod.uid)):
            self._state.set_allocations(holder, ())
            return
        user = next((pod for pod in pods if pod and pod.active), None)
        kind = NON_PREEMPTIBLE if user else TERMINATING if claim.pod or claim.is_for_pods else SERVICE
        was = next(iter(self._state.allocations(holder)), None)
        ends_at = math.inf if kind != TERMINATING else min(was.ends_at if was else math.inf, self._clock())
        gpus = tuple(sorted(self.resolver.accelerators_of(claim).items()))
        requirements = PodRequirements((), in_all(gpus), claimed=gpus)
        ref, held = workload_ref("ResourceClaim", *key), Held(claim.devices or ())
        self._state.set_allocations(
            holder, [Allocation(node, requirements, ref, kind, ends_at=ends_at, held=held)]
        )

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            del self._pods[old.uid]
            self._ahead_of_claims.pop(old.uid, None)
        if new:
            self._pods[new.uid] = new.key
            claims = new.requirements.claims
            if claims and claims.nics and new.active and not (new.gated or new.held):
                self._ahead_of_claims[new.uid] = new.destination
        for pod in filter(None, (old, new)):
            if pod.claims.refs or pod.held:
                self._stale_claims.update(each.key for each in self.resolver.claims_of(pod))
        if not (old and new and old.uid == new.uid):
            self._note_names(old, new)

    def _note_names(self, old: Pod | None, new: Pod | None) -> None:
        for pod in filter(None, (old, new)):
            for key in {(pod.namespace, ref.claim) for ref in pod.claims.refs if ref.claim}:
                naming = self._naming[key]
                (naming.add if pod is new else naming.discard)(pod.uid)
                self._stale_pods.update(naming if len(naming) <= 2 else ())
                if not naming:
                    del self._naming[key]

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        for claim in filter(None, (old, new)):
            self._stale_claims.add(claim.key)
            self._stale_pods.update((claim.pod, *self._naming.get(claim.key, ())))
            if not claim.pod:
                self._stale_namespaces.add(claim.namespace)

    def _template_changed(self, template: ClaimTemplate) -> None:
        self._stale_namespaces.add(template.namespace)

    def _node_changed(self, old: NodeRecord | None, new: NodeRecord | None) -> None:
        node = new or old
        if node and not (old and new and old.node.allocatable.keys() == new.node.allocatable.keys()):
            self.inventory.outdate(node.name)

    def _fabric_changed(self, old: Object | None, new: Object | None) -> None:
        if (old and old.spec.get("railGpus")) != (new and new.spec.get("railGpus")):
            self.inventory.outdate_all()
