# The operator's image, and the kind cluster that runs it. docs/install.md describes the targets and variables.

# A docker command with no daemon behind it does not count.
ENGINE ?= $(shell docker info >/dev/null 2>&1 && echo docker || echo podman)
IMAGE ?= localhost/leafwise:$(shell sed -n 's/^appVersion: "\(.*\)"/\1/p' charts/leafwise/Chart.yaml)
IMAGE_BUILD_FLAGS ?=
E2E_PYTEST = env LEAFWISE_E2E=1 $(BIN)/python -m pytest tests/e2e -v --durations=5

.PHONY: image kind-cluster kind-chart kind-demo kind-down e2e e2e-offline

# Build the operator's image, named by IMAGE.
image:
	$(ENGINE) build $(IMAGE_BUILD_FLAGS) --tag $(IMAGE) .

# Start a kind cluster whose workers have pretend GPUs.
kind-cluster:
	ENGINE=$(ENGINE) hack/kind-demo.sh cluster

# Build the image, and install or upgrade the chart there.
kind-chart: kind-cluster
	ENGINE=$(ENGINE) IMAGE=$(IMAGE) hack/kind-demo.sh chart

# Also run the examples, and leave it all up.
kind-demo: kind-chart
	ENGINE=$(ENGINE) hack/kind-demo.sh examples

# Delete the cluster of kind-demo.
kind-down:
	ENGINE=$(ENGINE) hack/kind-demo.sh down

# Install, upgrade and uninstall the chart on a throw-away kind cluster.
e2e: setup
	$(E2E_PYTEST)

# The same with no container registry, as root on Debian.
e2e-offline: setup
	PYTHON=$(BIN)/python hack/offline-kind/run.sh $(E2E_PYTEST)
