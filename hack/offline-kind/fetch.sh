#!/usr/bin/env bash
# Downloads all that the offline cluster is made of, from Debian, conda-forge and PyPI.
# It is the only step with a network.
set -euo pipefail
# shellcheck source=hack/offline-kind/common.sh
source "$(dirname "$0")/common.sh"

PYTHON=${PYTHON:-$REPO/.venv/bin/python}
HOST_PACKAGES=(podman netavark aardvark-dns runc catatonit iptables iproute2 mmdebstrap)
TOOLS=(kubernetes-{server,node,client}" ==$KUBERNETES_VERSION" kubernetes-helm kubernetes-kind "etcd 3.4.*" coredns)
BASE_PACKAGES=python3,python3-venv,ca-certificates,iptables,infiniband-diags,lldpd
NODE_PACKAGES=systemd,dbus,containerd,runc,containernetworking-plugins,iptables,iproute2,procps,kmod
NODE_PACKAGES+=,busybox-static,catatonit

install_host_packages() {
  dpkg -s "${HOST_PACKAGES[@]}" &>/dev/null && return
  say "Installing ${HOST_PACKAGES[*]}"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${HOST_PACKAGES[@]}"
}

install_tools() {
  local programs
  programs=$("$PYTHON" -m leafwise.sandbox "${TOOLS[@]}")
  ln -sfn "$(dirname "$programs")" "$CACHE/tools"
}

debian_tar() {
  mmdebstrap --quiet --variant=essential --include="$2" \
    --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' bookworm "$CACHE/$1.tar"
}

requirements() {
  "$PYTHON" - "$REPO/pyproject.toml" <<'PY'
import pathlib, sys, tomllib
config = tomllib.loads(pathlib.Path(sys.argv[1]).read_text())
print(*config["build-system"]["requires"], *config["project"]["dependencies"], sep="\n")
PY
}

download_wheels() {
  rm -rf "$CACHE/wheels"
  # 3.11 is the Python of the base image, whichever one runs pip here.
  "$PYTHON" -m pip download --quiet --only-binary=:all: --python-version=3.11 \
    --dest "$CACHE/wheels" --requirement <(requirements)
}

install_host_packages
install_tools
cached base-root "$BASE_PACKAGES" debian_tar base-root "$BASE_PACKAGES"
cached node-root "$NODE_PACKAGES" debian_tar node-root "$NODE_PACKAGES"
cached wheels "$(requirements)" download_wheels
