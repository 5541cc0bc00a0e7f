"""The whole cluster as one document, which `map` prints and the dashboard draws."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from leafwise.api.base import Json
from leafwise.api.network import TrafficClass
from leafwise.api.training import Level
from leafwise.fabric.graph import FabricGraph
from leafwise.fabric.names import natural_key
from leafwise.placement.demands import Gang, PodSet
from leafwise.placement.fit.devices import Claims
from leafwise.placement.fit.gpus import Amount, GpuKind, node_gpus, pod_gpus, shown
from leafwise.placement.fit.requirements import Node, PodRequirements, Toleration, refusal
from leafwise.placement.result import PendingReason
from leafwise.placement.snapshot.allocations import (
    FOR_NON_PREEMPTIBLE,
    FOR_PREEMPTIBLE,
    PRESENT,
    RESERVED,
    SERVING,
)
from leafwise.placement.snapshot.cells import NodeState
from leafwise.placement.snapshot.wiring import COMPUTE_ONLY, Footprint, Leaf, NetworkUse
from leafwise.placement.topology.gangs import most_that_fit
from leafwise.placement.topology.sharing import shared_leaves
from leafwise.records.devices.wants import AllAccelerators
from leafwise.records.objects import timestamp
from leafwise.views.report import Report, WorkloadReport, brief, workload_of
from leafwise.views.splits import least_bulk_use, leaves_shared_by_lane, split_groups
from leafwise.views.teams import fencing_rows, team_rows
from leafwise.workload.conditions import LINKS_HEALTHY

USES = ("serving", "training", "light", "reserved", "held", "free", "unavailable")
# The page and scripts add up the nodes, and must come to the totals that are shown.
_NODE_DECIMALS = 8
_USE_OF = {TrafficClass.LATENCY: "serving", TrafficClass.BULK: "training", TrafficClass.LIGHT: "light"}


class Gpus(dict[str, float]):
    """GPU counts by use, as they are shown. It keeps the exact amounts, so that no sum adds up roundings."""

    def __init__(self, exact: dict[str, Amount], decimals: int = 2) -> None:
        super().__init__({use: shown(amount, decimals) for use, amount in exact.items()})
        self.exact = exact


def overview(report: Report) -> Json:
    tolerations = tuple(Toleration(key, "Exists") for key in report.cache.settings.accelerators)
    states = [state for cell in report.snapshot.cells.values() for state in cell.nodes.values()]
    states.sort(key=lambda state: natural_key(state.node.name))
    nodes = {state.node.name: _node(report, state, tolerations) for state in states}
    _mark_barred(report, nodes)
    unwired = [s.node.name for s in states if node_gpus(s.node) and not report.wiring.site(s.node.name).ports]
    footprints = {name: report.footprint(workload.allocations) for name, workload in report.workloads.items()}
    graphs = sorted(report.wiring.graphs, key=lambda graph: (graph.role != "Compute", graph.name))
    return {
        "gpus": total(nodes.values()),
        "gpuTypes": _gpu_types(states),
        "largestGang": _largest_gang(report, [state.node for state in states], tolerations),
        "fabrics": [_fabric(report, graph, nodes, footprints) for graph in graphs],
        "problems": _problems(report),
        "policyProblems": _policy_problems(report),
        "unwiredNodes": [nodes[name] for name in unwired],
        "workloads": [summary(workload) for workload in report.workloads.values()],
        "teams": team_rows(report),
        "fencing": fencing_rows(report),
    }


def total(parts: Iterable[Json]) -> Gpus:
    """The sum of the parts' GPU counts, by use."""
    counts: dict[str, Amount] = dict.fromkeys(USES, 0)
    for part in parts:
        for use, amount in part["gpus"].exact.items():
            counts[use] += amount
    return Gpus(counts)


def _gpu_types(states: list[NodeState]) -> list[Json]:
    """The nodes and GPUs of each kind. It is empty if no node tells its kind."""
    kinds: dict[GpuKind, list[Amount]] = defaultdict(list)
    for node in (state.node for state in states if node_gpus(state.node)):
        kinds[GpuKind(node.gpu_type, node.gpu_sharing)].append(node_gpus(node))
    return [
        {
            "type": kind.type or None,
            "sharing": kind.sharing or None,
            "nodes": len(gpus),
            "gpus": shown(sum(gpus)),
        }
        for kind, gpus in sorted(kinds.items())
        if any(map(any, kinds))
    ]


def summary(workload: WorkloadReport) -> Json:
    """The JSON entry for one workload, shared by `map`, `explain` and the dashboard."""
    return {
        "name": workload.name,
        "state": workload.state,
        "class": workload.traffic_class,
        "pods": len(workload.allocations),
        "waitingPods": workload.waiting,
        "gpus": shown(workload.gpus),
        "ranks": list(workload.ranks),
        "wait": workload.pending and _pending(workload.pending),
        "conditions": workload.conditions,
    }


