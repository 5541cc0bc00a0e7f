image:
  # No image is published. This is the name that `make image` builds; docs/install.md says how to push your own.
  repository: localhost/leafwise
  # Empty: the chart's appVersion.
  tag: ""
  # "sha256:...". When set, it is used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent

# Secrets for a private registry, such as [{name: registry-login}].
imagePullSecrets: []

# One decides and all serve the webhook. With more than one there is a disruption budget.
replicas: 2

# The resources that count as accelerators when deciding whether a gang is bulk.
accelerators:
  - nvidia.com/gpu
  - amd.com/gpu
  - habana.ai/gaudi
  - google.com/tpu
  - aws.amazon.com/neuron

# text or json.
logFormat: text

# The pod's port for /healthz.
healthPort: 8080

# Where Leafwise reads the exporters' metrics. See docs/telemetry.md.
prometheus:
  # Such as http://prometheus-operated.monitoring:9090. Empty: no telemetry.
  url: ""
  # Each of these three is a Secret's key, such as {name: thanos, key: token}.
  tokenSecret: {}
  passwordSecret: {}
  caSecret: {}
  username: ""
  # Such as {X-Scope-OrgID: gpu}. They show in the pod's arguments.
  headers: {}
  # Only series with these labels are read, such as {cluster: prod}.
  labels: {}
  # PromQL by signal, in place of the built-in queries.
  queries: {}
  # What rates and means are taken over: four scrapes or more. Polls are a tenth of it apart.
  windowSeconds: 300
  # Lets whoever can write an InferenceJob read Prometheus with these credentials, through slo.query.
  allowSloQueries: false

# Leafwise's own metrics. See docs/metrics.md.
metrics:
  # The port and its Service. A ServiceMonitor turns them on too.
  enabled: false
  port: 8081
  # Both need the Prometheus Operator's CRDs.
  serviceMonitor: {enabled: false, labels: {}}
  rules: {enabled: false, labels: {}}
  # A ConfigMap with a dashboard, labelled for the sidecar of Grafana's chart.
  grafana: {enabled: false, labels: {grafana_dashboard: "1"}}

# Changes no pod: it labels nodes and reports who shares a leaf. The webhook is left out.
observeOnly: false

# Adds the scheduling gate to pods with the label leafwise.dev/class.
webhook:
  enabled: true
  port: 9443
  # Pods of these namespaces are never seen, nor those of kube-system or (unless it is `default`) the release's own.
  excludedNamespaces: []
  # Helm makes a certificate and keeps it across upgrades. Tools that only render the chart, such as Argo CD,
  # would get a new one each time: let cert-manager issue it there.
  certManager: false

# The DaemonSet behind a Fabric's `discovery.agent`. It is privileged and on the host's network; see docs/fabrics.md.
agent:
  enabled: false
  # How often it looks at its node's ports.
  intervalSeconds: 60
  # The socket of an lldpd that the nodes run already, such as /run/lldpd.socket. Empty: the pod runs its own,
  # which only listens.
  lldpdSocket: ""
  resources: {requests: {cpu: 10m, memory: 128Mi}}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]

rbac:
  # The operator's ClusterRole and its binding.
  create: true
  # Adds Leafwise's kinds to the built-in view, edit and admin roles.
  aggregate: true

serviceAccount:
  create: true
  # Empty: named after the release. Required when `create` is false.
  name: ""
  annotations: {}

# No limits by default: memory grows with the number of pods and nodes, and a throttled operator holds up new pods.
resources:
  requests:
    cpu: 100m
    memory: 256Mi

# Both contexts meet the `restricted` Pod Security level. On OpenShift, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# These go on the operator's pod as they are.
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
