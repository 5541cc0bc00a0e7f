{{/* Who makes the webhook's certificate: cert-manager, operator or helm. Empty with no webhook.
A role of the user's own may lack the rights that the operator needs for it, so there it must be asked for. */}}
{{- define "leafwise.issuer" -}}
{{- if include "leafwise.hasWebhook" . -}}
{{- $asked := .Values.webhook.renewCertificate -}}
{{- if .Values.webhook.certManager -}}
cert-manager
{{- else if kindIs "bool" $asked | ternary $asked .Values.rbac.create -}}
operator
{{- else -}}
helm
{{- end -}}
{{- end -}}
{{- end -}}

{{/* The Secret with the certificate.

A release whose certificate Helm once made keeps that Secret, and its content stays in the manifest: an upgrade removes
what the manifest no longer has, from under the pods that still serve it. Any other release gets an empty Secret for the
operator to fill. That has another name, since a Secret's type cannot change. */}}
{{- define "leafwise.certificateSecret" -}}
{{- $name := printf "%s-webhook" (include "leafwise.fullname" .) -}}
{{- $found := lookup "v1" "Secret" .Release.Namespace $name -}}
{{- $isOurs := eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) .Release.Name -}}
{{- if or $isOurs (ne (include "leafwise.issuer" .) "operator") -}}
{{ $name }}
{{- else -}}
{{ $name }}-tls
{{- end -}}
{{- end -}}