def _pending(pending: PendingReason) -> Json:
    found: Json = {
        "reason": pending.reason,
        "message": pending.message,
        "position": pending.position,
        "estimatedStartTime": pending.estimated_start and timestamp(pending.estimated_start),
    }
    if not (pending.shortage and pending.shortage.tally.causes):
        return found | {"summary": pending.message, "causes": []}
    causes = [
        {"nodes": each.nodes, "cause": each.text, "inTheWay": list(each.named), "moreInTheWay": each.unnamed}
        for each in pending.shortage.tally.causes
    ]
    return found | {
        "summary": pending.shortage.summary,
        "nodes": pending.shortage.tally.nodes,
        "causes": causes,
    }


def _node(report: Report, state: NodeState, tolerations: tuple[Toleration, ...]) -> Json:
    node, gpus = state.node, defaultdict[str, Amount](int)
    for allocation in state.allocations:
        if allocation.kind & PRESENT:
            gpus[_USE_OF[allocation.traffic_class]] += pod_gpus(node, allocation.requirements)
    used = sum(gpus.values())
    left = max(node_gpus(node) - used, 0)
    planned = (report.cycle.snapshot.state(node.name) or state).allocations
    trouble = refusal(node, PodRequirements((), tolerations=tolerations))
    set_aside = min(report.gpus_of(planned) - used, left)
    serving = report.gpus_of(each for each in planned if each.traffic_class is TrafficClass.LATENCY)
    gpus["reserved"] = min(serving - gpus["serving"], set_aside)
    gpus["held"] = set_aside - gpus["reserved"]
    gpus["unavailable" if trouble else "free"] = left - set_aside
    present = {allocation.ref for allocation in state.allocations if allocation.kind & PRESENT}
    # A reservation with no requests keeps the node's leaves, and nothing of the node.
    planned = tuple(each for each in planned if each.kind != RESERVED or each.requirements.requests)
    return {
        "name": node.name,
        "gpus": Gpus({use: amount for use, amount in gpus.items() if amount > 0}, _NODE_DECIMALS),
        "gpuType": node.gpu_type or None,
        "gpuSharing": node.gpu_sharing or None,
        "trouble": trouble,
        "workloads": sorted(present & report.workloads.keys()),
        "reservedFor": sorted(
            {workload_of(each.ref) for each in planned if not each.kind & PRESENT or each.ref not in present}
        ),
    }


def _mark_barred(report: Report, nodes: dict[str, Json]) -> None:
    """Marks each node that even the smallest bulk footprint cannot use, with what is in the way."""
    services: dict[str, Footprint] = defaultdict(int)
    for reach, ref in report.cycle.snapshot.users(TrafficClass.LATENCY, PRESENT | SERVING):
        services[workload_of(ref)] |= reach.footprint
    least = least_bulk_use(report)
    alike: dict[Footprint, list[Json]] = defaultdict(list)
    for name, node in nodes.items():
        alike[report.wiring.site(name).reach(least).footprint].append(node)
    for footprint, its in alike.items():
        fenced_for = sorted(ref for ref, leaves in services.items() if leaves & footprint)
        closed_by = [leaf._asdict() for leaf in report.leaves(footprint & report.cycle.closed)]
        for node in its:
            if fenced_for:
                node |= {"onInferenceLeaves": True, "fencedFor": fenced_for}
            if closed_by:
                node["closedBy"] = closed_by


def _fabric(
    report: Report, graph: FabricGraph, nodes: dict[str, Json], footprints: dict[str, list[Leaf]]
) -> Json:
    members: dict[str, dict[str, list[Json]]] = defaultdict(lambda: defaultdict(list))
    cabled: set[str] = set()
    for name, node in nodes.items():
        owner, attachment = report.wiring.site(name).ports.get(graph.role, (None, None))
        if owner is graph and attachment:
            cabled.update(attachment.leaves)
            usual = attachment.leaves == graph.group_leaves[attachment.group]
            members[attachment.spine][attachment.group].append(
                node if usual else node | {"leaves": list(attachment.leaves)}
            )
    spines, splits = [], split_groups(report, graph)
    for spine in sorted(members, key=natural_key):
        groups = [
            {"name": group, "gpus": total(own), "leaves": list(graph.group_leaves[group]), "nodes": own}
            | splits.get(group, {"splitBy": []})
            for group, own in sorted(members[spine].items(), key=lambda pair: natural_key(pair[0]))
        ]
        spines.append({"name": spine, "gpus": total(groups), "groups": groups})
        cabled.update(leaf for group in members[spine] for leaf in graph.group_leaves[group])
    stored = report.cache.fabrics.get(("", graph.name))
    status = stored.status if stored else {}
    degraded = status.get("degradedLinks", [])
    health = stored.condition(LINKS_HEALTHY) if stored else None
    return {
        "name": graph.name,
        "role": graph.role,
        "transport": graph.transport,
        "linkGbps": graph.link_gbps,
        "rails": list(graph.rails),
        "gpus": total(spines),
        "spines": spines,
        "leaves": _leaves(report, graph, cabled - {""}, footprints, {link.get("leaf") for link in degraded}),
        "findingCount": status.get("findingCount"),
        "findings": status.get("findings", []),
        "degradedLinkCount": status.get("degradedLinkCount"),
        "degradedLinks": degraded,
        "linksHealthy": brief(health) if health else None,
    }


