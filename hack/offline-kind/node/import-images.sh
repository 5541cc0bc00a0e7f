#!/usr/bin/env bash
# Gives containerd the images that this node would otherwise pull.
set -euo pipefail

groups=(all)
if [[ $HOSTNAME == *-control-plane* ]]; then groups+=(control-plane); fi
for group in "${groups[@]}"; do
  for archive in "/kind/images/$group"/*.tar; do
    [[ -f $archive ]] || continue
    ctr --namespace k8s.io images import "$archive"
    rm "$archive" # once is enough, though the kubelet restarts
  done
done
