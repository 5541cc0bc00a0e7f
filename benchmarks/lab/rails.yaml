# Two leaf groups of four rails. A service with a replica in each leaves no whole group for training.
apiVersion: leafwise.dev/v1alpha1
kind: Fabric
metadata: {name: lab}
spec:
  # No transport is given: Leafwise grants no lane on plain Ethernet, and these hosts mark TCP as a RoCE NIC would.
  linkGbps: 20
  rails: [eth0, eth1, eth2, eth3]
  wiring:
    - {nodes: "a[1-3]", leaves: [leaf-a0, leaf-a1, leaf-a2, leaf-a3]}
    - {nodes: "b[1-3]", leaves: [leaf-b0, leaf-b1, leaf-b2, leaf-b3]}
  switches:
    - {name: leaf-a0, parent: spine, uplinkGbps: 10}
    - {name: leaf-a1, parent: spine, uplinkGbps: 10}
    - {name: leaf-a2, parent: spine, uplinkGbps: 10}
    - {name: leaf-a3, parent: spine, uplinkGbps: 10}
    - {name: leaf-b0, parent: spine, uplinkGbps: 10}
    - {name: leaf-b1, parent: spine, uplinkGbps: 10}
    - {name: leaf-b2, parent: spine, uplinkGbps: 10}
    - {name: leaf-b3, parent: spine, uplinkGbps: 10}
