# 64 eight-rail nodes in two leaf groups, to try `leafwise advise --fabric` and `leafwise plan --fabric` on.
apiVersion: leafwise.dev/v1alpha1
kind: Fabric
metadata:
  name: compute
spec:
  transport: InfiniBand
  linkGbps: 400
  rails: [mlx5_0, mlx5_1, mlx5_2, mlx5_3, mlx5_4, mlx5_5, mlx5_6, mlx5_7]
  wiring:
    - {nodes: "gpu-[01-32]", leaves: [a0, a1, a2, a3, a4, a5, a6, a7]}
    - {nodes: "gpu-[33-64]", leaves: [b0, b1, b2, b3, b4, b5, b6, b7]}
