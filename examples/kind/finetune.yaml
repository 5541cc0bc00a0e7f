# Beside the other two examples there is a free node for this worker, but only on the leaves that serve chat.
apiVersion: leafwise.dev/v1alpha1
kind: TrainingJob
metadata:
  name: finetune
spec:
  workers: 1
  traffic: {class: Bulk} # one worker would otherwise be light, and could run anywhere
  template:
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: worker
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: {nvidia.com/gpu: 8}
