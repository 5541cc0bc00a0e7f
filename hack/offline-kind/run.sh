#!/usr/bin/env bash
# run.sh COMMAND...: runs it where `make kind-demo` and `make e2e` work with no container registry.
# Needs root on Debian. Nothing of the cluster outlives the command.
set -euo pipefail
# shellcheck source=hack/offline-kind/common.sh
source "$(dirname "$0")/common.sh"

[[ $# -gt 0 ]] || die "usage: $0 COMMAND..."
[[ $EUID == 0 ]] || die "the offline cluster needs root; with a container registry in reach, use make e2e"
mkdir -p "$CACHE"
exec 9>"$CACHE/lock"
flock --nonblock 9 || die "another offline cluster is using $CACHE"

"$HERE/fetch.sh"
# The Dockerfile can only see wheels that are inside its build context.
rm -rf "$REPO/build/wheels"
mkdir -p "$REPO/build"
cp -r "$CACHE/wheels" "$REPO/build/wheels"
exec "$HERE/isolate.sh" "$HERE/inside.sh" "$@"
