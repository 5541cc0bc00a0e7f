{{- if and .Values.prometheus.url .Values.prometheus.queries }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "leafwise.fullname" . }}-queries
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
data:
  queries.yaml: {{ toYaml .Values.prometheus.queries | quote }}
{{- end }}
