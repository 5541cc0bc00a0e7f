# The conformance suite against other projects' released controllers, on kind with simulated GPU nodes.
name: Conformance

on:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

env:
  KUBERAY: v1.6.2
  KUEUE: v0.19.2
  LWS: v0.9.0
  MPI_OPERATOR: v0.8.0
  TRAINER: v2.2.1
  TRAINING_OPERATOR: v1.9.3

jobs:
  conformance:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # training-operator and mpi-operator each have an MPIJob CRD, so they cannot share a cluster.
        include:
          - controllers: current
            kinds: TrainingJob,Job,StatefulSet,JobSet,TrainJob,MPIJob,LeaderWorkerSet,RayCluster,RayJob,RayService
          - controllers: training-operator
            kinds: PyTorchJob,TFJob,JAXJob
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - name: Install kind and kubectl
        run: |
          make setup
          .venv/bin/python -m leafwise.sandbox kubernetes-kind 'kubernetes-client 1.34.*' >>"$GITHUB_PATH"
      - run: kind create cluster --config tests/conformance/kind.yaml --kubeconfig "$RUNNER_TEMP/kubeconfig" --wait 3m
      - name: Install the controllers
        env:
          KUBECONFIG: ${{ runner.temp }}/kubeconfig
          CONTROLLERS: ${{ matrix.controllers }}
        run: |
          apply() { kubectl apply --server-side --force-conflicts "$@"; }
          sigs=https://github.com/kubernetes-sigs
          curl --fail --location --output kueue.yaml "$sigs/kueue/releases/download/$KUEUE/manifests.yaml"
          if [ "$CONTROLLERS" = current ]; then
            apply -k "github.com/kubeflow/trainer/manifests/overlays/manager?ref=$TRAINER" # It brings JobSet.
            apply -f "$sigs/lws/releases/download/$LWS/manifests.yaml"
            apply -f "https://raw.githubusercontent.com/kubeflow/mpi-operator/$MPI_OPERATOR/deploy/v2beta1/mpi-operator.yaml"
            apply -k "github.com/ray-project/kuberay/ray-operator/config/default?ref=$KUBERAY"
          else
            apply -k "github.com/kubeflow/trainer/manifests/overlays/standalone?ref=$TRAINING_OPERATOR"
            # Kueue does not manage these kinds unless it is told to.
            sed -i -E 's#^( *- )"kubeflow.org/mpijob"#\1"kubeflow.org/pytorchjob"\n\1"kubeflow.org/tfjob"\n\1"kubeflow.org/jaxjob"#' kueue.yaml
          fi
          apply -f kueue.yaml
          kubectl wait deployments --all --all-namespaces --for=condition=Available --timeout=10m
          kubectl cordon kind-control-plane # The tests' pods belong on the simulated nodes.
      - run: make conformance CLUSTER="$RUNNER_TEMP/kubeconfig"
        env:
          LEAFWISE_KINDS: ${{ matrix.kinds }}
