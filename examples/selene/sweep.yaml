# It fits beside busy.yaml, but takes nodes that finetune.yaml waits for.
apiVersion: leafwise.dev/v1alpha1
kind: TrainingJob
metadata:
  name: sweep
spec:
  workers: 40
  template:
    spec:
      containers:
        - {name: trainer, image: example.com/train, resources: {limits: {nvidia.com/gpu: 8}}}
