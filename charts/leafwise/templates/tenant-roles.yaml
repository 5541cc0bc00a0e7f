{{- if .Values.rbac.aggregate }}
# Kubernetes folds view into edit and edit into admin, so each rule is given once.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "leafwise.fullname" . }}-view
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [leafwise.dev]
    resources:
      - fabrics
      - linkreports
      - placementpolicies
      - trainingjobs
      - trainingjobs/status
      - inferencejobs
      - inferencejobs/status
      - inferencejobs/scale
      - placements
    verbs: [get, list, watch]
---
# No Placements here: whoever can write one can claim nodes and leaves.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "leafwise.fullname" . }}-edit
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [leafwise.dev]
    resources: [trainingjobs, inferencejobs]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [leafwise.dev]
    resources: [inferencejobs/scale]
    verbs: [update, patch]
{{- end }}
