# Four workers: examples/kind/fabric.yaml cables them as two leaf groups of two.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: leafwise
nodes:
  - role: control-plane
  - role: worker
  - role: worker
  - role: worker
  - role: worker
