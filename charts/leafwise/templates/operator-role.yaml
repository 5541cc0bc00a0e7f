{{- if .Values.rbac.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "leafwise.fullname" . }}
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
rules:
  # patch: the fabric labels.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  # patch: pin and ungate. create: a dry run, to see what admission adds to a template, and under consolidation
  # the replacement of a replica.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch, delete, create]
  # Only for jobs that are preemptible, or when the PlacementPolicy allows preemption, which can take pods
  # that Leafwise did not place. A move of a replica is checked by a dry run.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces, resourcequotas]
    verbs: [list, watch]
  # A changed LimitRange outdates a dry run, and a PriorityClass stands in for one that has no answer yet.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  # DRA devices and what claims them.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  # Only for a gated pod with align-devices, whose claim is made once its devices are chosen.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, create, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # The condition that says why a labelled pod waits.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Which nodes can reach a pod's volumes.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  # get: the size of a labelled gang. patch: suspending it for a moment takes its pods back at no cost in retries.
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get, patch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, mpijobs, tfjobs, jaxjobs]
    verbs: [get, patch]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs, rayservices]
    verbs: [get, patch]
  # The size of the group that a pod names.
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io]
    resources: [workloads]
    verbs: [get]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [get, patch]
  # One that reserves ahead keeps its demand history in an annotation.
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get, patch]
  # patch: a job that Kueue manages is evicted by deactivating its Workload. The statuses are for the AdmissionCheck.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch, patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, resourceflavors]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status, admissionchecks/status]
    verbs: [patch]
  # The size of a slice, whose first group chooses a domain for all.
  - apiGroups: [disaggregatedset.x-k8s.io]
    resources: [disaggregatedsets]
    verbs: [get]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get]
  # Under consolidation, the template of a replica's replacement.
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  # delete, here and for Deployments: what an earlier job of the same name has left behind.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [leafwise.dev]
    resources: [fabrics, linkreports, placementpolicies, trainingjobs, inferencejobs]
    verbs: [list, watch]
  # Only for a job that has ttlSecondsAfterFinished.
  - apiGroups: [leafwise.dev]
    resources: [trainingjobs]
    verbs: [delete]
  - apiGroups: [leafwise.dev]
    resources: [fabrics/status, placementpolicies/status, trainingjobs/status, inferencejobs/status]
    verbs: [patch]
  # Some clusters ask for this before they accept an owner reference with blockOwnerDeletion.
  - apiGroups: [leafwise.dev]
    resources: [trainingjobs/finalizers, inferencejobs/finalizers]
    verbs: [update]
  - apiGroups: [leafwise.dev]
    resources: [placements]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "leafwise.fullname" . }}
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "leafwise.fullname" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "leafwise.serviceAccountName" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
