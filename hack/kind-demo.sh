#!/usr/bin/env bash
# kind-demo.sh cluster | chart | examples | down: Leafwise on a kind cluster. Run it as `make kind-demo`.
# Every step can be repeated, so running it again puts the current code on the same cluster.
set -euo pipefail
cd "$(dirname "$0")/.."

CLUSTER=leafwise # examples/kind/fabric.yaml names the nodes, and kind names them after the cluster
CONTEXT=kind-$CLUSTER
GPUS_PER_WORKER=8
export KIND_EXPERIMENTAL_PROVIDER=${ENGINE:?run this through make}

say() { printf '\n==> %s\n' "$*"; }
die() { echo "error: $*" >&2; exit 1; }
# Always by name: the current context may be a real cluster.
kube() { kubectl --context "$CONTEXT" "$@"; }

check_tools() {
  local tool
  for tool in "$@"; do
    command -v "$tool" >/dev/null || die "$tool is not installed; this needs docker or podman, kind, kubectl and helm"
  done
}

create_cluster() {
  if [[ -n $(kind get nodes --name "$CLUSTER" 2>/dev/null) ]]; then
    kind export kubeconfig --name "$CLUSTER"
  else
    kind create cluster --name "$CLUSTER" --config "${KIND_CONFIG:-kind-config.yaml}" \
      ${KIND_NODE_IMAGE:+--image "$KIND_NODE_IMAGE"}
  fi
  kube wait nodes --all --for=condition=Ready --timeout=5m
}

# Through an archive, as `kind load docker-image` does not work with podman.
load_image() (
  folder=$(mktemp -d)
  trap 'rm -rf "$folder"' EXIT
  "$ENGINE" save --output "$folder/image.tar" "$IMAGE"
  kind load image-archive --name "$CLUSTER" "$folder/image.tar"
)

# A kubelet accounts for an extended resource that has no device plugin, and gives the container nothing for it.
add_pretend_gpus() {
  local node gpus="{\"nvidia.com/gpu\": \"$GPUS_PER_WORKER\"}"
  for node in $(kube get nodes --selector '!node-role.kubernetes.io/control-plane' --output name); do
    kube patch "$node" --subresource=status --type=merge \
      --patch "{\"status\": {\"capacity\": $gpus, \"allocatable\": $gpus}}"
  done
}

install_chart() {
  # Helm leaves existing CRDs as they are.
  if kube get crd fabrics.leafwise.dev &>/dev/null; then kube apply --server-side --force-conflicts -f crds/; fi
  # The tag stays the same from build to build; the annotation restarts the operator when the image is new.
  helm upgrade --install leafwise charts/leafwise --kube-context "$CONTEXT" --wait --timeout 5m \
    --namespace leafwise-system --create-namespace \
    --set-string "image.repository=${IMAGE%:*},image.tag=${IMAGE##*:}" \
    --set-string "podAnnotations.image-id=$("$ENGINE" image inspect --format '{{.Id}}' "$IMAGE")" >/dev/null
  kube --namespace leafwise-system get pods
}

# run_example FILE LABEL COUNT. `kubectl wait` alone would not wait for pods that do not exist yet.
run_example() {
  local deadline=$((SECONDS + 180))
  kube apply -f "$1"
  until (($(kube get pods --selector "$2" --output name | wc -l) >= $3)); do
    if ((SECONDS > deadline)); then
      kube describe -f "$1" >&2
      die "$1 got no pods; see kubectl --context $CONTEXT -n leafwise-system logs deployment/leafwise"
    fi
    sleep 1
  done
  kube wait pods --selector "$2" --for=condition=Ready --timeout=3m
}

show_placement() {
  local pod node
  kube get inferencejobs,trainingjobs
  printf '\n%-28s %-18s %s\n' POD NODE LEAVES
  kube get pods --no-headers --output custom-columns=:.metadata.name,:.spec.nodeName | while read -r pod node; do
    printf '%-28s %-18s %s\n' "$pod" "$node" "$(kube get node "$node" --ignore-not-found --output \
      'jsonpath={.metadata.labels.leafwise\.dev/rail-0} {.metadata.labels.leafwise\.dev/rail-1}')"
  done
}

cluster() {
  check_tools "$ENGINE" kind kubectl helm
  say "Starting the kind cluster"
  create_cluster
  say "Giving each worker $GPUS_PER_WORKER pretend GPUs"
  add_pretend_gpus
}

chart() {
  say "Building $IMAGE"
  make --no-print-directory image
  say "Loading the image"
  load_image
  say "Installing the chart"
  install_chart
}

examples() {
  say "Applying a Fabric"
  kube apply -f examples/kind/fabric.yaml
  say "Running the examples"
  run_example examples/kind/inference.yaml leafwise.dev/inference-job=chat 3
  run_example examples/kind/training.yaml leafwise.dev/training-job=pretrain 2
  say "Who runs where"
  show_placement
  printf '\nLook around with kubectl --context %s. To delete the cluster: make kind-down\n' "$CONTEXT"
}

case ${1:-} in
  cluster | chart | examples) "$1" ;;
  down) check_tools "$ENGINE" kind && kind delete cluster --name "$CLUSTER" ;;
  *) die "usage: $0 cluster|chart|examples|down" ;;
esac
