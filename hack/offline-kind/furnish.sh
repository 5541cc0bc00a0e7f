#!/usr/bin/env bash
# The first process inside isolate.sh: gives the new namespaces private system folders, then runs the command.
set -euo pipefail
# shellcheck source=hack/offline-kind/common.sh
source "$(dirname "$0")/common.sh"

[[ $PPID == 1 && $(ip -oneline link | grep -c ' UP ') == 0 && -z $(ip route) ]] || die "run this through isolate.sh"

# Mounted afresh, these show only our own links and our own branch of the cgroup tree.
umount --recursive /sys
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
while IFS=: read -r _ controller _; do
  case $controller in
    "") mount --mkdir -t cgroup2 cgroup2 /sys/fs/cgroup/unified ;;
    name=*) mount --mkdir -t cgroup -o "none,$controller" cgroup "/sys/fs/cgroup/${controller#name=}" ;;
    *) mount --mkdir -t cgroup -o "$controller" cgroup "/sys/fs/cgroup/$controller" ;;
  esac
done </proc/self/cgroup

for folder in /run /dev/shm /var/log /var/tmp; do mount -t tmpfs tmpfs "$folder"; done
mkdir -p "$HOME" "$CACHE/var-lib"
mount --bind "$CACHE/var-lib" /var/lib # podman's images, kept from run to run
"$HERE/shield-sysctls.sh"

for folder in /etc /usr/lib; do
  layer=/run/overlay$folder
  mkdir -p "$layer"/{upper,work}
  mount -t overlay -o "lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work" overlay "$folder"
done
mkdir -p /usr/lib/modules # kind mounts it into every node
# An address of our own where nothing listens. Podman would swap a loopback one for public name servers.
ip address add 10.200.0.53/32 dev lo
rm -f /etc/resolv.conf
echo "nameserver 10.200.0.53" >/etc/resolv.conf
# Nodes find each other by name, which needs netavark's DNS.
printf '[network]\nnetwork_backend = "netavark"\n' >/etc/containers/containers.conf

mount --make-rshared /
ip link set lo up
exec "$@"
