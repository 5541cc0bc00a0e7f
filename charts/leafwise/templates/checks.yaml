{{- /* Renders nothing. It refuses an install that would not do what was meant. */}}
{{- if and .Values.prometheus.username (not .Values.prometheus.url) }}
{{- fail "prometheus.username needs prometheus.url" }}
{{- end }}
{{- if and .Values.webhook.certManager .Values.webhook.renewCertificate }}
{{- fail "set webhook.certManager or webhook.renewCertificate, not both" }}
{{- end }}
{{- /* Each release has a Lease of its own, so two would both decide, and give the same GPUs away twice. */}}
{{- if .Release.IsInstall }}
{{- range (lookup "apps/v1" "Deployment" "" "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- $isOperator := and (eq (get $labels "app.kubernetes.io/name") "leafwise") (eq (get $labels "app.kubernetes.io/component") "operator") }}
{{- $isThis := and (eq .metadata.namespace $.Release.Namespace) (eq .metadata.name (include "leafwise.fullname" $)) }}
{{- if and $isOperator (not $isThis) (not .metadata.deletionTimestamp) }}
{{- fail (printf "Leafwise is already installed, as the release %s in the namespace %s. A cluster can have only one: upgrade that release, or uninstall it first" (get $labels "app.kubernetes.io/instance") .metadata.namespace) }}
{{- end }}
{{- end }}
{{- end }}
