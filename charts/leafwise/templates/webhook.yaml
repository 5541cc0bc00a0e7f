{{- if include "leafwise.hasWebhook" . }}
{{- $name := printf "%s-webhook" (include "leafwise.fullname" .) }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $authority := "" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "leafwise.selectorLabels" . | nindent 4 }}
  ports:
    - {name: webhook, port: {{ .Values.webhook.port }}, targetPort: webhook}
---
{{- if .Values.webhook.certManager }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  secretName: {{ $name }}
  dnsNames: [{{ $host }}]
  duration: 87600h
  issuerRef: {name: {{ $name }}}
{{- else }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not (and $data (hasKey $data "ca.crt")) }}
{{- $ca := genCA $name 3650 }}
{{- $certificate := genSignedCert $name nil (list $host) 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $certificate.Cert) "tls.key" (b64enc $certificate.Key) }}
{{- end }}
{{- $authority = index $data "ca.crt" }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
---
{{- $excluded := concat (list "kube-system") (without (list .Release.Namespace) "default") .Values.webhook.excludedNamespaces }}
{{- $serves := "object.metadata.labels['leafwise.dev/class'] == 'latency' || 'leafwise.dev/inference-job' in object.metadata.labels" }}
{{- $gated := "has(object.spec.schedulingGates) && object.spec.schedulingGates.exists(gate, gate.name == 'leafwise.dev/placement')" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "leafwise.fullname" . }}
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
  {{- if .Values.webhook.certManager }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  # With the operator down, a serving pod starts anyway. Any other is refused, and its owner tries again.
  # A pod that comes with its gate needs only its network variables, and is never refused. That webhook is the first,
  # so that it does not see the pods that the others gate.
  {{- range $kind, $failure := dict "gated" "Ignore" "serving" "Ignore" "training" "Fail" }}
  - name: {{ $kind }}.gate.leafwise.dev
    failurePolicy: {{ $failure }}
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 5
    # Another webhook may be the one that adds the label.
    reinvocationPolicy: {{ ternary "Never" "IfNeeded" (eq $kind "gated") }}
    clientConfig:
      service: {namespace: {{ $.Release.Namespace | quote }}, name: {{ $name }}, port: {{ $.Values.webhook.port }}, path: /gate}
      {{- with $authority }}
      caBundle: {{ . }}
      {{- end }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson (uniq $excluded) }}}
    objectSelector:
      matchExpressions:
        - {key: leafwise.dev/class, operator: Exists}
        - {key: app.kubernetes.io/name, operator: NotIn, values: [leafwise]}
    matchConditions:
      {{- if eq $kind "gated" }}
      - {name: gated, expression: {{ quote $gated }}}
      # The operator has put the variables into a TrainingJob's template.
      - {name: no-training-job, expression: "!('leafwise.dev/training-job' in object.metadata.labels)"}
      {{- else }}
      - name: {{ $kind }}
        expression: {{ ternary $serves (printf "!(%s)" $serves) (eq $kind "serving") | quote }}
      - name: not-gated-yet
        expression: {{ printf "!(%s)" $gated | quote }}
      {{- end }}
  {{- end }}
{{- end }}
