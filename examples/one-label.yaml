# An ordinary Deployment and an ordinary Job. The label leafwise.dev/class is all that Leafwise needs, and the
# chart's webhook does the rest. docs/workloads.md has the same for JobSet, Kubeflow and LeaderWorkerSet.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: summarise
spec:
  replicas: 2
  selector:
    matchLabels: {app: summarise}
  template:
    metadata:
      labels:
        app: summarise
        leafwise.dev/class: latency # no bulk training on its leaves
    spec:
      containers:
        - name: server
          image: example.com/serve
          resources:
            limits: {nvidia.com/gpu: 1}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        app: finetune
        leafwise.dev/class: auto # bulk, as it has 16 GPUs in all
      annotations:
        leafwise.dev/required-topology: Leaf # optional: wait, rather than cross a spine
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: example.com/train
          resources:
            limits: {nvidia.com/gpu: 8}
