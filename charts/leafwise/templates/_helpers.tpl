{{- define "leafwise.fullname" -}}
{{- if contains "leafwise" .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ .Release.Name }}-leafwise
{{- end -}}
{{- end -}}

{{/* A Deployment's selector cannot change, so nothing here may depend on a version. */}}
{{- define "leafwise.selectorLabels" -}}
app.kubernetes.io/name: leafwise
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: operator
{{- end -}}

{{- define "leafwise.labels" -}}
{{ include "leafwise.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "leafwise.serviceAccountName" -}}
{{- if .Values.serviceAccount.create -}}
{{ .Values.serviceAccount.name | default (include "leafwise.fullname" .) }}
{{- else -}}
{{/* Falling back to `default` would hand the operator's rights to every pod of the namespace. */ -}}
{{ required "serviceAccount.name is required when serviceAccount.create is false" .Values.serviceAccount.name }}
{{- end -}}
{{- end -}}

{{- define "leafwise.image" -}}
{{- if regexMatch "[:@][^/]*$" .Values.image.repository -}}
{{- fail "image.repository must not end in a tag or a digest: set image.tag or image.digest" -}}
{{- end -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{- if .Values.image.digest -}}
{{ .Values.image.repository }}@{{ .Values.image.digest }}
{{- else -}}
{{ .Values.image.repository }}:{{ kindIs "string" $tag | ternary $tag (int64 $tag) }}
{{- end -}}
{{- end -}}

{{- define "leafwise.hasWebhook" -}}
{{- if and .Values.webhook.enabled (not .Values.observeOnly) }}true{{ end -}}
{{- end -}}

{{/* CEL: whether the webhook has pinned the pod that is being created. */}}
{{- define "leafwise.pinnedAtCreation" -}}
has(object.metadata.annotations) && 'placed.leafwise.dev/node' in object.metadata.annotations && has(object.metadata.managedFields) && object.metadata.managedFields.exists(entry, has(entry.manager) && entry.manager == 'leafwise-webhook')
{{- end }}

{{/* CEL: whether the pod's creator may create pods in every namespace, and so could act as Leafwise anyway. */}}
{{- define "leafwise.fromAController" -}}
authorizer.group('').resource('pods').check('create').allowed()
{{- end }}
