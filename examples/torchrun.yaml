# A 64-GPU PyTorch run on real hardware. torchrun needs no flags: it reads the node count, its rank and the
# rendezvous address from the PET_* variables that Leafwise sets.
#
# Put in your own image and script, and the RDMA resource that your device plugin offers.
apiVersion: leafwise.dev/v1alpha1
kind: TrainingJob
metadata:
  name: llm-pretrain
spec:
  workers: 8
  topology:
    required: Spine # wait, rather than cross the core
  maxRestarts: 5 # each restart is of the whole gang, so resume from a checkpoint
  maxRuntimeSeconds: 86400
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: trainer
          image: example.com/train:1.0
          command: [torchrun, train.py, --checkpoint-dir=/checkpoints]
          env:
            - {name: NCCL_DEBUG, value: WARN}
          resources:
            requests: {cpu: "96", memory: 1Ti}
            limits: {nvidia.com/gpu: 8, rdma/ib: 1}
          securityContext:
            capabilities:
              add: [IPC_LOCK] # RDMA pins memory
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        # NCCL and data loaders need far more than a container's default 64 MiB.
        - name: shm
          emptyDir: {medium: Memory}
        - name: checkpoints
          nfs: {server: nfs.example.com, path: /checkpoints}
