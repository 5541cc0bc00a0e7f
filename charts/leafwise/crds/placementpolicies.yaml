# Written by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: placementpolicies.leafwise.dev
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: leafwise.dev
  scope: Cluster
  names:
    kind: PlacementPolicy
    plural: placementpolicies
    singular: placementpolicy
    categories:
    - leafwise
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Isolation
      type: string
      jsonPath: .spec.isolation
    - name: Preemption
      type: string
      jsonPath: .spec.preemption
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Shared-leaves
      type: integer
      jsonPath: .status.sharedLeaves
    - name: Drained
      type: string
      jsonPath: .status.conditions[?(@.type=="Drained")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: The cluster's placement settings. It is optional, and must be named `default`.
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
            description: How Leafwise trades isolation, waiting and eviction.
            properties:
              isolation:
                default: Strict
                description: Whether latency and bulk pods may share a leaf. Strict makes a workload wait instead.
                  Preferred shares as few leaves as possible, and reports them. Budgeted shares only leaves whose
                  uplinks stay under uplinkCeilingPercent, and is Strict without fresh measurements.
                enum:
                - Strict
                - Preferred
                - Budgeted
                type: string
              uplinkCeilingPercent:
                default: 50
                description: For Budgeted, the highest uplink load at which a leaf is shared. The load is the higher
                  of the measured and the predicted one, plus that of the new workload.
                maximum: 100
                minimum: 1
                type: integer
              bulkAccelerators:
                default: 16
                description: A gang of two or more pods is bulk if it requests at least this many accelerators in
                  total.
                maximum: 2147483647
                minimum: 1
                type: integer
              preemption:
                default: Never
                description: Whether a waiting gang or replica may evict work of lower priority. Inference and DaemonSets
                  are never evicted.
                enum:
                - Never
                - LowerPriority
                type: string
              holdAfterSeconds:
                default: 600
                description: Once the gang at the head of the queue has waited this long, nodes are held for it
                  as they become free.
                maximum: 2147483647
                minimum: 0
                type: integer
              closedLeaves:
                description: Leaves that take no new pods. Running work stays, unless consolidation moves it, and
                  the status names it.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 1000
                type: array
                x-kubernetes-list-type: set
              consolidation:
                default: Never
                description: What may be moved to start a waiting gang, empty a closed leaf or end a shared one.
                  A replica is deleted once its replacement is ready. A preemptible job is restarted, on nodes that
                  are kept for it.
                enum:
                - Never
                - Replicas
                - ReplicasAndPreemptible
                type: string
              moveCooldownSeconds:
                default: 600
                description: A replica is not moved for this long after its last move, nor a job after its last
                  start.
                maximum: 2147483647
                minimum: 0
                type: integer
              partition:
                description: Ways to keep the classes apart inside one leaf group. They apply to new pods only.
                properties:
                  latencyRails:
                    description: Latency replicas use only these rails of the Compute fabric, counted from 0. A
                      bulk gang in the same leaf group uses only the other rails.
                    items:
                      exclusiveMaximum: true
                      minimum: 0
                      type: integer
                      maximum: 64
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: set
                  lanes:
                    description: The packet marks by which the switches forward `latency` traffic ahead of `bulk`.
                      Leafwise cannot configure or check the switches. `leafwise lanes` prints the settings that
                      they need.
                    properties:
                      latency:
                        description: The marks of latency pods.
                        properties:
                          serviceLevel:
                            maximum: 15
                            minimum: 0
                            type: integer
                            description: For InfiniBand.
                          trafficClass:
                            maximum: 255
                            minimum: 0
                            type: integer
                            description: 'For RoCE: the whole byte, which is four times the DSCP plus the two ECN
                              bits.'
                        type: object
                        x-kubernetes-validations:
                        - message: give a serviceLevel, a trafficClass or both
                          rule: has(self.serviceLevel) || has(self.trafficClass)
                      bulk:
                        description: The marks of bulk and light pods.
                        properties:
                          serviceLevel:
                            maximum: 15
                            minimum: 0
                            type: integer
                            description: For InfiniBand.
                          trafficClass:
                            maximum: 255
                            minimum: 0
                            type: integer
                            description: 'For RoCE: the whole byte, which is four times the DSCP plus the two ECN
                              bits.'
                        type: object
                        x-kubernetes-validations:
                        - message: give a serviceLevel, a trafficClass or both
                          rule: has(self.serviceLevel) || has(self.trafficClass)
                    required:
                    - latency
                    - bulk
                    type: object
                    x-kubernetes-validations:
                    - message: latency and bulk must set the same fields
                      rule: has(self.latency.serviceLevel) == has(self.bulk.serviceLevel) && has(self.latency.trafficClass)
                        == has(self.bulk.trafficClass)
                    - message: latency and bulk must differ in serviceLevel, or in the upper six bits of trafficClass
                      rule: (has(self.latency.serviceLevel) && has(self.bulk.serviceLevel) && self.latency.serviceLevel
                        != self.bulk.serviceLevel) || (has(self.latency.trafficClass) && has(self.bulk.trafficClass)
                        && self.latency.trafficClass / 4 != self.bulk.trafficClass / 4)
                type: object
              latency:
                description: Limits on latency pods, which close their leaves to bulk training.
                properties:
                  namespaceSelector:
                    description: The namespaces that may run latency pods. In other namespaces such pods wait, with
                      a reason. The default is every namespace.
                    properties:
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                        description: Labels that must have these values.
                      matchExpressions:
                        items:
                          description: One test of a label.
                          properties:
                            key:
                              description: The label.
                              type: string
                            operator:
                              description: The test.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                              description: The values for In and NotIn.
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        type: array
                        description: Tests that must pass.
                        maxItems: 64
                    type: object
                  maxLeafGroups:
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                    description: The most leaf groups that serve or are reserved, in the whole cluster. The default
                      is no limit.
                  headroomPercent:
                    default: 5
                    description: The part of a service's reservation that preemptible jobs may not borrow, as a
                      percentage of its replicas, rounded down.
                    maximum: 100
                    minimum: 0
                    type: integer
                type: object
              narrowing:
                description: Which jobs are trusted when they declare that they use only part of the Compute fabric.
                properties:
                  namespaceSelector:
                    description: The trusted namespaces. In the others, bulk jobs are placed as if they used every
                      rail, and pods that are marked independent are treated as a gang. The default is every namespace.
                    properties:
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                        description: Labels that must have these values.
                      matchExpressions:
                        items:
                          description: One test of a label.
                          properties:
                            key:
                              description: The label.
                              type: string
                            operator:
                              description: The test.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                              description: The values for In and NotIn.
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        type: array
                        description: Tests that must pass.
                        maxItems: 64
                    type: object
                type: object
              classify:
                description: Rules that give a class to pods that Leafwise did not place. The first matching rule
                  applies.
                items:
                  description: Gives running pods a class without touching them.
                  properties:
                    class:
                      description: Their class.
                      enum:
                      - Latency
                      - Bulk
                      type: string
                    namespace:
                      description: Their namespace.
                      maxLength: 63
                      minLength: 1
                      type: string
                    podSelector:
                      description: Their labels.
                      properties:
                        matchLabels:
                          additionalProperties:
                            type: string
                          type: object
                          description: Labels that must have these values.
                        matchExpressions:
                          items:
                            description: One test of a label.
                            properties:
                              key:
                                description: The label.
                                type: string
                              operator:
                                description: The test.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                items:
                                  type: string
                                type: array
                                description: The values for In and NotIn.
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values, and Exists and DoesNotExist take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                                > 0)
                          type: array
                          description: Tests that must pass.
                          maxItems: 64
                      type: object
                    reservedReplicas:
                      default: 0
                      description: Isolated capacity is reserved for this many matching pods in total. At least
                        one must be running, since it gives their size.
                      maximum: 100000
                      minimum: 0
                      type: integer
                  required:
                  - class
                  - namespace
                  - podSelector
                  type: object
                  x-kubernetes-validations:
                  - message: room is reserved only for Latency
                    rule: self.reservedReplicas == 0 || self.class == 'Latency'
                maxItems: 100
                type: array
              teams:
                description: The teams that share the accelerators. With no teams, all work is in one queue.
                items:
                  description: Namespaces that share one part of the accelerators.
                  properties:
                    name:
                      description: The team's name in statuses, reports and metrics.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?$
                      type: string
                    namespaceSelector:
                      description: The team's namespaces. A namespace that several teams select belongs to the first.
                      properties:
                        matchLabels:
                          additionalProperties:
                            type: string
                          type: object
                          description: Labels that must have these values.
                        matchExpressions:
                          items:
                            description: One test of a label.
                            properties:
                              key:
                                description: The label.
                                type: string
                              operator:
                                description: The test.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                items:
                                  type: string
                                type: array
                                description: The values for In and NotIn.
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values, and Exists and DoesNotExist take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                                > 0)
                          type: array
                          description: Tests that must pass.
                          maxItems: 64
                      type: object
                    guaranteed:
                      additionalProperties:
                        maxLength: 9
                        pattern: ^[0-9]+$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a number of accelerators
                          rule: int(self) >= 0 && int(self) < 1000000000
                      description: The accelerators that the team can always reclaim, by resource, such as nvidia.com/gpu.
                      maxProperties: 16
                      type: object
                    limit:
                      additionalProperties:
                        maxLength: 9
                        pattern: ^[0-9]+$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a number of accelerators
                          rule: int(self) >= 0 && int(self) < 1000000000
                      description: The most that the team may use and reserve. A resource that is left out has no
                        limit.
                      maxProperties: 16
                      type: object
                    weight:
                      default: 1
                      description: The team's relative share of the accelerators that are not in use under a guarantee.
                      maximum: 1000000
                      minimum: 1
                      type: integer
                  required:
                  - name
                  - namespaceSelector
                  type: object
                  x-kubernetes-validations:
                  - message: limit must be at least guaranteed
                    rule: '!has(self.limit) || !has(self.guaranteed) || self.limit.all(name, !(name in self.guaranteed)
                      || int(self.guaranteed[name]) <= int(self.limit[name]))'
                maxItems: 200
                type: array
                x-kubernetes-validations:
                - message: two teams have one name
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
            type: object
          status:
            description: What the policy comes to.
            properties:
              closedLeaves:
                description: Each closed leaf that a Fabric has.
                items:
                  description: What still runs on a closed leaf.
                  properties:
                    name:
                      description: The leaf.
                      type: string
                    pods:
                      description: How many pods still use it, apart from those of DaemonSets.
                      type: integer
                    work:
                      description: The first 20 workloads that they belong to.
                      items:
                        type: string
                      type: array
                  required:
                  - name
                  - pods
                  type: object
                type: array
              sharedLeaves:
                default: 0
                description: How many leaves carry both classes, whoever caused it.
                type: integer
              sharing:
                description: The first 20 latency workloads on those leaves.
                items:
                  description: A latency workload that shares leaves with bulk traffic.
                  properties:
                    work:
                      description: The workload.
                      type: string
                    sharesWith:
                      description: The first 20 bulk workloads on its leaves.
                      items:
                        type: string
                      type: array
                    podsToMove:
                      description: How many of the workload's pods are on shared leaves. Moving them would isolate
                        it.
                      type: integer
                    podsWithRoom:
                      description: How many of those pods would fit on isolated nodes now.
                      type: integer
                  required:
                  - work
                  - podsToMove
                  - podsWithRoom
                  type: object
                type: array
              teams:
                items:
                  description: What one team has, and has had. Amounts are accelerators by resource.
                  properties:
                    name:
                      description: The team, or "(no team)" for the namespaces that none selects.
                      type: string
                    guaranteed:
                      additionalProperties:
                        type: integer
                      type: object
                      description: Its guarantee. It is less than the spec's while the guarantees add up to more
                        than the cluster has.
                    used:
                      additionalProperties:
                        type: integer
                      type: object
                      description: What its pods have or are about to get, and what is reserved for its services.
                    reserved:
                      additionalProperties:
                        type: integer
                      type: object
                      description: The part of `used` that is reserved.
                    borrowed:
                      additionalProperties:
                        type: integer
                      type: object
                      description: The part of `used` that is beyond its guarantee.
                    waiting:
                      additionalProperties:
                        type: integer
                      type: object
                      description: What its waiting work asks for.
                    waitingWorkloads:
                      default: 0
                      description: How many of its workloads wait for accelerators.
                      type: integer
                    waitingSince:
                      format: date-time
                      type: string
                      description: When its longest-waiting job began to wait.
                    acceleratorHours:
                      default: 0
                      description: '`used`, summed over the time that an operator has run since the team was added.'
                      type: number
                    borrowedHours:
                      default: 0
                      description: '`borrowed`, summed likewise.'
                      type: number
                    waitingHours:
                      default: 0
                      description: '`waitingWorkloads`, summed likewise.'
                      type: number
                    recentlyBorrowed:
                      default: 0
                      description: The average of `borrowed`, with a half-life of 6 hours. It affects the queue
                        order.
                      type: number
                  required:
                  - name
                  type: object
                type: array
                description: Each team, in the order of the spec.
              teamsMeteredAt:
                format: date-time
                type: string
                description: When the teams' hours and `recentlyBorrowed` were last brought up to date, which is
                  once a minute.
              conditions:
                description: Ready and Isolated. With closed leaves Drained, with a partition Partitioned, and with
                  teams GuaranteesFit.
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
        - rule: self.metadata.name == 'default'
          message: a cluster has one PlacementPolicy, named default
