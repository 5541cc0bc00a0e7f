# Eight NVL72 racks. A rack is one NVLink domain of 18 nodes, each with four GPUs and four NICs, and has a leaf on
# each rail. On a cluster the label nvidia.com/gpu.clique names a node's domain. Without one, say how large they are:
#   leafwise simulate --fabric examples/nvl72.yaml --gpus-per-node 4 --nvlink-domain-size 18
apiVersion: leafwise.dev/v1alpha1
kind: Fabric
metadata:
  name: compute
spec:
  transport: InfiniBand
  linkGbps: 400
  rails: [mlx5_0, mlx5_1, mlx5_2, mlx5_3]
  wiring:
    - {nodes: "rack1-[01-18]", leaves: [leaf1-0, leaf1-1, leaf1-2, leaf1-3]}
    - {nodes: "rack2-[01-18]", leaves: [leaf2-0, leaf2-1, leaf2-2, leaf2-3]}
    - {nodes: "rack3-[01-18]", leaves: [leaf3-0, leaf3-1, leaf3-2, leaf3-3]}
    - {nodes: "rack4-[01-18]", leaves: [leaf4-0, leaf4-1, leaf4-2, leaf4-3]}
    - {nodes: "rack5-[01-18]", leaves: [leaf5-0, leaf5-1, leaf5-2, leaf5-3]}
    - {nodes: "rack6-[01-18]", leaves: [leaf6-0, leaf6-1, leaf6-2, leaf6-3]}
    - {nodes: "rack7-[01-18]", leaves: [leaf7-0, leaf7-1, leaf7-2, leaf7-3]}
    - {nodes: "rack8-[01-18]", leaves: [leaf8-0, leaf8-1, leaf8-2, leaf8-3]}
