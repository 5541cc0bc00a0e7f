"""The document behind `advise`: the costs, the simulated alternatives, and the policy to apply."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from leafwise.api import policy
from leafwise.api.base import Json
from leafwise.api.network import TrafficClass
from leafwise.api.partition import Partition, Separation
from leafwise.controllers.fabric.affordability import Closure, closure
from leafwise.controllers.fabric.partition import compute_graphs, partitioned, proposals, verdicts
from leafwise.fabric.graph import FabricGraph
from leafwise.placement.fit.gpus import node_gpus
from leafwise.placement.inputs import Policy
from leafwise.records.resources import POLICIES
from leafwise.simulation.parallel import Progress
from leafwise.views.advise.alternatives import Assumptions, simulate
from leafwise.views.advise.present import present_cost
from leafwise.views.advise.rdma import services_without_rdma
from leafwise.views.edits import as_written, policy_manifest, set_partition
from leafwise.views.errors import ViewError
from leafwise.views.partition_change import has_pods_in_lanes, with_means
from leafwise.views.regrant import Regrant, placed_services, service_of
from leafwise.views.remaking import gated_pods, remake
from leafwise.views.report import Report

# Below this ratio of mean completion times, a partition is not worth a restart of every service.
_WORTHWHILE = 1.05
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def advice(
    report: Report,
    assumed: Assumptions,
    wanted: Separation | None,
    *,
    is_live: bool,
    progress: Progress = lambda _: None,
) -> Json:
    """`wanted` overrules the choice of a means. A report that is not live has empty nodes and no policy."""
    spec, graphs = report.cache.rules.spec, report.wiring.graphs
    gpus = {name: math.ceil(node_gpus(node)) for name, node in report.cache.state.nodes.items()}
    graph, closed = _main_fabric(report, gpus)
    working = [means for means, each in verdicts(graphs, spec.partition).items() if each.holds]
    own = {
        Separation.RAIL: Partition(latency_rails=spec.partition.latency_rails),
        Separation.LANE: Partition(lanes=spec.partition.lanes),
    }
    partitions, unavailable = {Separation.LEAF_GROUP: Partition()}, {}
    for means, (proposed, verdict) in proposals(graphs).items():
        if means in working or verdict.holds:
            partitions[means] = own[means] if means in working else proposed
        else:
            unavailable[means] = _why_not(verdict.reason, verdict.message)
    if wanted in unavailable:
        raise ViewError(f"separation {wanted} cannot work here. {unavailable[wanted]}")
    simulation = _simulation(report, graph, gpus, partitions, assumed, progress)
    current = working[-1] if working else Separation.LEAF_GROUP
    chosen = wanted or (current if working else _choose(simulation["results"], closed))
    condition = partitioned(graphs, spec.partition)
    problem = condition.message if condition and not condition.holds else None
    found: Json = {
        "fabric": graph.name,
        "gpus": closed.of,
        "gpusClosedByOneReplica": closed.gpus,
        "gpuHourCost": assumed.gpu_hour_cost,
        "isolation": spec.isolation,
        "separation": current,
        "partitionProblem": problem,
        "now": present_cost(report, assumed.gpu_hour_cost) if is_live else None,
        "withoutRdma": list(services_without_rdma(report)),
        "simulated": simulation,
        "unavailable": unavailable,
        "recommended": chosen,
    }
    partition = _partition_for(report, chosen) if chosen is not current or problem else spec.partition
    return found | _steps(report, partition, is_live=is_live)


def _main_fabric(report: Report, gpus: Mapping[str, int]) -> tuple[FabricGraph, Closure]:
    """The Compute fabric with the most GPUs, and what one replica closes there."""
    compute = compute_graphs(report.wiring.graphs)
    if not compute:
        raise ViewError(
            "the cluster has no Compute fabric: apply the output of `leafwise discover`, or use --fabric"
        )
    graph = max(compute, key=lambda each: sum(count for node, count in gpus.items() if each.find(node)))
    closed = closure(graph, gpus)
    if closed is None:
        raise ViewError(
            f"no Node of Fabric {graph.name} has a GPU: see `leafwise map`, or give --accelerator"
        )
    return graph, closed


def _why_not(reason: str, message: str) -> str:
    """The policy's condition speaks of fields that the user has not written, so one cause is put afresh."""
    if reason == "RailsShareLeaves":
        return (
            "The rails of a node share their leaves, as on a top-of-rack switch, so they keep nothing apart."
        )
    return message


