#!/usr/bin/env bash
# Makes the machine-wide sysctls read-only in the caller's mount namespace. A kubelet insists on six of them,
# kernel.panic included, so it is shown private files that already hold the values it wants.
set -euo pipefail

mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net # stays writable: it belongs to the network namespace
mount -o remount,bind,ro /proc/sys

mkdir -p /run/sysctl
while read -r name value; do
  echo "$value" >"/run/sysctl/$name"
  mount --bind "/run/sysctl/$name" "/proc/sys/${name//.//}"
done <<'LIST'
kernel.keys.root_maxbytes 25000000
kernel.keys.root_maxkeys 1000000
kernel.panic 10
kernel.panic_on_oops 1
vm.overcommit_memory 1
vm.panic_on_oom 0
LIST
