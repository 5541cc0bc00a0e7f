"""The custom resource definitions, built from the models."""

from dataclasses import dataclass, field

from leafwise.api import inference, policy, training
from leafwise.api.base import GROUP, VERSION, Json, Model, rules
from leafwise.api.fabric import FabricSpec, FabricStatus
from leafwise.api.link_report import LinkReportSpec
from leafwise.api.placement import PlacementSpec
from leafwise.api.schema import structural_schema

# Deleting a CRD deletes every object of its kind, and with a job go its pods.
_NEVER_PRUNED = {
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path, **({"priority": 1} if wide else {})}


def _condition(name: str, condition: str, part: str = "status", *, wide: bool = False) -> Json:
    return _column(name, f'.status.conditions[?(@.type=="{condition}")].{part}', wide=wide)


@dataclass(frozen=True, kw_only=True)
class Kind:
    name: str
    plural: str
    summary: str
    spec: type[Model]
    status: type[Model] | None = None
    namespaced: bool = True
    short_names: tuple[str, ...] = ()
    columns: tuple[Json, ...] = ()
    rules: tuple[tuple[str, str], ...] = ()
    subresources: Json = field(default_factory=dict)

    def schema(self) -> Json:
        properties = {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": structural_schema(self.spec),
        }
        if self.status:
            properties["status"] = structural_schema(self.status)
        return {
            "description": self.summary,
            "type": "object",
            "required": ["spec"],
            "properties": properties,
            **(rules(*self.rules) if self.rules else {}),
        }

    def crd(self) -> Json:
        names: Json = {"kind": self.name, "plural": self.plural, "singular": self.name.lower()}
        names["categories"] = ["leafwise"]
        if self.short_names:
            names["shortNames"] = list(self.short_names)
        version = {
            "name": VERSION,
            "served": True,
            "storage": True,
            "additionalPrinterColumns": [
                *self.columns,
                _column("Age", ".metadata.creationTimestamp", "date"),
            ],
            "subresources": {**({"status": {}} if self.status else {}), **self.subresources},
            "schema": {"openAPIV3Schema": self.schema()},
        }
        return {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{self.plural}.{GROUP}", "annotations": dict(_NEVER_PRUNED)},
            "spec": {
                "group": GROUP,
                "scope": "Namespaced" if self.namespaced else "Cluster",
                "names": names,
                "versions": [version],
            },
        }


KINDS = (
    Kind(
        name="Fabric",
        plural="fabrics",
        summary="How one network is cabled.",
        spec=FabricSpec,
        status=FabricStatus,
        namespaced=False,
        rules=(
            ("size(self.metadata.name) <= 63", "the name is also a node label: use at most 63 characters"),
        ),
        columns=(
            _column("Role", ".spec.role"),
            _column("Transport", ".spec.transport"),
            _column("Nodes", ".status.nodes", "integer"),
            _column("Rails", ".status.rails", "integer"),
            _column("Groups", ".status.leafGroups", "integer"),
            _column("Leaves", ".status.leaves", "integer"),
            _column("Findings", ".status.findingCount", "integer"),
            _condition("Ready", "Ready"),
            _condition("Message", "Ready", "message", wide=True),
        ),
    ),
    Kind(
        name="LinkReport",
        plural="linkreports",
        summary="What one node's agent sees. It is named after the Node, and only the agent writes it.",
        spec=LinkReportSpec,
        namespaced=False,
        columns=(_column("Stale-at", ".spec.staleAt"), _column("Problem", ".spec.problem")),
    ),
    Kind(
        name="PlacementPolicy",
        plural="placementpolicies",
        summary="The cluster's placement settings. It is optional, and must be named `default`.",
        spec=policy.PlacementPolicySpec,
        status=policy.PlacementPolicyStatus,
        namespaced=False,
        rules=policy.OBJECT_RULES,
        columns=(
            _column("Isolation", ".spec.isolation"),
            _column("Preemption", ".spec.preemption"),
            _condition("Ready", "Ready"),
            _column("Shared-leaves", ".status.sharedLeaves", "integer"),
            _condition("Drained", "Drained"),
        ),
    ),
    Kind(
        name="TrainingJob",
        plural="trainingjobs",
        summary="A gang of workers, placed whole, compact and in rank order.",
        spec=training.TrainingJobSpec,
        status=training.TrainingJobStatus,
        short_names=("tj",),
        rules=training.OBJECT_RULES,
        columns=(
            _column("Phase", ".status.phase"),
            _column("Workers", ".spec.workers", "integer"),
            _column("Class", ".status.class"),
            _column("Groups", ".status.leafGroups", "integer"),
            _condition("Isolated", "Isolated"),
            _column("Restarts", ".status.restarts", "integer"),
            _column("In-line", ".status.queuePosition", "integer"),
            _condition("Reason", "Admitted", "reason"),
            _column("Estimated-start", ".status.estimatedStartTime", wide=True),
            _condition("Message", "Admitted", "message", wide=True),
        ),
    ),
    Kind(
        name="InferenceJob",
        plural="inferencejobs",
        summary="Replicas that serve, packed onto few leaves and away from bulk traffic.",
        spec=inference.InferenceJobSpec,
        status=inference.InferenceJobStatus,
        short_names=("ij",),
        rules=inference.OBJECT_RULES,
        subresources={
            "scale": {
                "specReplicasPath": ".spec.replicas",
                "statusReplicasPath": ".status.replicas",
                "labelSelectorPath": ".status.selector",
            }
        },
        columns=(
            _column("Replicas", ".spec.replicas", "integer"),
            _column("Ready", ".status.readyReplicas", "integer"),
            _column("Waiting", ".status.waitingReplicas", "integer"),
            _column("Class", ".status.class"),
            _column("Groups", ".status.leafGroups", "integer"),
            _condition("Isolated", "Isolated"),
            _condition("Reason", "Admitted", "reason"),
            _condition("Message", "Admitted", "message", wide=True),
        ),
    ),
    Kind(
        name="Placement",
        plural="placements",
        summary="The record of one gang's decision. Only the operator writes it.",
        spec=PlacementSpec,
        columns=(
            _column("State", ".spec.state"),
            _column("Class", ".spec.class"),
            _column("Size", ".spec.size", "integer"),
            _column("Attempt", ".spec.attempt", "integer"),
            _column("Reason", ".spec.reason"),
        ),
    ),
)


def all_crds() -> list[Json]:
    return [kind.crd() for kind in KINDS]
