# Two workers of 8 GPUs: 16 in all, which makes the gang bulk. The ranks meet at the address that Leafwise
# gives them, as torchrun would, and then idle for an hour so that there is something to look at.
apiVersion: leafwise.dev/v1alpha1
kind: TrainingJob
metadata:
  name: pretrain
spec:
  workers: 2
  template:
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: worker
          image: busybox:1.37
          command: [sh, -ec]
          args:
            - |
              if [ "$JOB_COMPLETION_INDEX" = 0 ]; then
                echo "rank 0 on $NODE" > /tmp/index.html
                httpd -p "$MASTER_PORT" -h /tmp
              fi
              until master=$(timeout 3 wget -q -O - "http://$MASTER_ADDR:$MASTER_PORT"); do sleep 1; done
              echo "rank $JOB_COMPLETION_INDEX on $NODE reached $master"
              exec sleep 3600
          env:
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources:
            limits: {nvidia.com/gpu: 8}
