# The lab builds this 200 times slower: ports of 100 Mb/s, uplinks of 50 Mb/s.
apiVersion: leafwise.dev/v1alpha1
kind: Fabric
metadata: {name: lab}
spec:
  transport: Ethernet
  linkGbps: 20
  wiring:
    - {nodes: "a[1-3]", leaves: [leaf-a]}
    - {nodes: "b[1-3]", leaves: [leaf-b]}
    - {nodes: "c[1-3]", leaves: [leaf-c]}
  switches:
    - {name: leaf-a, parent: spine, uplinkGbps: 10}
    - {name: leaf-b, parent: spine, uplinkGbps: 10}
    - {name: leaf-c, parent: spine, uplinkGbps: 10}
