# A pretend two-rail fabric over the workers of kind-config.yaml. On real hardware, `leafwise discover` writes this.
#
#                     spine
#      leaf-a0  leaf-a1     leaf-b0  leaf-b1
#      worker   worker2     worker3  worker4
apiVersion: leafwise.dev/v1alpha1
kind: Fabric
metadata:
  name: compute
spec:
  transport: InfiniBand
  linkGbps: 400
  rails: [mlx5_0, mlx5_1]
  wiring:
    - {nodes: "leafwise-worker,leafwise-worker2", leaves: [leaf-a0, leaf-a1]}
    - {nodes: "leafwise-worker[3-4]", leaves: [leaf-b0, leaf-b1]}
