#!/usr/bin/env bash
# isolate.sh COMMAND...: runs it in private mount, network, PID, IPC, host name and cgroup namespaces, with no
# route out. When the command ends so does the PID namespace, and every container, mount and link with it.
set -euo pipefail
# shellcheck source=hack/offline-kind/common.sh
source "$(dirname "$0")/common.sh"

cgroups=()
child=

# Each is a child of the caller's own cgroup, so the caller's limits still apply.
create_cgroups() {
  local controller path group
  while IFS=: read -r _ controller path; do
    controller=${controller#name=}
    group=/sys/fs/cgroup/${controller:-unified}${path%/}/leafwise-kind-$$
    mkdir "$group"
    cgroups+=("$group")
    if [[ $controller == cpuset ]]; then
      cat "$group/../cpuset.cpus" >"$group/cpuset.cpus"
      cat "$group/../cpuset.mems" >"$group/cpuset.mems"
    fi
  done </proc/self/cgroup
}

# shellcheck disable=SC2329 # the EXIT trap calls it
clean_up() {
  local group
  if [[ -n $child ]]; then kill -KILL "$child" 2>/dev/null || true; fi
  for group in "${cgroups[@]}"; do
    # A cgroup stays busy until the kernel has reaped its last process.
    for _ in {1..150}; do
      find "$group" -depth -type d -delete 2>/dev/null && continue 2
      sleep 0.2
    done
    echo "warning: could not remove $group" >&2
  done
}

[[ $# -gt 0 ]] || die "usage: $0 COMMAND..."
[[ -d /sys/fs/cgroup/memory && -d /sys/fs/cgroup/unified ]] || die "the offline cluster needs hybrid cgroups (v1)"
trap clean_up EXIT
trap 'exit 130' INT TERM HUP
create_cgroups

# In the background, so that a signal is handled at once rather than when the command ends.
(
  for group in "${cgroups[@]}"; do echo "$BASHPID" >"$group/cgroup.procs"; done
  exec unshare --mount --net --pid --ipc --uts --cgroup --fork --kill-child --mount-proc \
    env -i HOME=/run/home TERM="${TERM:-dumb}" LANG=C.UTF-8 OFFLINE_KIND_CACHE="$CACHE" \
    PATH="$CACHE/tools/bin:/usr/sbin:/usr/bin:/sbin:/bin" catatonit -- "$HERE/furnish.sh" "$@"
) <&0 &
child=$!
status=0
wait "$child" || status=$?
child=
exit "$status"
