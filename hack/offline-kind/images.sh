#!/usr/bin/env bash
# Builds a base image and a kind node image from what fetch.sh downloaded. Runs inside isolate.sh.
set -euo pipefail
# shellcheck source=hack/offline-kind/common.sh
source "$(dirname "$0")/common.sh"

TOOLS=$CACHE/tools/bin
WORK=$CACHE/build
ROOT=$WORK/node
ETCD_TAG=3.4.16 # as in kind-extra.yaml

# pack FOLDER NAME [podman import flags]: a folder becomes a one-layer image.
pack() { tar -C "$1" -c . | podman import --quiet "${@:3}" - "$2" >/dev/null; }

# with_libraries FOLDER PROGRAM...: copies programs of the node, and all that they load, into an image's folder.
with_libraries() {
  local file
  for file in "${@:2}" $(chroot "$ROOT" ldd "${@:2}" | grep -oP '/\S+(?= \(0x)' | sort -u); do
    install -D "$ROOT$(chroot "$ROOT" realpath "$file")" "$1$file"
  done
}

# system_image GROUP FOLDER NAME [flags]: an image that nodes of the group import before their kubelet starts.
system_image() {
  pack "$2" localhost/scratchpad --change ENV=PATH=/bin:/usr/sbin "${@:4}"
  mkdir -p "$ROOT/kind/images/$1"
  podman push --quiet localhost/scratchpad "docker-archive:$ROOT/kind/images/$1/${2##*/}.tar:$3"
  podman rmi localhost/scratchpad >/dev/null
}

build_control_plane_images() {
  local program tag
  for program in etcd kube-{apiserver,controller-manager,scheduler}; do
    install -D "$TOOLS/$program" "$WORK/$program/bin/$program"
    with_libraries "$WORK/$program" /usr/bin/true # for the dynamic loader
    tag=v$KUBERNETES_VERSION
    if [[ $program == etcd ]]; then tag=$ETCD_TAG; fi
    system_image control-plane "$WORK/$program" "localhost/k8s/$program:$tag"
  done
}

build_common_images() {
  local name
  install -D "$ROOT/usr/bin/catatonit" "$WORK/pause/pause"
  system_image all "$WORK/pause" localhost/k8s/pause:offline --change 'ENTRYPOINT ["/pause", "-P"]'

  install -D "$TOOLS/kube-proxy" "$WORK/proxy/usr/local/bin/kube-proxy"
  with_libraries "$WORK/proxy" /usr/sbin/xtables-nft-multi "/usr/lib/$(uname -m)-linux-gnu/xtables/libxt_statistic.so"
  (cd "$ROOT" && cp -a --parents usr/lib/*/xtables etc/protocols "$WORK/proxy")
  for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "$WORK/proxy/usr/sbin/$name"; done
  system_image all "$WORK/proxy" "localhost/k8s/kube-proxy:v$KUBERNETES_VERSION"

  # Under the name that the examples ask for.
  install -D "$ROOT/bin/busybox" "$WORK/busybox/bin/busybox"
  chroot "$WORK/busybox" /bin/busybox --install -s /bin
  install -d -m 1777 "$WORK/busybox/tmp"
  system_image all "$WORK/busybox" "$EXAMPLE_IMAGE"

  # This CoreDNS is too old for kubeadm's Corefile, so the shell drops kubeadm's arguments.
  cp -a "$WORK/busybox" "$WORK/coredns"
  cp "$TOOLS/coredns" "$WORK/coredns/bin/"
  cp "$HERE/node/Corefile" "$WORK/coredns/"
  system_image all "$WORK/coredns" localhost/k8s/coredns:offline \
    --change 'ENTRYPOINT ["sh", "-c", "exec coredns -conf /Corefile"]'
}

build_node() {
  local units=$ROOT/etc/systemd/system
  rm -rf "$WORK"
  mkdir -p "$ROOT"
  tar -C "$ROOT" -xf "$CACHE/node-root.tar"
  build_control_plane_images
  build_common_images

  install "$TOOLS"/{kubeadm,kubectl,kubelet} "$ROOT/usr/bin/"
  install "$HERE"/{shield-sysctls.sh,node/*.sh} "$ROOT/usr/local/bin/"
  install -D -m 644 "$HERE/node/containerd.toml" "$ROOT/etc/containerd/config.toml"
  install -D -m 644 "$HERE/node/etcd+json.yaml" "$ROOT/kind/patches/etcd+json.yaml"
  install -m 644 "$HERE/node/kubelet.service" "$units/"
  mkdir -p "$ROOT"/{etc/kubernetes/manifests,etc/cni/net.d,usr/lib/modules}
  printf 'v%s' "$KUBERNETES_VERSION" >"$ROOT/kind/version"

  # A node is privileged: of systemd's boot, which sets sysctls, modules and the clock, only the journal stays.
  find "$units" "$ROOT"/lib/systemd/system/{sysinit,local-fs,multi-user,timers}.target.wants \
    -path '*.wants/*' ! -name 'systemd-journald*' -delete
  printf 'ReadKMsg=no\nAudit=no\n' >>"$ROOT/etc/systemd/journald.conf"
  ln -s /dev/null "$units/systemd-journald-audit.socket"
  : >"$ROOT/etc/machine-id"
  chroot "$ROOT" systemctl --quiet enable containerd kubelet

  pack "$ROOT" "$NODE_IMAGE" --change 'ENTRYPOINT ["/usr/local/bin/boot.sh"]' --change STOPSIGNAL=37 \
    --change ENV=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
  rm -rf "$WORK"
}

build_base() {
  podman import --quiet --change ENV=PATH=/usr/local/bin:/usr/bin:/bin "$CACHE/base-root.tar" "$BASE_IMAGE" >/dev/null
}

EXAMPLE_IMAGE=$(awk '$1 == "image:" { print $2 }' "$REPO/examples/kind/inference.yaml")
cached base-image "$(<"$CACHE/stamps/base-root")" build_base
cached node-image "$EXAMPLE_IMAGE $(realpath "$TOOLS") $(cat "$CACHE/stamps/node-root" "$0" \
  "$HERE"/{shield-sysctls.sh,node/*} | sha256sum)" build_node
