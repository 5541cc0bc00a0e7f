"""The kinds that Leafwise reads or writes, and their addresses."""

from typing import NamedTuple

from leafwise.api.base import API_VERSION


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        root = f"apis/{self.api_version}" if "/" in self.api_version else f"api/{self.api_version}"
        scope = f"namespaces/{namespace}" if namespace else ""
        return "/" + "/".join(filter(None, (root, scope, self.plural, name, subresource)))


NODES = Resource("v1", "Node", "nodes")
PODS = Resource("v1", "Pod", "pods")
NAMESPACES = Resource("v1", "Namespace", "namespaces")
SERVICES = Resource("v1", "Service", "services")
EVENTS = Resource("v1", "Event", "events")
QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
VOLUME_CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes")
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
JOBS = Resource("batch/v1", "Job", "jobs")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
SECRETS = Resource("v1", "Secret", "secrets")
WEBHOOK_CONFIGURATIONS = Resource(
    "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"
)
BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")

_DRA = "resource.k8s.io"
SLICES = Resource(f"{_DRA}/v1", "ResourceSlice", "resourceslices")
DEVICE_CLASSES = Resource(f"{_DRA}/v1", "DeviceClass", "deviceclasses")
CLAIMS = Resource(f"{_DRA}/v1", "ResourceClaim", "resourceclaims")
CLAIM_TEMPLATES = Resource(f"{_DRA}/v1", "ResourceClaimTemplate", "resourceclaimtemplates")
# It is alpha in Kubernetes 1.34, beta in 1.36 and stable in 1.37.
TAINT_RULES = tuple(
    Resource(f"{_DRA}/{version}", "DeviceTaintRule", "devicetaintrules")
    for version in ("v1", "v1beta2", "v1alpha3")
)

FABRICS = Resource(API_VERSION, "Fabric", "fabrics")
LINK_REPORTS = Resource(API_VERSION, "LinkReport", "linkreports")
POLICIES = Resource(API_VERSION, "PlacementPolicy", "placementpolicies")
TRAINING_JOBS = Resource(API_VERSION, "TrainingJob", "trainingjobs")
INFERENCE_JOBS = Resource(API_VERSION, "InferenceJob", "inferencejobs")
PLACEMENTS = Resource(API_VERSION, "Placement", "placements")
