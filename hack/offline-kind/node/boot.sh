#!/usr/bin/env bash
# A node's entry point.
set -euo pipefail

# A privileged container gets a fresh, writable /proc/sys, so the shield must go up again before systemd starts.
shield-sysctls.sh
mount -o remount,bind,ro /sys
mount --make-rshared /

# The kubelet wants its cgroup root in every hierarchy, also those that systemd does not manage.
for hierarchy in /sys/fs/cgroup/*/; do mkdir -p "$hierarchy/kubelet.slice"; done
for file in cpuset.cpus cpuset.mems; do
  cat "/sys/fs/cgroup/cpuset/$file" >"/sys/fs/cgroup/cpuset/kubelet.slice/$file"
done

network.sh
exec /lib/systemd/systemd
