# More workers than are left beside busy.yaml.
apiVersion: leafwise.dev/v1alpha1
kind: TrainingJob
metadata:
  name: finetune
spec:
  workers: 150
  template:
    spec:
      containers:
        - {name: trainer, image: example.com/train, resources: {limits: {nvidia.com/gpu: 8}}}
