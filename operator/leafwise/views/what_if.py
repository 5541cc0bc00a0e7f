"""Applies manifests to a copy of the cluster in memory, or to a bare fabric."""

from collections.abc import Collection
from http import HTTPStatus
from itertools import count
from typing import Any

from leafwise.api.base import API_VERSION, Json
from leafwise.api.fabric import FabricSpec
from leafwise.api.names import HOSTNAME_LABEL
from leafwise.cluster.client import APPLY, ApiError, Client
from leafwise.cluster.membership import membership
from leafwise.cluster.read_only import PRIORITY_CLASSES, ReadOnlyClient
from leafwise.controllers.adopted.kinds import KINDS
from leafwise.controllers.offline import Reader
from leafwise.fabric.graph import FabricError, build_graph
from leafwise.fabric.kinds import host_kinds
from leafwise.fabric.labels import node_labels
from leafwise.placement.demands import PendingReason
from leafwise.records.objects import timestamp, work_name
from leafwise.records.requirements import full_requirements, volume_claims
from leafwise.records.resources import NAMESPACES, PODS, VOLUME_CLAIMS, Resource
from leafwise.records.store import Store
from leafwise.views.errors import ViewError
from leafwise.views.foreseen import MAKE_PODS, Foreseen, asks_for_placement, foreseen_pods
from leafwise.views.manifests import SPECS, Manifest
from leafwise.workload.templates import gated_template

_SETTINGS = ("Namespace", "PriorityClass", "Fabric", "PlacementPolicy", "ResourceQuota", VOLUME_CLAIMS.kind)
_CLUSTER_SCOPED = _SETTINGS[:4]
_NEWER_THAN_ANY = 2**62
_PLENTY = 2**60
_TRAIN_JOB = "its pods come from its runtime, which `plan` does not read. Give it the JobSet instead"


