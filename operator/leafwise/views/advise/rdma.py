"""Services that close leaves of an RDMA fabric on which their pods cannot send at all.

Anything that might hand a pod an RDMA device counts as doing so, since a wrong "cannot" would cost a service
its isolation.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.fabric import Transport
from leafwise.api.network import Role, TrafficClass
from leafwise.api.partition import Lane, Separation
from leafwise.controllers.fabric.partition import compute_graphs
from leafwise.fabric.devices import DeviceKind, device_kind
from leafwise.fabric.graph import FabricGraph
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.records.resources import PODS
from leafwise.views.edits import set_roles, set_separation
from leafwise.views.regrant import placed_services, service_of
from leafwise.views.remaking import Remake, remake
from leafwise.views.report import Report, WorkloadReport
from leafwise.views.rollout import replicas_of, roll_out
from leafwise.workload.expected import BAD_INPUT

_NETWORK_ANNOTATIONS = (
    "k8s.v1.cni.cncf.io/networks",
    "v1.multus-cni.io/default-network",
    "networking.gke.io/interfaces",
)
_GPU_PREFIXES = ("nvidia.com/gpu", "nvidia.com/mig-")
_DEVICES = PurePosixPath("/dev/infiniband")
# Each costs one request.
_MOST_SERVICES = 200


def may_reach_rdma(pod: Json, accelerators: Collection[str]) -> bool:
    """Whether a pod, or a template, has any way to an RDMA device."""
    spec, annotations = pod["spec"], (pod.get("metadata") or {}).get("annotations") or {}
    if (
        spec.get("hostNetwork")
        or spec.get("resourceClaims")
        or any(map(annotations.get, _NETWORK_ANNOTATIONS))
    ):
        return True
    for volume in spec.get("volumes") or ():
        path = PurePosixPath((volume.get("hostPath") or {}).get("path") or "none")
        if path.is_relative_to(_DEVICES) or _DEVICES.is_relative_to(path):
            return True
    for container in (*spec["containers"], *(spec.get("initContainers") or ())):
        resources = container.get("resources") or {}
        asked = (*(resources.get("limits") or ()), *(resources.get("requests") or ()))
        devices = [name for name in asked if "/" in name and not name.startswith(_GPU_PREFIXES)]
        if set(devices).difference(accelerators) or (container.get("securityContext") or {}).get(
            "privileged"
        ):
            return True
    return False


def services_without_rdma(report: Report) -> Iterator[Json]:
    """Each with what to set, and the command that does so if its kind has one."""
    compute = compute_graphs(report.wiring.graphs)
    if not (compute and all(map(_is_rdma, compute))):
        return
    has_frontend = Role.FRONTEND in report.wiring.roles
    for workload in [each for each in report.workloads.values() if _closes_leaves(each)][:_MOST_SERVICES]:
        if _may_reach(report, workload):
            continue
        if has_frontend:
            field, key, value = "network.roles", names.ROLES_ANNOTATION, Role.FRONTEND.value
            command = set_roles(workload.name, Role.FRONTEND)
        else:
            field, key, value = "separation", names.SEPARATION_ANNOTATION, Separation.NONE.value
            command = set_separation(workload.name, Separation.NONE)
        if not workload.is_ours:
            setting, command = f'the annotation {key}: "{value}" on its pods', None
        elif workload.kind == "InferenceJob":
            setting = f"spec.{field} to {f'[{value}]' if has_frontend else value}"
        else:
            setting = f'the annotation {key}: "{value}" in its pod template'
        stalls = workload.is_ours and _would_stall(report, workload, has_frontend)
        how = remake(report, workload, command) if command and not stalls else Remake()
        yield {
            "name": workload.name,
            "set": setting,
            "command": how.command,
            "byHand": how.by_hand or None,
            "stalls": stalls,
        }


def _would_stall(report: Report, workload: WorkloadReport, has_frontend: bool) -> bool:
    if workload.name not in placed_services(report) or not replicas_of(workload):
        return False
    use = NetworkUse((Role.FRONTEND,)) if has_frontend else NetworkUse(lane=Lane.UNPROTECTED)
    service = replace(service_of(report, workload.name), use=use)
    return roll_out(report, service, report.snapshot, report.inputs) is None


def _is_rdma(graph: FabricGraph) -> bool:
    if graph.transport:
        return graph.transport is not Transport.ETHERNET
    return device_kind(graph) is DeviceKind.RDMA


def _closes_leaves(workload: WorkloadReport) -> bool:
    uses = [each.use for each in workload.allocations] + ([workload.demand.use] if workload.demand else [])
    return workload.traffic_class is TrafficClass.LATENCY and any(
        use.sends_on(Role.COMPUTE) and use.lane is None for use in uses
    )


def _may_reach(report: Report, workload: WorkloadReport) -> bool:
    """By one real pod of each size, since a webhook may add a device. With no pod, by the template."""
    examples = {pod.requirements.requests: pod for pod in workload.pods if pod.active}
    pods = [report.server.get(PODS, *pod.key) for pod in examples.values()]
    if not pods and workload.job:
        pods = [workload.job.spec["template"]]
    accelerators = report.cache.settings.accelerators
    try:
        return not pods or any(pod is None or may_reach_rdma(pod, accelerators) for pod in pods)
    except BAD_INPUT:
        return True
