{{- if and .Values.rbac.create (eq (include "leafwise.issuer" .) "operator") }}
{{- $name := printf "%s-certificate" (include "leafwise.fullname" .) }}
{{- $secret := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list (include "leafwise.certificateSecret" .)) }}
{{- $webhooks := dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "mutatingwebhookconfigurations") "resourceNames" (list (include "leafwise.fullname" .)) }}
{{- /* `create` cannot be limited to a name, so the chart makes both objects and the operator only fills them in. */}}
{{- range $kind, $rule := dict "Role" $secret "ClusterRole" $webhooks }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "leafwise.labels" $ | nindent 4 }}
rules:
  {{- set $rule "verbs" (list "get" "patch") | list | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "leafwise.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "leafwise.serviceAccountName" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