class WhatIf:
    def __init__(self, client: Client | None, namespace: str, accelerators: Collection[str]) -> None:
        self._live = client is not None
        self._client = ReadOnlyClient(client)
        self._namespace = namespace
        self._serial = count(1)
        self.reader = Reader(self._client, accelerators)
        self._cache = self.reader.context.cache
        self.works: list[str] = []
        """Those that the manifests describe."""
        self.refused: dict[str, PendingReason] = {}
        self.warnings: list[str] = []
        self._templates: list[Json] = []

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

    def add_fabric(self, name: str, spec: FabricSpec, gpus: int) -> None:
        """With a Node for each host of the main kind. Only its accelerators are scarce."""
        graph, accelerators = build_graph(name, spec), self.reader.context.settings.accelerators
        shapes = [full_requirements({"metadata": {}, **each}, accelerators) for each in self._templates]
        asked = {resource for requirements in shapes for resource, _ in requirements.requests}
        offered = {resource: gpus if resource in accelerators else _PLENTY for resource in asked}
        if not asked.intersection(accelerators):
            offered[next(iter(accelerators))] = gpus
        wanted = {each.key: each.values[0] for requirements in shapes for each in requirements.selector}
        wanted = {k: v for k, v in wanted.items() if "leafwise.dev/" not in k and k != HOSTNAME_LABEL}
        if wanted:
            labels = ", ".join(f"{key}={value}" for key, value in wanted.items())
            self.warnings.append(f"every node is taken to have the labels {labels}")
        for host in host_kinds(graph.attachments.values()).regular:
            own = wanted | {HOSTNAME_LABEL: host} | node_labels(graph, host)
            node = {
                "metadata": {"name": host, "labels": own},
                "status": {"allocatable": offered | {"pods": 110}},
            }
            self._put(self._cache.nodes, node)
        self._put(self._cache.fabrics, {"metadata": {"name": name}, "spec": spec.to_json()})

    def _apply(self, manifest: Manifest) -> None:
        kind, raw = manifest.kind, manifest.raw
        if kind in SPECS and raw["apiVersion"] != API_VERSION:
            kind = f"{kind}.{raw['apiVersion']}"
        if kind not in (*_SETTINGS, *MAKE_PODS, "TrainingJob"):
            why = _TRAIN_JOB if kind == "TrainJob" else "`plan` does not know that kind"
            self.warnings.append(f"{manifest.place} is left out: {why}")
            return
        raw.pop("status", None)
        metadata = raw["metadata"]
        metadata["namespace"] = "" if kind in _CLUSTER_SCOPED else metadata.get("namespace", self._namespace)
        self._ensure_namespace(manifest)
        store = next((s for s in self._cache.stores if s.resource.kind == kind and not s.labels), None)
        if kind == "PriorityClass":
            self._client.pretend(PRIORITY_CLASSES, raw | {"value": int(raw["value"])})
        elif kind == "Namespace" and not self._cache.namespaces.get(("", metadata["name"])):
            self._client.pretend(NAMESPACES, raw)
        elif kind == VOLUME_CLAIMS.kind:
            self._ensure_claim(metadata["namespace"], metadata["name"])
        elif kind == "Fabric" and "wiring" in raw["spec"]:
            build_graph(metadata["name"], FabricSpec.model_validate(raw["spec"]))
        if store is not None and kind != "Pod":
            self._try_on_the_server(manifest, store.resource)
            raw = self._put(store, raw)
        if kind == "TrainingJob":
            self._note_template(raw["spec"]["template"], metadata["namespace"])
            self.works.append(work_name(kind, (metadata["namespace"], metadata["name"])))
        elif kind in MAKE_PODS:
            self._add_pods(manifest, raw if kind == "InferenceJob" else self._identified(raw))

    def _ensure_namespace(self, manifest: Manifest) -> None:
        name = manifest.raw["metadata"]["namespace"]
        if name and not self._cache.namespaces.get(("", name)):
            if self._live:
                raise ViewError(f"{manifest.place}: there is no namespace {name}: create it, or use -n")
            labels = {"kubernetes.io/metadata.name": name}
            self._put(self._cache.namespaces, {"metadata": {"name": name, "labels": labels}})

    def _try_on_the_server(self, manifest: Manifest, resource: Resource) -> None:
        """A dry run applies the CRD's rules. Whoever may not make one gets the models' checks alone."""
        metadata = manifest.raw["metadata"]
        if self._live and manifest.kind in SPECS:
            query = {"dryRun": "All", "fieldManager": "kubectl", "force": "true", "fieldValidation": "Strict"}
            path = resource.path(metadata["namespace"], metadata["name"])
            try:
                self._client.request("PATCH", path, manifest.raw, query=query, style=APPLY)
            except ApiError as error:
                if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                    raise ViewError(f"{manifest.file}: {' '.join(str(error).split())}") from None

    def _identified(self, raw: Json) -> Json:
        """Later objects are younger, so that the line is in the order of the files."""
        serial = next(self._serial)
        created = timestamp(self.reader.context.clock()).replace("Z", f".{min(serial, 999_999):06}Z")
        fresh = {"uid": f"planned-{serial}", "resourceVersion": _NEWER_THAN_ANY + serial}
        return raw | {"metadata": raw["metadata"] | fresh | {"creationTimestamp": created, "generation": 1}}

    def _put(self, store: Store[Any], raw: Json) -> Json:
        raw = self._identified(raw)
        metadata = raw["metadata"]
        if (old := store.get((metadata.get("namespace", ""), metadata["name"]))) and hasattr(old, "status"):
            metadata |= {"uid": old.uid, "generation": old.generation + 1}
            metadata["creationTimestamp"], raw["status"] = timestamp(old.created), old.status
        store.accept(raw)
        return raw

    def _note_template(self, template: Json, namespace: str) -> None:
        """Reading it here makes a mistake in it an error that names the manifest."""
        full_requirements({"metadata": {}, **template}, self.reader.context.settings.accelerators)
        self._templates.append(template)
        for name in () if self._live else volume_claims(template["spec"]):
            self._ensure_claim(namespace, name)

    def _ensure_claim(self, namespace: str, name: str) -> None:
        if not self._client.get(VOLUME_CLAIMS, namespace, name):
            self._client.pretend(
                VOLUME_CLAIMS, {"metadata": {"namespace": namespace, "name": name}, "spec": {}}
            )

    def _add_pods(self, manifest: Manifest, raw: Json) -> None:
        kind, metadata = manifest.kind, raw["metadata"]
        foreseen = foreseen_pods(raw)
        if kind == "InferenceJob":
            self._note_template(raw["spec"]["template"], metadata["namespace"])
            self.works.append(work_name(kind, (metadata["namespace"], metadata["name"])))
        elif not (foreseen := [each for each in foreseen if asks_for_placement(each.template)]):
            self.warnings.append(f"{manifest.place} is left out: it makes no pod labelled leafwise.dev/class")
        admitted: dict[int, Json | PendingReason] = {}
        pods = [self._pod(raw, each, number, admitted) for number, each in enumerate(foreseen)]
        records = [self._cache.pods.read(pod) for pod in pods]
        works = list(dict.fromkeys(membership(record).ref for record in records))
        self.works += (work for work in works if work not in self.works)
        if refusal := next((each for each in admitted.values() if isinstance(each, PendingReason)), None):
            self.refused |= dict.fromkeys(works, refusal)
            return
        if kind == "Pod":
            existing = [pod for record in records if (pod := self._cache.pods.get(record.key))]
        else:
            mine = {*works, work_name(kind, (metadata["namespace"], metadata["name"]))}
            existing = [pod for pod in self._cache.pods if pod.active and membership(pod).ref in mine]
        if existing and kind not in ("Deployment", "InferenceJob"):
            self.warnings.append(f"{manifest.place} has pods already, and is shown as it is")
            return
        if existing:
            self.warnings.append(f"{manifest.place} exists: its replicas are planned, but not a rollout")
        for pod in sorted(existing, key=lambda pod: (pod.gated is not None, pod.created))[len(records) :]:
            self._cache.pods.remove(pod)
        for resource in KINDS[kind].resources[:1] if kind in KINDS else ():
            self._client.pretend(resource, raw)
        for record in records[len(existing) :]:
            self._cache.pods.put(record)

    def _pod(
        self, raw: Json, foreseen: Foreseen, number: int, admitted: dict[int, Json | PendingReason]
    ) -> Json:
        """`admitted` remembers what the API server makes of each template."""
        template = gated_template(foreseen.template, foreseen.labels, {})
        name = raw["metadata"]["name"] + (
            f"-planned{number}-{foreseen.index_in_part}" if foreseen.owner else ""
        )
        metadata = template["metadata"] | {"namespace": raw["metadata"]["namespace"]}
        if (key := id(foreseen.template)) not in admitted:
            self._note_template(template, metadata["namespace"])
            body = {"apiVersion": "v1", "kind": "Pod", "spec": template["spec"]}
            try:
                body["metadata"] = metadata | {"generateName": "planned-"}
                admitted[key] = self._client.create(PODS, body, dry_run=True)["spec"]
            except ApiError as error:
                if not error.refused:
                    raise
                admitted[key] = PendingReason("PodRefused", f"The API server would refuse its pods: {error}")
        spec = known if isinstance(known := admitted[key], dict) else template["spec"]
        metadata |= {"name": name, "ownerReferences": [foreseen.owner] if foreseen.owner else []}
        return self._identified({"metadata": metadata, "spec": spec})
