{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "leafwise.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "leafwise.selectorLabels" . | nindent 6 }}
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "leafwise.fullname" . }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "leafwise.fullname" . }}]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "leafwise.fullname" . }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "leafwise.fullname" . }}-lease
subjects:
  - kind: ServiceAccount
    name: {{ include "leafwise.serviceAccountName" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
