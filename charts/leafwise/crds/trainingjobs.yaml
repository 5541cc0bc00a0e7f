# Written by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainingjobs.leafwise.dev
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: leafwise.dev
  scope: Namespaced
  names:
    kind: TrainingJob
    plural: trainingjobs
    singular: trainingjob
    categories:
    - leafwise
    shortNames:
    - tj
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Workers
      type: integer
      jsonPath: .spec.workers
    - name: Class
      type: string
      jsonPath: .status.class
    - name: Groups
      type: integer
      jsonPath: .status.leafGroups
    - name: Isolated
      type: string
      jsonPath: .status.conditions[?(@.type=="Isolated")].status
    - name: Restarts
      type: integer
      jsonPath: .status.restarts
    - name: In-line
      type: integer
      jsonPath: .status.queuePosition
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Admitted")].reason
    - name: Estimated-start
      type: string
      jsonPath: .status.estimatedStartTime
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Admitted")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: A gang of workers, placed whole, compact and in rank order.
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
            description: Workers that start together or not at all.
            properties:
              workers:
                description: The number of pods.
                maximum: 5000
                minimum: 1
                type: integer
              template:
                description: An ordinary pod template. The job's priority is its priorityClassName.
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
              workerContainers:
                items:
                  maxLength: 63
                  type: string
                maxItems: 64
                minItems: 1
                type: array
                description: The containers whose exit decides whether the worker has succeeded or failed. The others
                  are sidecars, and are stopped when the job ends. The default is those that ask for accelerators
                  or DRA claims, or else the default or first container.
                x-kubernetes-list-type: set
              topology:
                description: What the gang needs of the fabric. The tightest placement is always preferred.
                properties:
                  required:
                    enum:
                    - Leaf
                    - Spine
                    - NVLinkDomain
                    type: string
                    description: The gang waits until it fits in one domain of this level. Leaf means one leaf group.
                  segmentSize:
                    maximum: 5000
                    minimum: 1
                    type: integer
                    description: The ranks are divided into consecutive segments of this size, each within one leaf
                      group. The last segment may be smaller.
                  segmentLevel:
                    enum:
                    - Leaf
                    - NVLinkDomain
                    type: string
                    description: NVLinkDomain keeps each segment inside one NVLink domain too. The default is Leaf.
                type: object
                x-kubernetes-validations:
                - message: segmentLevel needs a segmentSize
                  rule: '!has(self.segmentLevel) || has(self.segmentSize)'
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
              traffic:
                description: What the job sends.
                properties:
                  class:
                    default: Auto
                    description: Auto makes a gang of two or more workers bulk when it asks for enough accelerators
                      in all.
                    enum:
                    - Auto
                    - Bulk
                    type: string
                  collective:
                    enum:
                    - AllReduce
                    - AllGather
                    - ReduceScatter
                    - AllToAll
                    type: string
                    description: What the workers do with their data in each step. The default is AllReduce.
                  communicators:
                    enum:
                    - PerJob
                    - PerGPU
                    type: string
                    description: PerJob, the default, is one collective over all of a node's GPUs. PerGPU is one
                      for each GPU of a node, as with tensor parallelism inside it. A PerGPU job slows down far
                      more when it gives up a rail.
                  bytesPerStep:
                    maxLength: 32
                    pattern: ^[0-9]+(\.[0-9]+)?([kMGTP]|[KMGTP]i|[eE][+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of bytes from 1 to 1Pi, such as 28Gi
                      rule: isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('1')) && !quantity(string(self)).isGreaterThan(quantity('1Pi'))
                    description: 'One rank''s whole buffer, as nccl-tests counts its size: for data parallelism,
                      the gradients. With it, the status shows a prediction.'
                  computePerStep:
                    maxLength: 32
                    pattern: ^([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+$
                    type: string
                    x-kubernetes-validations:
                    - message: must be a time above zero, such as 200ms
                      rule: duration(self) > duration('0s')
                    description: The time of a step that is not spent on the collective. Without it, the job counts
                      as always sending.
                type: object
              maxRestarts:
                default: 3
                description: How many times the gang is restarted after a worker fails. A lost node, a drain or
                  a preemption does not count.
                maximum: 1000
                minimum: 0
                type: integer
              maxRuntimeSeconds:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: The job fails after this much running time, summed over attempts.
              noRetryExitCodes:
                description: A worker that exits with one of these fails the job at once.
                items:
                  maximum: 255
                  minimum: 1
                  type: integer
                maxItems: 255
                type: array
                x-kubernetes-list-type: set
              preemptible:
                default: false
                description: The job may borrow capacity that is reserved for inference or held for a larger gang,
                  and is evicted when that capacity is needed.
                type: boolean
              suspend:
                default: false
                description: Stops the workers and frees their nodes, until this is set to false.
                type: boolean
              ttlSecondsAfterFinished:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: The job is deleted, with its pods and their logs, this long after it has succeeded
                  or failed.
            required:
            - workers
            - template
            type: object
            x-kubernetes-validations:
            - message: 'workers run to an end: leave out restartPolicy Always'
              rule: '!has(self.template.spec.restartPolicy) || self.template.spec.restartPolicy != ''Always'''
          status:
            description: What has become of the job.
            properties:
              phase:
                enum:
                - Pending
                - Running
                - Suspended
                - Succeeded
                - Failed
                type: string
                description: The job's phase.
              class:
                enum:
                - Latency
                - Bulk
                - Light
                type: string
                description: The workload's traffic class.
              attempt:
                default: 0
                description: How many times the job has been admitted. The current Job is named NAME-ATTEMPT.
                type: integer
              restarts:
                default: 0
                description: The restarts that count against maxRestarts.
                type: integer
              runtimeSeconds:
                default: 0
                description: The running time of the attempts that have ended.
                type: integer
              leafGroups:
                type: integer
                description: The number of leaf groups that the workers are on.
              spines:
                type: integer
                description: The number of spines that the workers are under.
              prediction:
                description: The traffic model's prediction. It needs spec.traffic.bytesPerStep, two or more nodes,
                  and a Fabric that states its rate.
                properties:
                  collectiveTime:
                    description: The time of one collective, if those of the jobs that share its links run at the
                      same moment.
                    type: string
                  bestCollectiveTime:
                    description: Its time on as many fully cabled nodes of one leaf group, with no link shared.
                      They are split evenly over as many NVLink domains as the job has.
                    type: string
                  slowdownPercent:
                    description: How much longer collectiveTime is than bestCollectiveTime.
                    type: integer
                  stepTime:
                    description: collectiveTime plus computePerStep.
                    type: string
                required:
                - collectiveTime
                - bestCollectiveTime
                - slowdownPercent
                - stepTime
                type: object
              queuePosition:
                type: integer
                description: The job's position in the queue, from 1, while it waits for other jobs to end.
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
              estimatedStartTime:
                format: date-time
                type: string
                description: The latest time at which the job will start, if nothing overtakes it. It is set only
                  if the jobs that block it have runtime limits.
              startTime:
                format: date-time
                type: string
                description: When all pods of the current attempt were bound.
              completionTime:
                format: date-time
                type: string
                description: When the job succeeded or failed.
              lastFailure:
                description: The worker that failed first, in the latest attempt that ended with a worker's failure.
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
              conditions:
                description: Admitted, Isolated and Suspended; Diagnosed with telemetry; at the end Complete or
                  Failed.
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
        - rule: size(self.metadata.name) <= 52 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
          message: 'the name also names a Service and the workers'' hosts: use at most 52 lower-case letters, digits
            and hyphens, and start with a letter'
        - rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in [''Pending'', ''Suspended'']
            || (has(self.spec.workers) == has(oldSelf.spec.workers) && (!has(self.spec.workers) || self.spec.workers
            == oldSelf.spec.workers))'
          message: spec.workers can change only while the job is Pending or Suspended
        - rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in [''Pending'', ''Suspended'']
            || (has(self.spec.template) == has(oldSelf.spec.template) && (!has(self.spec.template) || self.spec.template
            == oldSelf.spec.template))'
          message: spec.template can change only while the job is Pending or Suspended
        - rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in [''Pending'', ''Suspended'']
            || (has(self.spec.topology) == has(oldSelf.spec.topology) && (!has(self.spec.topology) || self.spec.topology
            == oldSelf.spec.topology))'
          message: spec.topology can change only while the job is Pending or Suspended
        - rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in [''Pending'', ''Suspended'']
            || (has(self.spec.network) == has(oldSelf.spec.network) && (!has(self.spec.network) || self.spec.network
            == oldSelf.spec.network))'
          message: spec.network can change only while the job is Pending or Suspended
        - rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in [''Pending'', ''Suspended'']
            || (has(self.spec.traffic) == has(oldSelf.spec.traffic) && (!has(self.spec.traffic) || self.spec.traffic
            == oldSelf.spec.traffic))'
          message: spec.traffic can change only while the job is Pending or Suspended
        - rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in [''Pending'', ''Suspended'']
            || (has(self.spec.preemptible) == has(oldSelf.spec.preemptible) && (!has(self.spec.preemptible) || self.spec.preemptible
            == oldSelf.spec.preemptible))'
          message: spec.preemptible can change only while the job is Pending or Suspended
        - rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in [''Pending'', ''Suspended'']
            || !has(oldSelf.spec.maxRuntimeSeconds) || (has(self.spec.maxRuntimeSeconds) && self.spec.maxRuntimeSeconds
            <= oldSelf.spec.maxRuntimeSeconds)'
          message: 'other jobs count on spec.maxRuntimeSeconds: suspend the job to raise it'
        - rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || !(oldSelf.status.phase in [''Succeeded'',
            ''Failed'']) || (has(self.spec.workers) == has(oldSelf.spec.workers) && (!has(self.spec.workers) ||
            self.spec.workers == oldSelf.spec.workers) && has(self.spec.template) == has(oldSelf.spec.template)
            && (!has(self.spec.template) || self.spec.template == oldSelf.spec.template) && has(self.spec.workerContainers)
            == has(oldSelf.spec.workerContainers) && (!has(self.spec.workerContainers) || self.spec.workerContainers
            == oldSelf.spec.workerContainers) && has(self.spec.topology) == has(oldSelf.spec.topology) && (!has(self.spec.topology)
            || self.spec.topology == oldSelf.spec.topology) && has(self.spec.network) == has(oldSelf.spec.network)
            && (!has(self.spec.network) || self.spec.network == oldSelf.spec.network) && has(self.spec.traffic)
            == has(oldSelf.spec.traffic) && (!has(self.spec.traffic) || self.spec.traffic == oldSelf.spec.traffic)
            && has(self.spec.maxRestarts) == has(oldSelf.spec.maxRestarts) && (!has(self.spec.maxRestarts) || self.spec.maxRestarts
            == oldSelf.spec.maxRestarts) && has(self.spec.maxRuntimeSeconds) == has(oldSelf.spec.maxRuntimeSeconds)
            && (!has(self.spec.maxRuntimeSeconds) || self.spec.maxRuntimeSeconds == oldSelf.spec.maxRuntimeSeconds)
            && has(self.spec.noRetryExitCodes) == has(oldSelf.spec.noRetryExitCodes) && (!has(self.spec.noRetryExitCodes)
            || self.spec.noRetryExitCodes == oldSelf.spec.noRetryExitCodes) && has(self.spec.preemptible) == has(oldSelf.spec.preemptible)
            && (!has(self.spec.preemptible) || self.spec.preemptible == oldSelf.spec.preemptible) && has(self.spec.suspend)
            == has(oldSelf.spec.suspend) && (!has(self.spec.suspend) || self.spec.suspend == oldSelf.spec.suspend))'
          message: 'the job has ended, so an edit cannot take effect: delete it and apply it again'
