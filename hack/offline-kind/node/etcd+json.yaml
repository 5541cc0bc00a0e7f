# kubeadm probes /livez and /readyz, which etcd 3.4 does not serve.
- {op: replace, path: /spec/containers/0/startupProbe/httpGet/path, value: /health}
- {op: replace, path: /spec/containers/0/readinessProbe/httpGet/path, value: /health}
- {op: replace, path: /spec/containers/0/livenessProbe/httpGet/path, value: /health}
