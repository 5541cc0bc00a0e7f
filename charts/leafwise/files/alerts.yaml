groups:
  - name: leafwise
    rules:
      # The gauge comes from the loop, so it is also absent when the process answers but does not decide.
      - alert: LeafwiseNotDeciding
        expr: absent(leafwise_free_accelerators)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Leafwise is down, hung or not scraped, and new pods stay gated.
      - alert: LeafwiseLeafShared
        expr: max by (fabric) (leafwise_shared_leaves) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Bulk and latency pods share leaves of Fabric {{ $labels.fabric }}. See the jobs' Isolated conditions."
      - alert: LeafwiseStrayTraffic
        expr: max by (fabric) (leafwise_stray_ports) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pods use rails of Fabric {{ $labels.fabric }} that they gave up. The jobs' Isolated conditions name them."
      - alert: LeafwiseLinkDegraded
        expr: max by (fabric) (leafwise_degraded_links) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Fabric {{ $labels.fabric }} has degraded links. Its status names them."
      - alert: LeafwiseCannotReadPrometheus
        expr: max(leafwise_prometheus_up) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Leafwise places work without telemetry. A Fabric's LinksHealthy condition says why.
      - alert: LeafwiseInferenceWaiting
        expr: max by (reason) (leafwise_waiting_workloads{kind="InferenceJob"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Replicas of an InferenceJob have no node: {{ $labels.reason }}."
      - alert: LeafwiseSlowDecisions
        expr: histogram_quantile(0.9, sum by (le) (rate(leafwise_decision_seconds_bucket[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One plan in ten takes more than a second. Check the operator's CPU.