def _simulation(
    report: Report,
    graph: FabricGraph,
    gpus: Mapping[str, int],
    partitions: Mapping[Separation, Partition],
    assumed: Assumptions,
    progress: Progress,
) -> Json:
    """On the hosts that are GPU nodes, each taken to be of the commonest size."""
    found = {node: graph.find(node) for node, count in gpus.items() if count}
    hosts = {each.host: each for each in found.values() if each}
    ((size, _),) = Counter(gpus[node] for node, each in found.items() if each).most_common(1)
    strict = Policy(hold_after=report.policy.hold_after, headroom_percent=report.policy.headroom_percent)
    return simulate(replace(graph, attachments=hosts), size, partitions, strict, assumed, progress)


def _choose(results: Json, closed: Closure) -> Separation:
    """Rails come before lanes, which protect nothing until someone has set the switches."""
    whole = results[Separation.LEAF_GROUP]["bulkJctRatio"] or 1
    for means in (Separation.RAIL, Separation.LANE):
        if means in results and (
            closed.is_large or whole > _WORTHWHILE * (results[means]["bulkJctRatio"] or 1)
        ):
            return means
    return Separation.LEAF_GROUP


def _partition_for(report: Report, means: Separation) -> Partition:
    """Lanes would overrule a choice of rails, so they stay only while pods are in them."""
    lanes = report.partition.lanes if has_pods_in_lanes(report) else None
    if means is Separation.LEAF_GROUP:
        return Partition(lanes=lanes)
    partition = with_means(report, means)
    return partition if means is Separation.LANE else partition.model_copy(update={"lanes": lanes})


def _steps(report: Report, partition: Partition, *, is_live: bool) -> Json:
    """The policy to apply, if it differs, and the workloads that must then get new pods."""
    old, regrant = report.cache.rules.spec.partition, Regrant(report, partition)
    restarts, hindered, stalled = [], [], []

    def entry(name: str) -> Json:
        how = remake(report, report.workloads[name])
        return {"name": name, "command": how.command, "byHand": how.by_hand or None}

    for name in placed_services(report) if partition.is_set else ():
        granted = regrant.grant(service_of(report, name))
        if granted.obstacle:
            hindered.append({"name": name, "cause": granted.obstacle})
        elif any(each.use != granted.use for each in report.workloads[name].allocations):
            rollout = regrant.rollout(name)
            if rollout:
                restarts.append(entry(name) | {"evicts": list(rollout.evicted)})
            else:
                stalled.append({"name": name})
    gangs = [
        entry(gang.ref)
        for gang in report.inputs.gangs
        if partition.is_set
        and gang.traffic_class is not TrafficClass.LIGHT
        and gang.ref not in report.plan.starts
        and gated_pods(report.workloads[gang.ref])
        and regrant.grant(gang).use != regrant.grant(gang, None).use
    ]
    found: Json = {
        "restart": restarts,
        "cannotRestart": stalled,
        "waitingGangs": gangs,
        "cannotFollow": hindered,
        "command": None,
        "policy": None,
    }
    if partition != old:
        found["policy"] = _with_partition(report, partition)
        found["command"] = set_partition(report, old, partition) if is_live else None
    return found


def _with_partition(report: Report, partition: Partition) -> Json:
    """The site's whole policy with this partition, since `kubectl apply` removes whatever is left out."""
    stored = report.server.get(POLICIES, "", policy.NAME) or {"metadata": {}}
    spec = {key: value for key, value in (stored.get("spec") or {}).items() if key != "partition"}
    manifest = policy_manifest(spec | ({"partition": as_written(partition)} if partition.is_set else {}))
    for part in ("labels", "annotations"):
        marks = {
            key: value for key, value in stored["metadata"].get(part, {}).items() if key != _LAST_APPLIED
        }
        if marks:
            manifest["metadata"][part] = marks
    return manifest
