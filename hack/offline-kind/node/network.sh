#!/usr/bin/env bash
# A pod network with no daemon: the node whose address ends in N gives its pods 10.244.N.0/24, so every
# node can work out every route by itself.
set -euo pipefail

address=$(ip -4 -oneline address show eth0 | awk '{ sub("/.*", "", $4); print $4 }')
own=${address##*.}

for peer in {2..254}; do
  if [[ $peer != "$own" ]]; then echo "route replace 10.244.$peer.0/24 via ${address%.*}.$peer"; fi
done | ip -batch -
echo 1 >/proc/sys/net/ipv4/ip_forward

cat >/etc/cni/net.d/10-pods.conflist <<JSON
{
  "cniVersion": "0.4.0",
  "name": "pods",
  "plugins": [{
    "type": "ptp",
    "ipam": {"type": "host-local", "subnet": "10.244.$own.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
  }]
}
JSON
