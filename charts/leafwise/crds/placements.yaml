# Written by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: placements.leafwise.dev
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: leafwise.dev
  scope: Namespaced
  names:
    kind: Placement
    plural: placements
    singular: placement
    categories:
    - leafwise
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: State
      type: string
      jsonPath: .spec.state
    - name: Class
      type: string
      jsonPath: .spec.class
    - name: Size
      type: integer
      jsonPath: .spec.size
    - name: Attempt
      type: integer
      jsonPath: .spec.attempt
    - name: Reason
      type: string
      jsonPath: .spec.reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources: {}
    schema:
      openAPIV3Schema:
        description: The record of one gang's decision. Only the operator writes it.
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
            description: Where a gang goes and how far it has come. Only the operator writes it.
            properties:
              state:
                enum:
                - Reserved
                - Releasing
                - Bound
                - Aborting
                - Waiting
                - Ended
                type: string
                description: Reserved while the gang's pods are created, Releasing until all are bound, then Bound.
                  Aborting removes the pods, Waiting comes before an attempt, and Ended lasts until the workload's
                  status says so.
              class:
                enum:
                - Latency
                - Bulk
                - Light
                type: string
                description: The gang's class.
              network:
                description: The fabrics and rails that a workload's traffic uses.
                properties:
                  roles:
                    items:
                      enum:
                      - Compute
                      - Storage
                      - Frontend
                      type: string
                    maxItems: 3
                    minItems: 1
                    type: array
                    description: The fabrics, by role. Training defaults to Compute, inference to every fabric that
                      its node is on.
                    x-kubernetes-list-type: set
                  rails:
                    items:
                      exclusiveMaximum: true
                      minimum: 0
                      type: integer
                      maximum: 64
                    maxItems: 64
                    minItems: 1
                    type: array
                    description: Rails of the Compute fabric, counted from 0. The default is all of them.
                    x-kubernetes-list-type: set
                type: object
                x-kubernetes-validations:
                - message: rails are those of the Compute fabric, so roles must include Compute
                  rule: '!has(self.rails) || !has(self.roles) || ''Compute'' in self.roles'
              narrowed:
                type: boolean
                description: True if the rails in `network` were chosen by the policy's partition, and not by the
                  workload.
              lane:
                description: The gang's lane. Unprotected is for a latency gang that accepts no separation at all.
                enum:
                - Bulk
                - Latency
                - Unprotected
                type: string
              nodes:
                description: The node of each rank. While Aborting or Waiting, the nodes that are kept for the next
                  attempt.
                items:
                  type: string
                maxItems: 5000
                type: array
              pins:
                items:
                  description: Pods that are alike, and that the webhook may pin to their nodes as they are created.
                  properties:
                    digest:
                      description: A digest of what each pod asks of its node. A pod that differs keeps its gate.
                      type: string
                    class:
                      enum:
                      - Latency
                      - Bulk
                      - Light
                      type: string
                      description: The pods' class. A launcher's is not its gang's.
                    network:
                      description: The fabrics and rails that a workload's traffic uses.
                      properties:
                        roles:
                          items:
                            enum:
                            - Compute
                            - Storage
                            - Frontend
                            type: string
                          maxItems: 3
                          minItems: 1
                          type: array
                          description: The fabrics, by role. Training defaults to Compute, inference to every fabric
                            that its node is on.
                          x-kubernetes-list-type: set
                        rails:
                          items:
                            exclusiveMaximum: true
                            minimum: 0
                            type: integer
                            maximum: 64
                          maxItems: 64
                          minItems: 1
                          type: array
                          description: Rails of the Compute fabric, counted from 0. The default is all of them.
                          x-kubernetes-list-type: set
                      type: object
                      x-kubernetes-validations:
                      - message: rails are those of the Compute fabric, so roles must include Compute
                        rule: '!has(self.rails) || !has(self.roles) || ''Compute'' in self.roles'
                    narrowed:
                      type: boolean
                      description: True if the rails in `network` were chosen by the policy's partition.
                    lane:
                      description: The pods' lane.
                      enum:
                      - Bulk
                      - Latency
                      - Unprotected
                      type: string
                    preemptible:
                      type: boolean
                      description: True if the pods may be evicted for a reservation.
                    longestRunSeconds:
                      minimum: 1
                      type: integer
                      description: The time from the gang's start until its pods are sure to be gone.
                    spans:
                      description: Which pods these are.
                      items:
                        description: Pods of one pod set with consecutive indexes, and so with consecutive ranks.
                        properties:
                          podSet:
                            description: The pod set, such as one Job of a JobSet.
                            type: string
                          index:
                            description: The first pod's index in its pod set.
                            minimum: 0
                            type: integer
                          rank:
                            description: The first pod's rank.
                            minimum: 0
                            type: integer
                          count:
                            description: The number of pods.
                            minimum: 1
                            type: integer
                        required:
                        - index
                        - rank
                        - count
                        type: object
                      type: array
                  required:
                  - digest
                  - class
                  - spans
                  type: object
                type: array
                description: The missing pods that may be created pinned. They count until the deadline, or while
                  it is Bound.
              size:
                default: 0
                description: The number of pods in the gang.
                minimum: 0
                type: integer
              attempt:
                default: 0
                description: How often the gang has been admitted.
                minimum: 0
                type: integer
              term:
                default: 0
                description: The term of the Lease under which it was last written.
                minimum: 0
                type: integer
              digest:
                description: A digest of the workload's spec at admission, to notice an edit.
                type: string
              restarts:
                default: 0
                description: The restarts that have counted so far.
                minimum: 0
                type: integer
              aborts:
                default: 0
                description: How many attempts in a row ended before all pods were bound.
                minimum: 0
                type: integer
              runtimeSeconds:
                default: 0
                description: The running time of the attempts that have ended.
                minimum: 0
                type: integer
              maxRuntimeSeconds:
                minimum: 1
                type: integer
                description: The runtime limit that it was admitted with, which other gangs count on.
              overtook:
                type: string
                description: Another team's job whose held nodes this gang backfills. That job may evict this gang
                  in order to start.
              since:
                description: When it entered this state.
                format: date-time
                type: string
              deadline:
                format: date-time
                type: string
                description: When the attempt is aborted, unless all the gang's pods are bound. It is moved while
                  pods are still being made and bound, and removed while the gang waits behind others for its pods
                  to be made.
              reason:
                description: Why the last attempt ended, in CamelCase.
                type: string
              message:
                description: A human-readable account of why the last attempt ended.
                type: string
              lastFailure:
                description: For a TrainingJob's status. It is stored with the abort, before the failed pod is deleted.
                properties:
                  attempt:
                    description: The attempt that it ended.
                    type: integer
                  rank:
                    type: integer
                    description: The worker's rank.
                  node:
                    description: The node that it ran on.
                    type: string
                  pod:
                    description: Its pod, which is gone once the job has restarted.
                    type: string
                  container:
                    type: string
                    description: The container that failed, if one did.
                  exitCode:
                    type: integer
                    description: That container's exit code.
                  reason:
                    type: string
                    description: The kubelet's reason, such as Error or OOMKilled.
                  message:
                    description: The end of the container's log, or its termination message. With neither, the cause.
                    maxLength: 4096
                    type: string
                required:
                - attempt
                - node
                - pod
                type: object
            required:
            - state
            - class
            - since
            type: object
