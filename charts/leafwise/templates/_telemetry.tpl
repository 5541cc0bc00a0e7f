{{- define "leafwise.servesMetrics" -}}
{{- with .Values.metrics }}{{ if or .enabled .serviceMonitor.enabled }}true{{ end }}{{ end -}}
{{- end -}}

{{/* A JSON list, so that no value can break out of its argument. */}}
{{- define "leafwise.telemetryArgs" -}}
{{- $args := list -}}
{{- if include "leafwise.servesMetrics" . -}}
{{- $args = append $args (printf "--metrics-port=%d" (int .Values.metrics.port)) -}}
{{- end -}}
{{- with .Values.prometheus }}{{ if .url -}}
{{- $args = append $args (print "--prometheus-url=" .url) -}}
{{- $args = append $args (printf "--prometheus-window=%d" (int .windowSeconds)) -}}
{{- if .username }}{{ $args = append $args (print "--prometheus-username=" .username) }}{{ end -}}
{{- range $file := list "token" "password" "ca" -}}
{{- if index $.Values.prometheus (print $file "Secret") -}}
{{- $args = append $args (printf "--prometheus-%s-file=/etc/leafwise/prometheus/%s" $file $file) -}}
{{- end -}}
{{- end -}}
{{- range $name, $value := .headers }}{{ $args = append $args (printf "--prometheus-header=%s=%s" $name $value) }}{{ end -}}
{{- range $name, $value := .labels }}{{ $args = append $args (printf "--prometheus-label=%s=%s" $name $value) }}{{ end -}}
{{- if .queries }}{{ $args = append $args "--prometheus-queries=/etc/leafwise/prometheus/queries.yaml" }}{{ end -}}
{{- if .allowSloQueries }}{{ $args = append $args "--allow-slo-queries" }}{{ end -}}
{{- end }}{{ end -}}
{{- toJson $args -}}
{{- end -}}

{{/* The sources of one projected volume; empty when there is nothing to mount. */}}
{{- define "leafwise.prometheusFiles" -}}
{{- if .Values.prometheus.url -}}
{{- range $file := list "token" "password" "ca" -}}
{{- with index $.Values.prometheus (print $file "Secret") }}
- secret: {name: {{ .name | quote }}, items: [{key: {{ .key | quote }}, path: {{ $file }}}]}
{{- end -}}
{{- end -}}
{{- if .Values.prometheus.queries }}
- configMap: {name: {{ include "leafwise.fullname" . }}-queries}
{{- end -}}
{{- end -}}
{{- end -}}
