# Written by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferencejobs.leafwise.dev
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: leafwise.dev
  scope: Namespaced
  names:
    kind: InferenceJob
    plural: inferencejobs
    singular: inferencejob
    categories:
    - leafwise
    shortNames:
    - ij
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Replicas
      type: integer
      jsonPath: .spec.replicas
    - name: Ready
      type: integer
      jsonPath: .status.readyReplicas
    - name: Waiting
      type: integer
      jsonPath: .status.waitingReplicas
    - name: Class
      type: string
      jsonPath: .status.class
    - name: Groups
      type: integer
      jsonPath: .status.leafGroups
    - name: Isolated
      type: string
      jsonPath: .status.conditions[?(@.type=="Isolated")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Admitted")].reason
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Admitted")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    schema:
      openAPIV3Schema:
        description: Replicas that serve, packed onto few leaves and away from bulk traffic.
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
            description: Replicas of one server.
            properties:
              replicas:
                default: 1
                description: The number of pods. `kubectl scale`, HPA and KEDA set it.
                maximum: 100000
                minimum: 0
                type: integer
              template:
                description: An ordinary pod template. A change is rolled out.
                properties:
                  metadata:
                    properties:
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    properties:
                      nodeName:
                        type: string
                      restartPolicy:
                        enum:
                        - Always
                        - OnFailure
                        - Never
                        type: string
                      containers:
                        items:
                          properties:
                            name:
                              minLength: 1
                              type: string
                            image:
                              minLength: 1
                              type: string
                          required:
                          - name
                          - image
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        minItems: 1
                        type: array
                    required:
                    - containers
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: 'nodeName bypasses placement: use a nodeSelector or node affinity'
                      rule: '!has(self.nodeName) || self.nodeName == '''''
                required:
                - spec
                type: object
              slo:
                description: The latency that the service promises. With an SLO its pods are in the latency class,
                  and without one they are light.
                properties:
                  latency:
                    description: The bound, such as 200ms.
                    maxLength: 32
                    pattern: ^([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+$
                    type: string
                    x-kubernetes-validations:
                    - message: must be a time above zero, such as 200ms
                      rule: duration(self) > duration('0s')
                  percentile:
                    default: 99
                    description: The share of requests, in percent, that must be within it.
                    exclusiveMaximum: true
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                    maximum: 100
                  metric:
                    default: TimeToFirstToken
                    description: Which latency is meant.
                    enum:
                    - TimeToFirstToken
                    - InterTokenLatency
                    - EndToEndLatency
                    type: string
                  query:
                    maxLength: 2000
                    minLength: 1
                    type: string
                    description: PromQL that gives the percentile in seconds, for a server other than vLLM, SGLang
                      or Triton. The operator runs it only where an administrator allows that.
                required:
                - latency
                type: object
              separation:
                description: 'The least separation from bulk traffic that it accepts, strongest first. The default
                  is the cheapest that the PlacementPolicy sets up: Lane, else Rail, else LeafGroup. None closes
                  no leaf. A change is rolled out.'
                enum:
                - LeafGroup
                - Rail
                - Lane
                - None
                type: string
              reservedReplicas:
                default: 0
                description: Isolated capacity is reserved for this many replicas, or for `replicas` plus a rollout's
                  surge if that is more.
                maximum: 100000
                minimum: 0
                type: integer
              reserveAhead:
                maxLength: 32
                pattern: ^([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+$
                type: string
                x-kubernetes-validations:
                - message: must be a time above zero, such as 200ms
                  rule: duration(self) > duration('0s')
                description: Keep capacity only for the demand that is expected within this time, such as 2h, and
                  at most for reservedReplicas. It looks at most 23 hours ahead. A service that is isolated by whole
                  leaf groups keeps its full reservation.
              minLeafGroups:
                default: 1
                description: New replicas are spread over this many leaf groups if capacity allows. This never makes
                  a replica wait.
                maximum: 1000
                minimum: 1
                type: integer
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
              strategy:
                description: How a new template replaces the old one, as on a Deployment.
                properties:
                  type:
                    default: RollingUpdate
                    description: Replace the pods a few at a time, or all at once.
                    enum:
                    - RollingUpdate
                    - Recreate
                    type: string
                  rollingUpdate:
                    description: The pace of a rollout.
                    properties:
                      maxSurge:
                        default: 25%
                        description: How many pods above `replicas` may exist.
                        maxLength: 8
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a count, or a percentage such as 25%
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^[0-9]+%$'')'
                      maxUnavailable:
                        default: 25%
                        description: How many of `replicas` may be unavailable.
                        maxLength: 8
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a count, or a percentage such as 25%
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^[0-9]+%$'')'
                    type: object
                    x-kubernetes-validations:
                    - message: maxSurge and maxUnavailable cannot both be 0
                      rule: '!(string(self.maxSurge) in [''0'', ''0%''] && string(self.maxUnavailable) in [''0'',
                        ''0%''])'
                type: object
                x-kubernetes-validations:
                - message: rollingUpdate does not go with Recreate
                  rule: self.type == 'RollingUpdate' || !has(self.rollingUpdate)
              minReadySeconds:
                default: 0
                description: How long a new pod must be ready before it counts as available.
                maximum: 2147483647
                minimum: 0
                type: integer
            required:
            - template
            type: object
            x-kubernetes-validations:
            - message: 'replicas keep running: restartPolicy must be Always'
              rule: '!has(self.template.spec.restartPolicy) || self.template.spec.restartPolicy == ''Always'''
            - message: room is reserved only for a service with an slo
              rule: self.reservedReplicas == 0 || has(self.slo)
            - message: reserveAhead keeps up to reservedReplicas, so set that too
              rule: '!has(self.reserveAhead) || self.reservedReplicas > 0'
            - message: only a service with an slo is kept apart from training
              rule: '!has(self.separation) || has(self.slo)'
          status:
            description: How the replicas are doing.
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that the counts are about.
              class:
                enum:
                - Latency
                - Bulk
                - Light
                type: string
                description: The workload's traffic class.
              replicas:
                default: 0
                description: The pods that exist, placed or not.
                type: integer
              readyReplicas:
                default: 0
                description: The pods that are ready.
                type: integer
              updatedReplicas:
                default: 0
                description: The pods that have the current template.
                type: integer
              waitingReplicas:
                default: 0
                description: The pods that have no node yet.
                type: integer
              shortfall:
                description: Why there is no capacity for the pods that wait. The Admitted condition says the same
                  in words.
                properties:
                  summary:
                    description: What is needed, and what there is.
                    type: string
                  nodes:
                    description: The number of nodes in the cluster.
                    type: integer
                  causes:
                    description: The main causes that rule nodes out, largest first.
                    items:
                      description: One cause that rules nodes out.
                      properties:
                        nodes:
                          description: How many nodes it rules out. Each node is counted under the first cause that
                            applies.
                          type: integer
                        cause:
                          description: The cause, worded to follow the count.
                          type: string
                        inTheWay:
                          description: The first few of the workloads, or closed leaves, that are in the way.
                          items:
                            type: string
                          maxItems: 3
                          type: array
                        moreInTheWay:
                          default: 0
                          description: How many more there are.
                          type: integer
                      required:
                      - nodes
                      - cause
                      type: object
                    maxItems: 6
                    type: array
                  moreNodes:
                    type: integer
                    description: How many more nodes would end the wait, where nodes are what is missing.
                required:
                - summary
                - nodes
                type: object
              spareReplicas:
                default: 0
                description: How many more replicas would fit on isolated nodes, after evicting the preemptible
                  jobs that borrow them.
                type: integer
              forecast:
                description: The reservation that reserveAhead gives now, and the forecast's accuracy in the last
                  week.
                properties:
                  replicas:
                    description: Capacity is kept for this many replicas now.
                    type: integer
                  basis:
                    enum:
                    - History
                    - Learning
                    - Surprise
                    - WholeGroups
                    type: string
                    description: 'History when the forecast is in use. The other values say why all of reservedReplicas
                      is kept: Learning until there is a day of history, Surprise for six hours after demand was
                      well above the forecast, and WholeGroups while the replicas have neither a lane nor the latency
                      rails.'
                  hours:
                    description: The hours that had a forecast.
                    type: integer
                  hoursShort:
                    description: The hours in which more replicas were wanted than were expected.
                    type: integer
                  replicaHoursFreed:
                    description: How much less was kept than all of reservedReplicas.
                    type: integer
                  lastSurprise:
                    format: date-time
                    type: string
                    description: The hour of the last surprise.
                  history:
                    description: The current hour, then the most replicas that were wanted in each hour of the three
                      weeks up to it. `4x6` is six hours of 4, and `-` an hour in which no operator ran.
                    type: string
                required:
                - replicas
                - basis
                - hours
                - hoursShort
                - replicaHoursFreed
                - history
                type: object
              leafGroups:
                default: 0
                description: The number of leaf groups that the pods are on.
                type: integer
              selector:
                type: string
                description: The label selector of the pods, for autoscalers.
              conditions:
                description: Admitted, Isolated and Available; where they apply, also Reserved, Spread, Colocated
                  and SLOMet.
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
          message: 'the name is also a label on the pods: use at most 63 characters'
