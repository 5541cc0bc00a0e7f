# shellcheck shell=bash disable=SC2034
# Sourced by the scripts of this folder.

HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
REPO=$(cd "$HERE/../.." && pwd)
CACHE=${OFFLINE_KIND_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/leafwise/offline-kind}
KUBERNETES_VERSION=1.34.3
BASE_IMAGE=localhost/offline-base:latest
NODE_IMAGE=localhost/offline-node:latest

say() { echo "==> $*" >&2; }
die() { echo "error: $*" >&2; exit 1; }

# cached NAME RECIPE COMMAND...: runs the command, unless it last succeeded with the same recipe.
cached() {
  local stamp=$CACHE/stamps/$1 recipe=$2
  [[ -f $stamp && $(<"$stamp") == "$recipe" ]] && return
  say "Preparing $1"
  mkdir -p "$CACHE/stamps"
  rm -f "$stamp"
  "${@:3}"
  echo "$recipe" >"$stamp"
}
