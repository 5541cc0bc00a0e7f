# The image of the operator and the agent.
image:
  # No image is published. This is the name that `make image` builds; docs/install.md says how to push your own.
  repository: localhost/leafwise
  # Empty: the chart's appVersion.
  tag: ""
  # "sha256:...". When set, it is used in place of the tag.
  digest: ""
  # As on a container.
  pullPolicy: IfNotPresent

# Secrets for a private registry, such as [{name: registry-login}].
imagePullSecrets: []

# The leader schedules, and all serve the webhook. With more than one there is a disruption budget.
replicas: 2

# The resources that count as accelerators when deciding whether a gang is bulk.
accelerators:
  - nvidia.com/gpu
  - amd.com/gpu
  - habana.ai/gaudi
  - google.com/tpu
  - aws.amazon.com/neuron

# json gives structured logs.
logFormat: text

# The pod's port for /healthz.
healthPort: 8080

# How long the loop or a watch may be stuck before a replica gives up the Lease and fails its liveness probe.
unhealthyAfterSeconds: 60

# Where Leafwise reads the exporters' metrics. See docs/telemetry.md.
prometheus:
  # Such as http://prometheus-operated.monitoring:9090. Empty: no telemetry.
  url: ""
  # The Secret's key that holds a bearer token, such as {name: thanos, key: token}.
  tokenSecret: {}
  # The same for the password of `username`.
  passwordSecret: {}
  # The same for the CA that signed its certificate.
  caSecret: {}
  # For basic authentication.
  username: ""
  # Such as {X-Scope-OrgID: gpu}. They show in the pod's arguments.
  headers: {}
  # Only series with these labels are read, such as {cluster: prod}.
  labels: {}
  # PromQL by signal, in place of the built-in queries.
  queries: {}
  # The span of rates and means: four scrapes or more. Polls are a tenth of it apart.
  windowSeconds: 300
  # Lets whoever can write an InferenceJob read Prometheus with these credentials, through slo.query.
  allowSloQueries: false

# Leafwise's own metrics. See docs/metrics.md.
metrics:
  # The port and its Service. A ServiceMonitor turns them on too.
  enabled: false
  # The pod's port for /metrics.
  port: 8081
  # A ServiceMonitor. It needs the Prometheus Operator's CRDs.
  serviceMonitor: {enabled: false, labels: {}}
  # A PrometheusRule with the alerts of docs/operations.md. It needs those CRDs too.
  rules: {enabled: false, labels: {}}
  # A ConfigMap with a dashboard, labelled for the sidecar of Grafana's chart.
  grafana: {enabled: false, labels: {grafana_dashboard: "1"}}

# Changes no pod: it labels nodes and reports who shares a leaf. The webhook is left out.
observeOnly: false

# Adds the scheduling gate to pods with the label leafwise.dev/class, or pins them if their node is already chosen.
webhook:
  # Without it, write the gate into each pod template yourself. Large gangs then start later.
  enabled: true
  # The API server must be able to reach this port on the operator's pods.
  port: 9443
  # Pods of these namespaces are never seen, nor those of kube-system or (unless it is `default`) the release's own.
  excludedNamespaces: []
  # Whether the operator issues and renews the certificate. If false, Helm makes one for ten years, and a new one each
  # time the chart is only rendered. Null: the same as `rbac.create`. See docs/install.md.
  renewCertificate: null
  # Lets cert-manager issue the certificate instead.
  certManager: false

# The DaemonSet behind a Fabric's `discovery.agent`. It is privileged and on the host's network; see docs/fabrics.md.
agent:
  # Whether it is installed.
  enabled: false
  # How often it looks at its node's ports.
  intervalSeconds: 60
  # The socket of an lldpd that the nodes run already, such as /run/lldpd.socket. Empty: the pod runs its own,
  # which only listens.
  lldpdSocket: ""
  # Of its container.
  resources: {requests: {cpu: 10m, memory: 128Mi}}
  # The nodes that it runs on.
  nodeSelector: {kubernetes.io/os: linux}
  # By default, every taint.
  tolerations: [{operator: Exists}]

# Who may do what: see docs/operations.md.
rbac:
  # The operator's ClusterRole and its binding.
  create: true
  # Adds Leafwise's kinds to the built-in view, edit and admin roles.
  aggregate: true

# The operator's account.
serviceAccount:
  # Otherwise it must exist.
  create: true
  # Empty: named after the release. Required when `create` is false.
  name: ""
  # For the account that the chart creates.
  annotations: {}

# No limits by default: memory grows with the number of pods and nodes, and a throttled operator holds up new pods.
resources:
  requests:
    cpu: 100m
    memory: 256Mi

# It meets the `restricted` Pod Security level. On OpenShift, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
# Of the operator's container. It meets that level too.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Added to the operator's pods.
podAnnotations: {}
# Added to the operator's pods.
podLabels: {}
# Of the operator's pods. Labelled training pods are refused while none runs, so a high one is wise.
priorityClassName: ""
# The nodes that the operator may run on.
nodeSelector:
  kubernetes.io/os: linux
# Of the operator's pods.
tolerations: []
# Of the operator's pods. They are spread over nodes in any case.
affinity: {}
