# A stamp says what class a pod has and where it was sent, so a forged one could fence off leaves or get borrowers
# evicted. Only who may write Placements may write stamps, and never through a template, as a controller that
# makes pods may have more rights than the template's author. The webhook stamps the pods that it pins, and
# says so in their managedFields, which no controller copies from a template.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "leafwise.fullname" . }}-stamps
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  # Its defaults are written out, or a tool that compares it with the cluster's copy would always find a difference.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE], scope: "*"}
  variables:
    - name: after
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: before
      expression: "oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
  validations:
    - expression: >-
        (variables.after.all(key, !key.startsWith('placed.leafwise.dev/')
            || (key in variables.before && variables.before[key] == variables.after[key]))
          && variables.before.all(key, !key.startsWith('placed.leafwise.dev/') || key in variables.after))
        || (oldObject == null && {{ include "leafwise.pinnedAtCreation" . }}
          && {{ include "leafwise.fromAController" . }})
        || ((oldObject != null || !has(object.metadata.ownerReferences))
          && authorizer.group('leafwise.dev').resource('placements').namespace(request.namespace).check('create').allowed())
      message: only Leafwise writes the annotations under placed.leafwise.dev/
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "leafwise.fullname" . }}-stamps
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
spec:
  policyName: {{ include "leafwise.fullname" . }}-stamps
  validationActions: [Deny]
