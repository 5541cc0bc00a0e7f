"""Applies manifests to a copy of the cluster in memory, or to a bare fabric."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from leafwise.api import names
from leafwise.api.base import API_VERSION, Json
from leafwise.api.fabric import FabricSpec
from leafwise.api.inference import MAX_REPLICAS
from leafwise.api.names import HOSTNAME_LABEL
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.cluster.errors import ApiError
from leafwise.cluster.server import ReadOnlyServer
from leafwise.controllers.offline import Reader
from leafwise.fabric.graph import FabricError, build_graph
from leafwise.fabric.kinds import host_kinds
from leafwise.fabric.labels import node_labels
from leafwise.fabric.racks import racks, short_racks
from leafwise.integrations.base import OwnKind
from leafwise.integrations.disaggregated_set import DISAGGREGATED_SETS, leader_worker_sets
from leafwise.integrations.named_group import RESOURCES, NamedGroup
from leafwise.integrations.owned import OwnedGang, Suspendable
from leafwise.integrations.registry import INTEGRATIONS, integration_of, leaves_gang, ref_of
from leafwise.placement.fit.gpus import counts_as
from leafwise.records.constraints import spread_keys
from leafwise.records.groups import group_of
from leafwise.records.kueue import QUEUE_LABEL
from leafwise.records.objects import Object, timestamp
from leafwise.records.requirements import full_requirements, volume_claims
from leafwise.records.resources import (
    CLAIM_TEMPLATES,
    CLAIMS,
    DEVICE_CLASSES,
    NAMESPACES,
    PRIORITY_CLASSES,
    VOLUME_CLAIMS,
    Resource,
)
from leafwise.records.store import Store
from leafwise.views.errors import ViewError
from leafwise.views.manifests import SPECS, Manifest
from leafwise.workload.default_class import with_default_class
from leafwise.workload.model import PodSet
from leafwise.workload.spelling import misspelt
from leafwise.workload.templates import asks_for_placement, marks_of
from leafwise.workload.unlabelled import unlabelled_templates

_WORKLOADS = tuple(each.kind for each in INTEGRATIONS if each.kind not in ("Gang", "PodGroup"))
_GROUPS = {(each.api_version, each.kind): each for its in RESOURCES.values() for each in its}
_CLUSTER_SCOPED = ("Namespace", "PriorityClass", "Fabric", "PlacementPolicy", DEVICE_CLASSES.kind)
_SETTINGS = (*_CLUSTER_SCOPED, "ResourceQuota", VOLUME_CLAIMS.kind, CLAIMS.kind, CLAIM_TEMPLATES.kind)
_NEWER_THAN_ANY = 2**62
_PLENTY = 2**60
_KUEUE = "Kueue is not asked: a job that names a queue is planned as if it had its quota, on any flavor."
_TRAIN_JOB = "its pods come from its runtime, which `plan` does not read. Give it the JobSet instead"


class WhatIf:
    """An in-memory copy of a cluster to which manifests are applied. The real cluster is never changed."""

    def __init__(self, server: ReadOnlyServer | None, namespace: str, accelerators: Collection[str]) -> None:
        self.is_live = server is not None
        self._server = server or ReadOnlyServer.without_cluster()
        self._namespace = namespace
        self._serial = count(1)
        self.reader = Reader(self._server, accelerators)
        self._cache = self.reader.cache
        self.workloads: list[str] = []
        """The workloads that the manifests describe."""
        self.independent: dict[str, str] = {}
        """The owner of each of those that is an independent pod."""
        self.warnings: list[str] = []
        self.remarks: list[str] = []
        """Warnings about manifests that are planned all the same."""
        self._templates: list[Json] = []
        self._topology_keys: set[str] = set()

    def apply(self, manifests: list[Manifest]) -> None:
        for manifest in sorted(manifests, key=lambda each: each.kind not in _SETTINGS):
            try:
                self._apply(manifest)
            except FabricError as error:
                raise ViewError(f"{manifest.place}: {error}") from None
            except KeyError as error:
                raise ViewError(f"{manifest.place}: the field {error} is missing") from None
            except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
                raise ViewError(f"{manifest.place} cannot be read: {error}") from None

    def add_fabric(
        self, name: str, spec: FabricSpec, gpus: int, nvlink_domain_size: int | None = None
    ) -> None:
        """Adds a Fabric, and a Node for each host of its main kind.

        Only the nodes' accelerators are scarce.
        """
        graph, accelerators = build_graph(name, spec), self._cache.settings.accelerators
        pod_requirements = [
            full_requirements({"metadata": {}, **each}, accelerators) for each in self._templates
        ]
        asked = {resource for requirements in pod_requirements for resource, _ in requirements.requests}
        shares = {resource: counts_as(resource, accelerators) for resource in asked}
        offered = {resource: gpus * (1 // share) if share else _PLENTY for resource, share in shares.items()}
        if not any(shares.values()):
            offered[next(iter(accelerators))] = gpus
        wanted = {
            each.key: each.values[0] for requirements in pod_requirements for each in requirements.selector
        }
        wanted = dict.fromkeys(sorted(self._topology_keys), "same") | wanted
        wanted = {k: v for k, v in wanted.items() if "leafwise.dev/" not in k and k != HOSTNAME_LABEL}
        hosts, domains = host_kinds(graph.attachments.values()).regular, {}
        if nvlink_domain_size:
            domains = racks(graph, hosts, nvlink_domain_size)
            wanted.pop(names.NVLINK_LABEL, None)
            self.remarks += filter(None, [short_racks(domains, nvlink_domain_size)])
        if wanted:
            labels = ", ".join(f"{key}={value}" for key, value in wanted.items())
            self.warnings.append(f"every node is taken to have the labels {labels}")
        for host in hosts:
            own = wanted | {HOSTNAME_LABEL: host} | node_labels(graph, host)
            own |= {names.NVLINK_LABEL: domains[host]} if domains else {}
            node = {
                "metadata": {"name": host, "labels": own},
                "status": {"allocatable": offered | {"pods": 110}},
            }
            self._put(self._cache.nodes, node)
        self._put(self._cache.fabrics, {"metadata": {"name": name}, "spec": spec.to_json()})

    def _apply(self, manifest: Manifest) -> None:
        if manifest.kind == "RayService":
            manifest = _as_ray_cluster(manifest)
        kind, raw = manifest.kind, manifest.raw
        if kind == DISAGGREGATED_SETS.kind:
            self._add_disaggregated_set(manifest)
            return
        if (raw["apiVersion"], kind) in _GROUPS:
            raw["metadata"].setdefault("namespace", self._namespace)
            self._server.pretend(_GROUPS[raw["apiVersion"], kind], self._identified(raw))
            return
        if kind in SPECS and raw["apiVersion"] != API_VERSION:
            kind = f"{kind}.{raw['apiVersion']}"
        if kind not in (*_SETTINGS, *_WORKLOADS):
            why = _TRAIN_JOB if kind == "TrainJob" else "`plan` does not know that kind"
            self.warnings.append(f"{manifest.place} is left out: {why}")
            return
        raw.pop("status", None)
        metadata = raw["metadata"]
        metadata["namespace"] = "" if kind in _CLUSTER_SCOPED else metadata.get("namespace", self._namespace)
        self._ensure_namespace(manifest)
        store = next((s for s in self._cache.stores if s.resource.kind == kind and not s.labels), None)
        if kind == "PriorityClass":
            self._server.pretend(PRIORITY_CLASSES, raw | {"value": int(raw["value"])})
        elif kind == "Namespace" and not self._cache.namespaces.get(("", metadata["name"])):
            self._server.pretend(NAMESPACES, raw)
        elif kind == VOLUME_CLAIMS.kind:
            self._ensure_claim(metadata["namespace"], metadata["name"])
        elif kind == "Fabric" and "wiring" in raw["spec"]:
            build_graph(metadata["name"], FabricSpec.model_validate(raw["spec"]))
        if store is not None and kind != "Pod":
            self._try_on_the_server(manifest, store.resource)
            raw = self._put(store, raw)
            self._cache.kueue.exempt.add(raw["metadata"]["uid"])
        if QUEUE_LABEL in (metadata.get("labels") or {}) and _KUEUE not in self.remarks:
            self.remarks.append(_KUEUE)
        if isinstance(integration_of(kind), OwnKind):
            self._add_own_kind(manifest, raw)
        elif kind in _WORKLOADS:
            self._add_workload(manifest, self._identified(raw))

    def _ensure_namespace(self, manifest: Manifest) -> None:
        name = manifest.raw["metadata"]["namespace"]
        if name and not self._cache.namespaces.get(("", name)):
            if self.is_live:
                raise ViewError(f"{manifest.place}: there is no namespace {name}: create it, or use -n")
            labels = {"kubernetes.io/metadata.name": name}
            self._put(self._cache.namespaces, {"metadata": {"name": name, "labels": labels}})

    def _try_on_the_server(self, manifest: Manifest, resource: Resource) -> None:
        """Checks the CRD's rules with a server-side dry run.

        A user who may not make one gets only the models' checks.
        """
        if self.is_live and manifest.kind in SPECS:
            try:
                self._server.try_apply(resource, manifest.raw)
            except ApiError as error:
                raise ViewError(f"{manifest.file}: {' '.join(str(error).split())}") from None

    def _identified(self, raw: Json) -> Json:
        """Adds server-set metadata.

        Later objects are younger, so that the queue is in the order of the files.
        """
        serial = next(self._serial)
        created = timestamp(self._cache.clock()).replace("Z", f".{min(serial, 999_999):06}Z")
        fresh = {"uid": f"planned-{serial}", "resourceVersion": _NEWER_THAN_ANY + serial}
        return raw | {"metadata": raw["metadata"] | fresh | {"creationTimestamp": created, "generation": 1}}

    def _put(self, store: Store[Any], raw: Json) -> Json:
        raw = self._identified(raw)
        metadata = raw["metadata"]
        if (old := store.get((metadata.get("namespace", ""), metadata["name"]))) and hasattr(old, "status"):
            metadata |= {"uid": old.uid, "generation": old.generation + 1}
            metadata["creationTimestamp"], raw["status"] = timestamp(old.created), old.status
        store.put(store.read(raw))
        return raw

    def _note_template(self, template: Json, namespace: str) -> None:
        """Records a pod template.

        It is parsed here, so that a mistake in it is an error naming the manifest.
        """
        asked = full_requirements({"metadata": {}, **template}, self._cache.settings.accelerators).constraints
        self._templates.append(template)
        self._topology_keys.update(spread_keys(template["spec"]))
        self._topology_keys.update(each.key for each in (asked.affinity if asked else ()))
        unknown = misspelt([marks_of(template)])
        if unknown and unknown not in self.remarks:
            self.remarks.append(unknown)
        for name in () if self.is_live else volume_claims(template["spec"]):
            self._ensure_claim(namespace, name)

    def _ensure_claim(self, namespace: str, name: str) -> None:
        if not self._server.get(VOLUME_CLAIMS, namespace, name):
            self._server.pretend(
                VOLUME_CLAIMS, {"metadata": {"namespace": namespace, "name": name}, "spec": {}}
            )

    def _add_workload(self, manifest: Manifest, raw: Json) -> None:
        """A workload of another kind is planned from its templates, as its integration reads them."""
        kind, namespace, name = manifest.kind, raw["metadata"]["namespace"], raw["metadata"]["name"]
        if _is_suspended(raw):
            self.warnings.append(f"{manifest.place} is left out: it is suspended, and so makes no pods")
            return
        labelled = [self._as_labelled(namespace, each) for each in _pod_sets(raw)]
        pod_sets = [each for each in labelled if each.template and asks_for_placement(each.template)]
        if not pod_sets:
            self.warnings.append(f"{manifest.place} is left out: it makes no pod labelled leafwise.dev/class")
            return
        left_out = unlabelled_templates(labelled, self._cache.settings.accelerators)
        self.remarks += [f"{manifest.place}: {left_out}"] if left_out else []
        templates = [each.template or {} for each in pod_sets]
        self._topology_keys.update(each.key for pods in pod_sets for each in pods.subgroups if each.key)
        for template in {id(each): each for each in templates}.values():
            self._note_template(template, namespace)
        integration, gang = integration_of(kind), marks_of(templates[0])[0].get(names.GANG_LABEL)
        group = group_of(raw) if kind == "Pod" else None
        if gang:
            refs = [workload_ref("Gang", namespace, gang)]
        elif group:
            refs = [workload_ref(NamedGroup.kind, namespace, *group.key)]
        elif isinstance(integration, OwnedGang):
            refs = integration.gangs_of(raw)
        else:
            refs = [workload_ref(kind, namespace, name)]
        pod_sets = self._add_independent(manifest, refs, pod_sets, Object.read(raw).created)
        if not pod_sets:
            return
        self.workloads += (ref for ref in refs if ref not in self.workloads)
        has_pods = (
            bool(self._cache.pods.get((namespace, name))) if kind == "Pod" else any(map(self._has_pods, refs))
        )
        if has_pods and kind != "Deployment":
            self.warnings.append(f"{manifest.place} has pods already, and is shown as it is")
            return
        if has_pods:
            self._warn_of_rollout(manifest, refs[0], pod_sets[0].count)
        for resource in integration.resources[:1]:
            self._server.pretend(resource, raw)
        for ref in refs:
            self.reader.scheduler.observer.expect(ref, pod_sets, Object.read(raw).created)

    def _add_independent(
        self, manifest: Manifest, refs: Sequence[WorkloadRef], pod_sets: list[PodSet], created: float
    ) -> list[PodSet]:
        """Plans each independent pod as a workload of its own, and returns the other pod sets."""
        rules = self._cache.rules
        alone = [
            each for each in pod_sets if refs and leaves_gang(refs[0], *marks_of(each.template or {}), rules)
        ]
        if not alone:
            return pod_sets
        existing = [pod for pod in self._cache.pods if pod.active and ref_of(pod) in refs]
        if existing and manifest.kind != "Pod":
            self.warnings.append(f"{manifest.place} has pods already, and is shown as it is")
            for pod in existing:
                self.workloads.append(self._cache.ref_of(pod))
                if self.workloads[-1] not in refs:
                    self.independent[self.workloads[-1]] = ref_of(pod)
            return []
        for owner in refs:
            templates = (each.template for each in alone for _ in range(each.count))
            for number, template in enumerate(templates):
                name = (
                    manifest.raw["metadata"]["name"]
                    if manifest.kind == "Pod"
                    else f"{owner.full_name}-{number}"
                )
                ref = workload_ref("Pod", owner.namespace, name)
                self.workloads.append(ref)
                self.independent[ref] = owner
                if not self._has_pods(ref):
                    self.reader.scheduler.observer.expect(ref, [PodSet("", 1, template)], created)
        return [each for each in pod_sets if each not in alone]

    def _as_labelled(self, namespace: str, pod_set: PodSet) -> PodSet:
        template = pod_set.template and with_default_class(self._cache.rules, namespace, pod_set.template)
        return replace(pod_set, template=template)

    def _add_disaggregated_set(self, manifest: Manifest) -> None:
        metadata = manifest.raw["metadata"]
        if self._server.get(
            DISAGGREGATED_SETS, metadata.setdefault("namespace", self._namespace), metadata["name"]
        ):
            self.warnings.append(f"{manifest.place} is left out: it exists, and a rollout is not planned")
            return
        raw = self._identified(manifest.raw)
        self._server.pretend(DISAGGREGATED_SETS, raw)
        for each in leader_worker_sets(raw):
            self._apply(manifest._replace(raw=each))

    def _add_own_kind(self, manifest: Manifest, raw: Json) -> None:
        ref = workload_ref(manifest.kind, raw["metadata"]["namespace"], raw["metadata"]["name"])
        self._note_template(raw["spec"]["template"], ref.namespace)
        self.workloads.append(ref)
        if manifest.kind == "InferenceJob":
            replicas = PodSet("", raw["spec"].get("replicas", 1), raw["spec"]["template"])
            if self._has_pods(ref):
                self._warn_of_rollout(manifest, ref, replicas.count)
            self.reader.scheduler.observer.expect(ref, [replicas], Object.read(raw).created)

    def _has_pods(self, ref: WorkloadRef) -> bool:
        return any(pod.active for pod in self.reader.scheduler.observer.changes.pods_of(ref))

    def _warn_of_rollout(self, manifest: Manifest, ref: WorkloadRef, replicas: int) -> None:
        """Warns that a rollout is not planned, and drops from the copy the pods that a scale-down would
        remove.
        """
        self.warnings.append(f"{manifest.place} exists: its replicas are planned, but not a rollout")
        pods = [pod for pod in self.reader.scheduler.observer.changes.pods_of(ref) if pod.active]
        for pod in sorted(pods, key=lambda pod: (pod.gated is not None, pod.created))[replicas:]:
            self._cache.pods.remove(pod)


def _as_ray_cluster(service: Manifest) -> Manifest:
    """The cluster that a RayService would make, without the random end of its name."""
    return service._replace(
        raw=service.raw | {"kind": "RayCluster", "spec": service.raw["spec"]["rayClusterConfig"]}
    )


def _is_suspended(raw: Json) -> bool:
    kind = integration_of(raw["kind"])
    if not isinstance(kind, OwnedGang):
        return False
    return Suspendable(kind.resources[0], Object.read(raw), kind.suspend_path).is_suspended


def _pod_sets(raw: Json) -> Sequence[PodSet]:
    """The pods that a manifest would make."""
    integration, spec = integration_of(raw["kind"]), raw["spec"]
    if raw["kind"] == "Pod":
        return [PodSet("", 1, raw)]
    if isinstance(integration, OwnedGang):
        pod_sets = integration.roster(raw, []).pod_sets
    else:
        pod_sets = [PodSet("", spec.get("replicas", 1), spec["template"])]
    if sum(each.count for each in pod_sets) > MAX_REPLICAS:
        raise ValueError(f"it has more than {MAX_REPLICAS} pods")
    return [each for each in pod_sets if each.count > 0 and each.expected != 0]