def _leaves(
    report: Report, graph: FabricGraph, names: set[str], footprints: dict[str, list[Leaf]], degraded: set[str]
) -> list[Json]:
    users: dict[Leaf, list[str]] = defaultdict(list)
    load: dict[str, float] = defaultdict(float)
    for workload, leaves in footprints.items():
        for leaf in leaves:
            users[leaf].append(workload)
        if (forecast := report.predictions.of(workload)) and forecast.fabric == graph.name:
            for name, share in forecast.uplink_shares.items():
                load[name] += share
    shared = set(report.leaves(shared_leaves(report.snapshot)))
    closed = set(report.leaves(report.wiring.named(report.policy.closed_leaves)))
    by_lane = leaves_shared_by_lane(report) - shared
    return [
        {
            "name": leaf.name,
            "parent": graph.switches[leaf.name].parent,
            "uplinkGbps": graph.switches[leaf.name].uplink_gbps,
            "predictedUplinkLoad": round(load[leaf.name], 3),
            "shared": leaf in shared,
            "sharedByLane": leaf in by_lane,
            "closed": leaf in closed,
            "degraded": leaf.name in degraded,
            "workloads": users[leaf],
        }
        for leaf in (Leaf(graph.name, name) for name in sorted(names, key=natural_key))
    ]


def _problems(report: Report) -> list[Json]:
    """The Ready condition of each Fabric that is not in use as it is written."""
    return [
        {"fabric": fabric.name, **brief(ready)}
        for fabric in report.cache.fabrics
        if (ready := fabric.condition("Ready")).get("status") == "False"
    ]


def _policy_problems(report: Report) -> list[Json]:
    """The conditions by which the PlacementPolicy is not in use as it is written."""
    conditions = (each.condition(kind) for each in report.cache.policies for kind in ("Ready", "Partitioned"))
    return [brief(each) for each in conditions if each.get("status") == "False"]


def _largest_gang(report: Report, nodes: list[Node], tolerations: tuple[Toleration, ...]) -> Json | None:
    """The largest Bulk gang that could start now and stay isolated, giving up rails if it must.

    Each of its workers takes all accelerators of the commonest kind of node, with whole GPUs if any has.
    """
    nodes = [node for node in nodes if node.accelerators and not node.gpu_sharing] or nodes
    kinds = Counter(
        (resource, number, not node.allocatable.get(resource))
        for node in nodes
        for resource, number in node.offered.items()
        if number and resource in report.cache.settings.accelerators
    )
    if not kinds or report.wiring.lacks(COMPUTE_ONLY):
        return None
    (resource, count, is_claimed), _ = kinds.most_common(1)[0]
    asked = PodRequirements(((resource, count), ("pods", 1)), count, tolerations=tolerations)
    if is_claimed:
        asked = asked._replace(requests=(("pods", 1),), claims=Claims(specs=AllAccelerators(resource, count)))
    pods = PodSet(1, asked)

    least = least_bulk_use(report)

    def most(required: Level | None = None, *, preemptible: bool = False, use: NetworkUse = least) -> int:
        gang = Gang(ref="", traffic_class=TrafficClass.BULK, use=use, pod_sets=(pods,), required=required)
        node_filter = report.cycle.node_filter(
            gang, pods.requirements, FOR_PREEMPTIBLE if preemptible else FOR_NON_PREEMPTIBLE
        )
        return most_that_fit(report.cycle.snapshot, gang, node_filter)

    return {
        "gpusPerWorker": count,
        "workers": most(),
        "underOneSpine": most(Level.SPINE),
        "inOneLeafGroup": most(Level.LEAF),
        "ifPreemptible": most(preemptible=True),
        "withEveryRail": most(use=least._replace(rails=(), narrowed=False)),
    }
