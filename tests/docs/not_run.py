"""The manual's commands that the local control plane cannot run, by how they begin. All others must work."""

# `make e2e` runs these, on kind.
ON_KIND = ("make kind-cluster", "make kind-chart", "make kind-demo", "make kind-down")

NOT_RUN = {
    **dict.fromkeys(ON_KIND, "needs a container engine"),
    "make image": "needs a container engine; `make e2e` builds the image",
    "docker push": "needs a registry",
    "hack/offline-kind/run.sh": "needs root and a container engine; `make e2e-offline` runs it",
    "pip install .": "needs the network; the tests run on that install",
    "python3 -m venv": "needs the network; `make setup` does it",
    "pip download": "needs the network",
    "curl -LO": "needs the network; the tests read their own copy",
    "make setup && .venv/bin/pip install torch": "needs the network; .ci/run does it",
    "make test": "is what runs this",
    "make demo": "stays up; tests/sandbox and the walk on Selene start its command",
    "leafwise dashboard": "stays up, on a fixed port; tests/views serves the page",
    "leafwise simulate --fabric fabric.yaml": "too slow; the page's other runs and tests/simulation cover it",
    "leafwise simulate --fabric dump.txt --seed 1": "too slow, likewise",
    "make bench": "takes hours",
    "sudo .venv/bin/python -m benchmarks.lab": "needs root and a quiet machine; see tests/traffic",
    "sudo ibnetdiscover": "needs InfiniBand; tests/discovery runs it on ibsim",
    "mkdir lldp; for host in": "needs hosts to log in to",
    "sacct": "needs Slurm",
    "kubectl logs": "needs a kubelet; tests/e2e reads the examples' logs",
    "leafwise telemetry --prometheus-url http://localhost:9090": "needs Prometheus; see tests/telemetry",
}
