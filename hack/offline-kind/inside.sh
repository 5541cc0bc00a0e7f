#!/usr/bin/env bash
# The part of run.sh inside the isolation: readies podman, and points the make variables at the offline images.
set -euo pipefail
# shellcheck source=hack/offline-kind/common.sh
source "$(dirname "$0")/common.sh"

# The processes of an interrupted run are gone, but podman still has their records and volumes.
podman rm --all --force --volumes >/dev/null
podman volume prune --force >/dev/null
"$HERE/images.sh"
podman image prune --force --filter until=1h >/dev/null

cat "$REPO/kind-config.yaml" "$HERE/kind-extra.yaml" >/run/kind-config.yaml
export ENGINE=podman KIND_EXPERIMENTAL_PROVIDER=podman KIND_CONFIG=/run/kind-config.yaml KIND_NODE_IMAGE=$NODE_IMAGE
export IMAGE_BUILD_FLAGS="--network=none --build-arg=BASE=$BASE_IMAGE --build-arg=WHEELS=build/wheels"
exec "$@"
