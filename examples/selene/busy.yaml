# Made-up work for the 458 nodes of Selene, to look at with `make demo FABRIC=selene.compute.txt`.
# The images do not exist: the demo runs no container.
apiVersion: v1
kind: List
items:
  - apiVersion: leafwise.dev/v1alpha1
    kind: InferenceJob
    metadata: {name: chat}
    spec:
      replicas: 30
      reservedReplicas: 60
      slo: {latency: 200ms}
      template:
        spec:
          containers:
            - {name: server, image: example.com/serve, resources: {limits: {nvidia.com/gpu: 4}}}
  - apiVersion: leafwise.dev/v1alpha1
    kind: TrainingJob
    metadata: {name: base}
    spec:
      workers: 128
      maxRuntimeSeconds: 86400
      traffic: &all-reduce {collective: AllReduce, bytesPerStep: 28Gi, computePerStep: 1.2s}
      template: &worker
        spec:
          containers:
            - {name: trainer, image: example.com/train, resources: {limits: {nvidia.com/gpu: 8}}}
  - apiVersion: leafwise.dev/v1alpha1
    kind: TrainingJob
    metadata: {name: moe}
    spec: {workers: 96, maxRuntimeSeconds: 43200, traffic: *all-reduce, template: *worker}
  - apiVersion: leafwise.dev/v1alpha1
    kind: TrainingJob
    metadata: {name: reward}
    spec: {workers: 30, maxRuntimeSeconds: 28800, traffic: *all-reduce, template: *worker}
  - apiVersion: leafwise.dev/v1alpha1
    kind: TrainingJob
    metadata: {name: speech}
    spec: {workers: 38, maxRuntimeSeconds: 7200, traffic: *all-reduce, template: *worker}
  - apiVersion: leafwise.dev/v1alpha1
    kind: TrainingJob
    metadata: {name: vision}
    spec: {workers: 62, maxRuntimeSeconds: 14400, traffic: *all-reduce, template: *worker}
