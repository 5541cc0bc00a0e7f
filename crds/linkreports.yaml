# Written by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: linkreports.leafwise.dev
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: leafwise.dev
  scope: Cluster
  names:
    kind: LinkReport
    plural: linkreports
    singular: linkreport
    categories:
    - leafwise
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Stale-at
      type: string
      jsonPath: .spec.staleAt
    - name: Problem
      type: string
      jsonPath: .spec.problem
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources: {}
    schema:
      openAPIV3Schema:
        description: What one node's agent sees. It is named after the Node, and only the agent writes it.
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
            description: What one node's agent sees.
            properties:
              ports:
                description: The ports that are, or were, cabled to a switch.
                items:
                  description: One cable, from the node's end.
                  properties:
                    device:
                      description: The node's name for the port, such as `mlx5_0` or `ens1np0`.
                      maxLength: 253
                      minLength: 1
                      type: string
                    transport:
                      enum:
                      - InfiniBand
                      - RoCE
                      - Ethernet
                      type: string
                      description: RoCE is an Ethernet port that has an RDMA device.
                    leaf:
                      description: The switch's name, or its ID where it has none.
                      maxLength: 253
                      minLength: 1
                      type: string
                    leafId:
                      description: The switch's GUID or chassis ID, which distinguishes switches that have the same
                        name.
                      maxLength: 253
                      type: string
                    gbps:
                      maximum: 1000000
                      minimum: 0
                      type: integer
                      description: The link's rate.
                    lanes:
                      maximum: 64
                      minimum: 1
                      type: integer
                      description: The link's width, on InfiniBand.
                    uplinks:
                      items:
                        maxLength: 253
                        type: string
                      maxItems: 256
                      type: array
                      description: The switches that the leaf is cabled to, on InfiniBand.
                    uplinkGbps:
                      maximum: 1000000000
                      minimum: 1
                      type: integer
                      description: The capacity of those cables together.
                    lostAt:
                      format: date-time
                      type: string
                      description: Since when the port has shown no switch. The other fields are then the last known.
                  required:
                  - device
                  - transport
                  - leaf
                  type: object
                maxItems: 128
                type: array
                x-kubernetes-list-map-keys:
                - device
                x-kubernetes-list-type: map
              problem:
                maxLength: 1024
                type: string
                description: What kept the agent from seeing more.
              staleAt:
                description: A running agent writes again before this time.
                format: date-time
                type: string
            required:
            - staleAt
            type: object
