"""Cables from the topology labels that a cloud, or a tool such as topograph, has put on the nodes."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import takewhile

from leafwise.api.fabric import NodeLabels, Preset
from leafwise.discovery.cables import CableSurvey, HostCable, Uplink
from leafwise.discovery.paths import SwitchPath, completed, is_placeholder, name_switches, uplinks

Labels = Mapping[str, str]
Keys = tuple[str, ...]
"""The leaf's key first, then each tier above."""


def _keys(prefix: str, *names: str) -> Keys:
    return tuple(prefix + name for name in names)


_MOST_TIERS = 10
_EKS_LAYERS = _keys("topology.k8s.aws/network-node-layer-", *map(str, range(_MOST_TIERS, 0, -1)))
_COREWEAVE = ("backend.coreweave.cloud/", "ib.coreweave.cloud/")
_COREWEAVE_PORT = re.compile(r"(?:backend|ib)\.coreweave\.cloud/neighbors\.current\.(.+)\.device")
# Where a preset's labels have changed over time, the newest come first.
_PRESETS: dict[Preset, tuple[Keys, ...]] = {
    Preset.TOPOGRAPH: (
        _keys("fabric.topograph.run/tier-", *map(str, range(_MOST_TIERS))),
        _keys("network.topology.nvidia.com/", "leaf", "spine", "core"),
        _keys("network.topology.nvidia.com/", "block", "spine", "datacenter"),
    ),
    # Its `host` is one machine. As a leaf it would isolate nothing.
    Preset.GKE: (_keys("cloud.google.com/gce-topology-", "subblock", "block"),),
    # The deepest layer that a node has is its leaf.
    Preset.EKS: tuple(_EKS_LAYERS[skipped:] for skipped in range(_MOST_TIERS)),
    Preset.AKS: (_keys("ib/", "torset", "pkey"),),
    Preset.OCI: (_keys("oci.oraclecloud.com/rdma.", "local_block_id", "network_block_id", "hpc_island_id"),),
    Preset.COREWEAVE: tuple(_keys(prefix, "leafgroup", "superpod", "fabric") for prefix in _COREWEAVE),
    Preset.NEBIUS: (_keys("topology.nebius.com/", "tier-1", "tier-2", "gpu-cluster-id"),),
}


def keys_sought(source: NodeLabels) -> list[str]:
    """For a person. A node needs one of these; those of the tiers above are optional."""
    if source.preset is Preset.EKS:
        return [f"{_EKS_LAYERS[-1]}, -2, -3, ..."]
    return [f"{keys[0]} (under {', '.join(keys[1:3])})" if keys[1:] else keys[0] for keys in _schemes(source)]


def read(
    source: NodeLabels, nodes: Mapping[str, Labels], earlier: Mapping[str, tuple[str, str]]
) -> CableSurvey:
    """``earlier`` has the leaf and the spine that we have labelled a node with so far."""
    schemes = _schemes(source)
    found = {node: path for node, labels in nodes.items() if (path := _path(schemes, labels))}
    whole = completed(set(found.values()))
    paths = {node: whole[path] for node, path in found.items()}
    votes = Counter(
        (paths[node][tier:], label)
        for node in sorted(paths.keys() & earlier.keys())
        for tier, label in enumerate(earlier[node][: len(paths[node])])
    )
    names = name_switches(paths.values(), (vote for vote, _ in votes.most_common()))
    ports = _coreweave_ports(nodes, paths, names) if source.preset is Preset.COREWEAVE else {}
    cables = [HostCable(node, "", names[path]) for node, path in paths.items() if node not in ports]
    parents: dict[str, Counter[str]] = defaultdict(Counter)
    for node, own in sorted(ports.items()):
        for device, leaf in own:
            cables.append(HostCable(node, device, leaf))
            if above := paths.get(node, ())[1:]:
                parents[leaf][names[above]] += 1
    leaf_uplinks = (Uplink(leaf, above.most_common(1)[0][0]) for leaf, above in parents.items())
    return CableSurvey(cables=(*cables, *leaf_uplinks, *uplinks(names)))


def _schemes(source: NodeLabels) -> tuple[Keys, ...]:
    return _PRESETS[source.preset] if source.preset else (tuple(filter(None, (source.leaf, source.spine))),)


def _path(schemes: tuple[Keys, ...], labels: Labels) -> SwitchPath:
    """It ends at a placeholder, or the tier above that would be taken for the one that is not known."""
    keys = next((keys for keys in schemes if keys and not is_placeholder(labels.get(keys[0], ""))), ())
    names = filter(None, map(labels.get, keys))
    return tuple(takewhile(lambda name: not is_placeholder(name), names))


def _coreweave_ports(
    nodes: Mapping[str, Labels], paths: Mapping[str, SwitchPath], names: Mapping[SwitchPath, str]
) -> dict[str, tuple[tuple[str, str], ...]]:
    """Each node's devices with their leaves. One that names only its group is cabled like most in it, or
    where none there names a port, has the usual devices all on the group."""
    ports = {}
    in_group: dict[SwitchPath, Counter[tuple[tuple[str, str], ...]]] = defaultdict(Counter)
    for node, labels in sorted(nodes.items()):
        own = {}
        for key, leaf in labels.items():
            match = _COREWEAVE_PORT.match(key)
            if match and not is_placeholder(leaf):
                own[match[1]] = leaf
        if own:
            ports[node] = tuple(sorted(own.items()))
            in_group[paths.get(node, ())][ports[node]] += 1
    if not ports:
        return {}
    usual = Counter(tuple(device for device, _ in own) for own in ports.values()).most_common(1)[0][0]
    for path in set(paths.values()) - in_group.keys():
        in_group[path][tuple((device, names[path]) for device in usual)] = 1
    return {node: in_group[path].most_common(1)[0][0] for node, path in paths.items()} | ports
