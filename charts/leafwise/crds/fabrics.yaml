# Written by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fabrics.leafwise.dev
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: leafwise.dev
  scope: Cluster
  names:
    kind: Fabric
    plural: fabrics
    singular: fabric
    categories:
    - leafwise
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Role
      type: string
      jsonPath: .spec.role
    - name: Transport
      type: string
      jsonPath: .spec.transport
    - name: Nodes
      type: integer
      jsonPath: .status.nodes
    - name: Rails
      type: integer
      jsonPath: .status.rails
    - name: Groups
      type: integer
      jsonPath: .status.leafGroups
    - name: Leaves
      type: integer
      jsonPath: .status.leaves
    - name: Findings
      type: integer
      jsonPath: .status.findingCount
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: How one network is cabled.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: How one network is cabled.
            properties:
              role:
                enum:
                - Compute
                - Storage
                - Frontend
                type: string
                default: Compute
                description: What the network carries. A node is on at most one Fabric of each role.
              transport:
                enum:
                - InfiniBand
                - RoCE
                - Ethernet
                type: string
                description: The link technology.
              linkGbps:
                maximum: 1000000
                minimum: 1
                type: integer
                description: The rate of one node port, in Gb/s.
              rails:
                items:
                  maxLength: 253
                  type: string
                maxItems: 64
                minItems: 1
                type: array
                description: The usual device on each rail, in order, such as `mlx5_0`.
              railGpus:
                items:
                  maxLength: 253
                  type: string
                maxItems: 64
                minItems: 1
                type: array
                description: The GPU beside each rail's NIC, in order, by its PCI bus ID or its name in the ResourceSlice.
                  `align-devices` needs it on nodes where the GPU and the NIC have different PCIe roots.
              wiring:
                description: Which nodes are cabled to which leaves. A node appears in one entry only.
                items:
                  description: Nodes that are cabled alike.
                  properties:
                    nodes:
                      description: A hostlist, such as `gpu-[01-04,07],login`. A host matches a Node whatever its
                        letter case, and with or without its domain.
                      maxLength: 65536
                      minLength: 1
                      type: string
                    leaves:
                      description: The switch on each rail, in order. An empty string is a port that is not cabled.
                      items:
                        maxLength: 253
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    rails:
                      items:
                        maxLength: 253
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                      description: These nodes' device on each rail, where it differs from the Fabric's `rails`.
                    portGbps:
                      items:
                        maximum: 1000000
                        minimum: 0
                        type: integer
                      maxItems: 64
                      minItems: 1
                      type: array
                      description: These nodes' rate on each rail, where it differs from `linkGbps`. 0 means unknown
                        or not cabled.
                  required:
                  - nodes
                  - leaves
                  type: object
                  x-kubernetes-validations:
                  - message: at least one port must be cabled to a leaf
                    rule: self.leaves.exists(leaf, size(leaf) > 0)
                  - message: leaves must have one item for each of this entry's rails
                    rule: '!has(self.rails) || size(self.rails) == size(self.leaves)'
                  - message: portGbps must have one item for each leaf
                    rule: '!has(self.portGbps) || size(self.portGbps) == size(self.leaves)'
                maxItems: 10000
                minItems: 1
                type: array
              discovery:
                description: A source from which the operator learns the wiring, in place of `wiring`. The operator
                  never writes to `spec`.
                properties:
                  nodeLabels:
                    description: Topology labels that the nodes have already.
                    properties:
                      preset:
                        enum:
                        - topograph
                        - gke
                        - eks
                        - aks
                        - oci
                        - coreweave
                        - nebius
                        type: string
                        description: The cloud or tool that sets the labels.
                      leaf:
                        maxLength: 317
                        pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                        type: string
                        description: The key of the label that names a node's leaf.
                      spine:
                        maxLength: 317
                        pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                        type: string
                        description: The key of the label that names the tier above.
                    type: object
                    x-kubernetes-validations:
                    - message: give either a preset or the leaf's label key
                      rule: has(self.preset) != has(self.leaf)
                    - message: spine goes with leaf, not with a preset
                      rule: '!has(self.spine) || has(self.leaf)'
                  agent:
                    description: The LinkReports that `leafwise agent` writes.
                    properties:
                      devices:
                        items:
                          maxLength: 253
                          type: string
                        maxItems: 64
                        minItems: 1
                        type: array
                        description: The ports that are on this fabric, as shell patterns such as `mlx5_[0-3]`.
                          The default is those in `rails`, or else every port of the Fabric's `transport`.
                    type: object
                type: object
                x-kubernetes-validations:
                - message: give either nodeLabels or agent
                  rule: has(self.nodeLabels) != has(self.agent)
              switches:
                items:
                  description: A switch, or a group of equal-cost switches, and what lies above it.
                  properties:
                    name:
                      description: A leaf of the wiring, or the parent of another switch.
                      maxLength: 253
                      minLength: 1
                      type: string
                    parent:
                      maxLength: 253
                      minLength: 1
                      type: string
                      description: The next tier up. One name stands for a whole group of equal-cost switches.
                    uplinkGbps:
                      maximum: 1000000000
                      minimum: 1
                      type: integer
                      description: The capacity of all links to the parent together, in Gb/s. Unset means not oversubscribed.
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: a switch cannot be its own parent
                    rule: '!has(self.parent) || self.parent != self.name'
                maxItems: 20000
                type: array
                description: The tiers above the leaves. A leaf that is not listed is under one common spine, and
                  is not oversubscribed. With `discovery`, an item here replaces what was discovered of that switch.
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              performance:
                description: How fast collectives run on this fabric, for the traffic model.
                properties:
                  nodeGbps:
                    maximum: 100000000
                    minimum: 0.001
                    type: number
                    description: What one node achieves in a collective over all its rails, in Gb/s. `leafwise calibrate`
                      fits it.
                  hopMicroseconds:
                    maximum: 10000000
                    minimum: 0
                    type: number
                    description: The latency of one step of a collective from node to node. `leafwise calibrate`
                      fits it.
                  routing:
                    enum:
                    - Adaptive
                    - ECMP
                    type: string
                    description: Adaptive spreads traffic evenly over a switch's uplinks; ECMP hashes each flow
                      onto one. The default is Adaptive on InfiniBand and ECMP elsewhere.
                  inNetworkReduction:
                    type: boolean
                    description: The switches sum an all-reduce themselves, as with SHARP.
                  nvlinkGbps:
                    maximum: 100000000
                    minimum: 0.001
                    type: number
                    description: What one GPU achieves in a collective inside an NVLink domain, in Gb/s. The default
                      is that of an NVL72 rack. `leafwise calibrate` fits it.
                  nvlinkHopMicroseconds:
                    maximum: 10000000
                    minimum: 0
                    type: number
                    description: The latency of one step of a collective inside an NVLink domain. `leafwise calibrate`
                      fits it.
                type: object
            type: object
            x-kubernetes-validations:
            - message: give either wiring or discovery
              rule: has(self.wiring) != has(self.discovery)
            - message: 'each wiring entry needs one leaf for each rail: write "" for a port that is not cabled,
                and repeat a top-of-rack switch'
              rule: '!has(self.rails) || !has(self.wiring) || self.wiring.all(w, has(w.rails) || size(w.leaves)
                == size(self.rails))'
          status:
            description: What the operator made of the wiring.
            properties:
              hosts:
                type: integer
                description: How many hosts the wiring names.
              nodes:
                type: integer
                description: How many Nodes match a host.
              leafGroups:
                type: integer
                description: How many leaf groups the wiring has.
              leaves:
                type: integer
                description: How many switches have a host cabled to them.
              rails:
                type: integer
                description: How many rails the fabric has.
              unmatchedHostCount:
                type: integer
                description: How many hosts match no Node.
              unmatchedHosts:
                items:
                  maxLength: 253
                  type: string
                maxItems: 20
                type: array
                description: The first 20 hosts that match no Node.
              unmatchedNodeCount:
                type: integer
                description: How many Nodes match no host.
              unmatchedNodes:
                items:
                  maxLength: 253
                  type: string
                maxItems: 20
                type: array
                description: The first 20 Nodes that match no host.
              findingCount:
                type: integer
                description: How many findings the audit has.
              findings:
                items:
                  description: Something in the wiring that is probably a mistake.
                  properties:
                    type:
                      description: SwappedRails, WrongGroup, WrongLeaf, MissingPort, SlowLink, NarrowLink, ShortOfUplinks
                        or AmbiguousHost.
                      type: string
                    host:
                      maxLength: 253
                      type: string
                      description: The host, unless the finding is about a switch.
                    port:
                      maxLength: 253
                      type: string
                      description: The host's device, or `rail N` where the wiring names none.
                    leaf:
                      maxLength: 253
                      type: string
                      description: The switch that the port is on, or that the finding is about.
                    expectedLeaf:
                      maxLength: 253
                      type: string
                      description: The leaf on which the host's neighbours have this port.
                    message:
                      description: A human-readable description of the finding.
                      maxLength: 1024
                      type: string
                  required:
                  - type
                  - message
                  type: object
                maxItems: 50
                type: array
                description: Up to 50 findings, with some of every type.
              oversubscription:
                items:
                  description: The leaves that are oversubscribed alike.
                  properties:
                    ratio:
                      description: Host capacity to uplink capacity, such as `2:1`.
                      type: string
                    leafCount:
                      description: How many leaves have this ratio.
                      type: integer
                    leaves:
                      description: The first 20 of them.
                      items:
                        maxLength: 253
                        type: string
                      maxItems: 20
                      type: array
                  required:
                  - ratio
                  - leafCount
                  - leaves
                  type: object
                maxItems: 10
                type: array
                description: The 10 worst ratios above 1:1.
              degradedLinkCount:
                type: integer
                description: How many links are degraded. Unset without Prometheus.
              degradedLinks:
                items:
                  description: A port that Prometheus shows to be unwell.
                  properties:
                    node:
                      maxLength: 253
                      type: string
                      description: The node whose port it is. Unset for a leaf's uplink.
                    port:
                      description: The node's device, or the leaf's port.
                      maxLength: 253
                      type: string
                    leaf:
                      maxLength: 253
                      type: string
                      description: The leaf that it is cabled to or belongs to, where that is known.
                    reason:
                      description: Down, Flapping, Errors or BelowRate.
                      type: string
                    avoided:
                      description: Whether new pods avoid the link's nodes. It is false for further links once a
                        quarter of the nodes are avoided.
                      type: boolean
                  required:
                  - port
                  - reason
                  - avoided
                  type: object
                maxItems: 20
                type: array
                description: The first 20 of them.
              conditions:
                description: '`Ready`: the wiring is valid and in use. `WellCabled`: the audit has no finding. `Current`,
                  with `discovery`: the source still reports every node. `IsolationAffordable`, on a Compute fabric:
                  one replica would close less than a quarter of the cluster''s GPUs to bulk training.'
                items:
                  description: One aspect of an object's state.
                  properties:
                    type:
                      description: The aspect.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in CamelCase.
                      type: string
                    message:
                      description: Why, for a person.
                      type: string
                    observedGeneration:
                      type: integer
                      description: The generation of the spec that this was judged on.
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 63
          message: 'the name is also a node label: use at most 63 characters'
