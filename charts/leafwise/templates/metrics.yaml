{{- if include "leafwise.servesMetrics" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "leafwise.fullname" . | trunc 55 | trimSuffix "-" }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "leafwise.selectorLabels" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.metrics.port }}, targetPort: metrics}
{{- end }}
{{- if .Values.metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "leafwise.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "leafwise.labels" . | fromYaml) .Values.metrics.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "leafwise.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
