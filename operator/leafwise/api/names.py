"""The labels, annotations and gate that Leafwise puts on pods and reads back."""

GATE = "leafwise.dev/placement"

# Written on a pod template, by users or by the templates that Leafwise generates.
CLASS_LABEL = "leafwise.dev/class"
CLASSES = ("latency", "bulk", "auto")
ROLES_ANNOTATION = "leafwise.dev/network-roles"
RAILS_ANNOTATION = "leafwise.dev/rails"
GANG_LABEL = "leafwise.dev/gang"
GANG_SIZE_ANNOTATION = "leafwise.dev/gang-size"
REQUIRED_ANNOTATION = "leafwise.dev/required-topology"
SEGMENT_ANNOTATION = "leafwise.dev/segment-size"
PREEMPTIBLE_ANNOTATION = "leafwise.dev/preemptible"
SEGMENT_LEVEL_ANNOTATION = "leafwise.dev/segment-level"
MAX_RUNTIME_ANNOTATION = "leafwise.dev/max-runtime-seconds"
BYTES_ANNOTATION = "leafwise.dev/bytes-per-step"
COLLECTIVE_ANNOTATION = "leafwise.dev/collective"
COMPUTE_ANNOTATION = "leafwise.dev/compute-per-step"
SLO_LATENCY_ANNOTATION = "leafwise.dev/slo-latency"
COMMUNICATORS_ANNOTATION = "leafwise.dev/communicators"
SEPARATION_ANNOTATION = "leafwise.dev/separation"
RESERVED_ANNOTATION = "leafwise.dev/reserved-replicas"
AHEAD_ANNOTATION = "leafwise.dev/reserve-ahead"
MIN_GROUPS_ANNOTATION = "leafwise.dev/min-leaf-groups"
OVERRIDE_ANNOTATION = "leafwise.dev/override-env-from"
INDEPENDENT_ANNOTATION = "leafwise.dev/independent"
ALIGN_ANNOTATION = "leafwise.dev/align-devices"
COLOCATE_ANNOTATION = "leafwise.dev/colocate"
TRAINING_JOB_LABEL = "leafwise.dev/training-job"
INFERENCE_JOB_LABEL = "leafwise.dev/inference-job"
DIGEST_ANNOTATION = "leafwise.dev/digest"
ATTEMPT_ANNOTATION = "leafwise.dev/attempt"

# Written on a namespace, by an administrator.
DEFAULT_CLASS_LABEL = "leafwise.dev/default-class"

# Stamped on a pod as it is ungated, because a pod can outlive its Placement.
STAMP_PREFIX = "placed.leafwise.dev/"
CLASS_STAMP = STAMP_PREFIX + "class"
NETWORK_STAMP = STAMP_PREFIX + "network"
NARROWED_STAMP = STAMP_PREFIX + "narrowed"
LANE_STAMP = STAMP_PREFIX + "lane"
NODE_STAMP = STAMP_PREFIX + "node"
WORK_STAMP = STAMP_PREFIX + "work"
GANG_STAMP = STAMP_PREFIX + "in-gang"
PREEMPTIBLE_STAMP = STAMP_PREFIX + "preemptible"
TERM_STAMP = STAMP_PREFIX + "term"
ENDS_STAMP = STAMP_PREFIX + "ends"
# The field manager of the stamps of a pod that was pinned as it was created.
PIN_MANAGER = "leafwise-webhook"
# On a workload that Leafwise has suspended for a moment, to take its pods back.
SUSPENDED_STAMP = STAMP_PREFIX + "suspended"
# On a Kueue Workload that Leafwise has deactivated: why, and if that is to give its quota back, the record.
INACTIVE_STAMP = STAMP_PREFIX + "inactive-because"
GAVE_BACK_STAMP = STAMP_PREFIX + "gave-back"
# On a TrainingJob's Job that was made ahead of its attempt, for Kueue to queue.
QUEUED_STAMP = STAMP_PREFIX + "queued"
# On a TrainingJob's Job whose sidecars are stopped when its workers succeed.
# On one that an earlier release made, every container of the template is waited for.
SIDECARS_STAMP = STAMP_PREFIX + "stops-sidecars"
LEAF_GROUP_LABEL = STAMP_PREFIX + "leaf-group"
"""On a latency pod, for a router to prefer a near partner."""
# On a Deployment that reserves ahead, which has no status of ours to hold its past demand.
HISTORY_STAMP = STAMP_PREFIX + "demand-history"

# The record of a replica's move. All but the last are on its replacement.
STAND_IN_ANNOTATION = "move.leafwise.dev/stands-in-for"
REPLACES_ANNOTATION = "move.leafwise.dev/replaces"
PURPOSE_ANNOTATION = "move.leafwise.dev/purpose"
MOVED_AT_ANNOTATION = "move.leafwise.dev/at"

# The values of a pod's network variables, which its containers read through the downward API.
VARIABLE_PREFIX = "network.leafwise.dev/"

# A workload of another kind has its conditions on its pods, each under this prefix.
CONDITION_PREFIX = "leafwise.dev/"

RANK_LABEL = "batch.kubernetes.io/job-completion-index"
REVISION_LABEL = "pod-template-hash"
HOSTNAME_LABEL = "kubernetes.io/hostname"
NVLINK_LABEL = "nvidia.com/gpu.clique"
# The first that a node has names its GPU type: NVIDIA's and AMD's labellers, then GKE, EKS and Karpenter.
GPU_TYPE_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.k8s.aws/instance-gpu-name",
)
GKE_SHARING_LABEL = "cloud.google.com/gke-gpu-sharing-strategy"
GKE_CLIENTS_LABEL = "cloud.google.com/gke-max-shared-clients-per-gpu"
GKE_PARTITION_LABEL = "cloud.google.com/gke-gpu-partition-size"
DELETION_COST_ANNOTATION = "controller.kubernetes.io/pod-deletion-cost"

DEFAULT_ACCELERATORS = (
    "nvidia.com/gpu",
    "amd.com/gpu",
    "habana.ai/gaudi",
    "google.com/tpu",
    "aws.amazon.com/neuron",
)
