{{- if .Values.metrics.grafana.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "leafwise.fullname" . }}-grafana
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "leafwise.labels" . | fromYaml) .Values.metrics.grafana.labels | toYaml | nindent 4 }}
data:
  leafwise.json: {{ .Files.Get "files/grafana.json" | quote }}
{{- end }}
