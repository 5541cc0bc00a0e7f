# Three one-GPU replicas of a tiny web server. The `slo` makes them latency pods: no bulk gang shares their leaves.
apiVersion: leafwise.dev/v1alpha1
kind: InferenceJob
metadata:
  name: chat
spec:
  replicas: 3
  slo: {latency: 200ms}
  template:
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: server
          image: busybox:1.37
          command: [sh, -ec]
          args:
            - |
              echo "serving from $NODE" | tee /tmp/index.html
              exec httpd -f -p 8000 -h /tmp
          env:
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /, port: http}
          resources:
            limits: {nvidia.com/gpu: 1}
