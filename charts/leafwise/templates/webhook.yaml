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
{{- else if ne (include "leafwise.certificateSecret" .) $name }}
# The operator fills this in, and each webhook's caBundle. The manifest has neither, so applying it again leaves both.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "leafwise.certificateSecret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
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
{{- $placed := printf "(%s) || (%s)" $gated (include "leafwise.pinnedAtCreation" .) }}
{{- $limited := "exists(c, has(c.resources) && has(c.resources.limits) && c.resources.limits.exists(name, name.contains('/')))" }}
{{- $extended := printf "object.spec.containers.%s || (has(object.spec.initContainers) && object.spec.initContainers.%s)" $limited $limited }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "leafwise.fullname" . }}
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
  annotations:
    # Or else AKS edits each namespaceSelector, and the next server-side apply conflicts with it.
    admissions.enforcer/disabled: "true"
  {{- if .Values.webhook.certManager }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- else if eq (include "leafwise.issuer" .) "operator" }}
    leafwise.dev/certificate-secret: {{ include "leafwise.certificateSecret" . }}
  {{- end }}
webhooks:
  # With the operator down, a serving pod starts anyway, and so does one that has only its namespace's default class.
  # Any other is refused, and its owner tries again.
  # A pod that comes with its gate needs only its network variables, and is never refused. That webhook is the first,
  # so that it does not see the pods that the others gate.
  # A TrainingJob's pods come with both. Selectors, which cost far less than conditions, keep them out of all but
  # `pinned`, and `claimed`, which is for a pod that has their label and no gate, or whose devices are to be aligned.
  # `pinned` is for a gang's pod, and either pins or gates it. If it has no answer, the webhooks after it gate the pod.
  {{- range $kind := list "gated" "claimed" "pinned" "serving" "training" "default" }}
  - name: {{ $kind }}.gate.leafwise.dev
    failurePolicy: {{ ternary "Fail" "Ignore" (has $kind (list "training" "claimed")) }}
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: {{ ternary 2 5 (eq $kind "pinned") }}
    # Another webhook may be the one that adds the label.
    reinvocationPolicy: {{ ternary "Never" "IfNeeded" (eq $kind "gated") }}
    clientConfig:
      service: {namespace: {{ $.Release.Namespace | quote }}, name: {{ $name }}, port: {{ $.Values.webhook.port }}, path: {{ ternary "/pin" "/gate" (eq $kind "pinned") }}}
      {{- with $authority }}
      caBundle: {{ . }}
      {{- end }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson (uniq $excluded) }}}
        {{- if eq $kind "default" }}
        - {key: leafwise.dev/default-class, operator: Exists}
        {{- end }}
    objectSelector:
      matchExpressions:
        - {key: leafwise.dev/class, operator: {{ ternary "DoesNotExist" "Exists" (eq $kind "default") }}}
        {{- if not (has $kind (list "default" "pinned")) }}
        - {key: leafwise.dev/training-job, operator: {{ ternary "Exists" "DoesNotExist" (eq $kind "claimed") }}}
        {{- end }}
        - {key: app.kubernetes.io/name, operator: NotIn, values: [leafwise]}
    matchConditions:
      {{- if eq $kind "gated" }}
      - {name: gated, expression: {{ quote $gated }}}
      {{- else if eq $kind "default" }}
      - {name: has-an-extended-resource, expression: {{ quote $extended }}}
      {{- else if eq $kind "pinned" }}
      - name: of-a-gang-and-from-a-controller
        expression: >-
          has(object.metadata.ownerReferences)
          && object.metadata.ownerReferences.exists(owner, owner.kind in ['Job', 'StatefulSet', 'PyTorchJob', 'TFJob', 'JAXJob', 'MPIJob'])
          && {{ include "leafwise.fromAController" $ }}
      {{- else if eq $kind "claimed" }}
      - name: not-gated-yet-or-aligned
        expression: {{ printf "!(%s) || (has(object.metadata.annotations) && 'leafwise.dev/align-devices' in object.metadata.annotations)" $gated | quote }}
      {{- else }}
      - name: {{ $kind }}
        expression: {{ ternary $serves (printf "!(%s)" $serves) (eq $kind "serving") | quote }}
      - name: not-gated-yet
        expression: {{ printf "!(%s)" $placed | quote }}
      {{- end }}
  {{- end }}
---
# A default that is no class is ignored, so whoever sets one is told at once.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "leafwise.fullname" . }}-default-class
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [CREATE, UPDATE], scope: "*"}
    objectSelector:
      matchExpressions:
        - {key: leafwise.dev/default-class, operator: Exists}
  validations:
    - expression: object.metadata.labels[?'leafwise.dev/default-class'].orValue('auto') in ['latency', 'bulk', 'auto']
      message: leafwise.dev/default-class is ignored unless it is latency, bulk or auto
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "leafwise.fullname" . }}-default-class
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
spec:
  policyName: {{ include "leafwise.fullname" . }}-default-class
  validationActions: [Warn]
{{- end }}
