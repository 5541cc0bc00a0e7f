"""One verdict for a training job. A cause is named only where something measured points to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from leafwise.api.network import Role
from leafwise.placement.pending.reasons import listed, rails_in_words
from leafwise.placement.snapshot.wiring import Leaf
from leafwise.telemetry import findings
from leafwise.telemetry.evidence import Evidence, gather
from leafwise.telemetry.faults import Fault, faults_of
from leafwise.telemetry.inventory import ObservedWork
from leafwise.telemetry.nvlink import exchange_over_nics
from leafwise.telemetry.readings import Readings
from leafwise.telemetry.signals import origins
from leafwise.telemetry.survey import Survey
from leafwise.telemetry.uplinks import Load

_FULL_NICS = "nics"
_CONGESTION = "congestion"


class Bottleneck(StrEnum):
    NETWORK = "NetworkBound"
    STORAGE = "StorageBound"
    STRAGGLER = "Straggler"
    LINK = "DegradedLink"
    COMPUTE = "ComputeBound"
    UNKNOWN = "NotEnoughData"


@dataclass(frozen=True)
class Diagnosis:
    verdict: Bottleneck
    summary: str
    next_step: str
    subject: str = ""
    """What, beside the verdict, would make it a different diagnosis. It has no measured number in it."""
    node: str = ""
    fault: Fault | None = None
    notices: tuple[tuple[str, str], ...] = ()
    """Each is a CamelCase reason and a sentence."""


def diagnose(
    workload: ObservedWork, survey: Survey, loads: Mapping[Leaf, Load], faults: Mapping[str, list[Fault]]
) -> tuple[Diagnosis, Evidence]:
    evidence = gather(workload, survey, loads)
    exchange = exchange_over_nics(evidence) if workload.nvlink_domains == 1 else None
    evidence = replace(evidence, on_nvlink=workload.nvlink_domains == 1 and not exchange)
    near = faults_of(workload, survey, faults) if evidence.nodes > 1 else []
    compute = {graph.name for graph in survey.inventory.graphs if graph.role is Role.COMPUTE}
    own = [fault for fault in near if evidence.uses_nics or fault.link.fabric not in compute]
    window = survey.readings.window
    if survey.readings.at - workload.started < window and not own:
        summary = f"The job has run for less than the {window} s that are measured."
        return Diagnosis(Bottleneck.UNKNOWN, summary, "Look again later.", "young"), evidence
    diagnosis = _judge(evidence, own, survey.readings)
    if diagnosis.subject == _FULL_NICS and workload.use.narrowed:
        step = (
            f"It keeps to {rails_in_words(workload.use.rails)}, and leaves the rest to inference. List every "
            "rail in network.rails to wait for them all, overlap communication, or send less in each step."
        )
        diagnosis = replace(diagnosis, next_step=step)
    elif diagnosis.subject in (_FULL_NICS, _CONGESTION) and workload.nvlink_domains > 1:
        step = (
            f"It spans {workload.nvlink_domains} NVLink domains. Keep it in one with topology.required, keep "
            "the ranks that talk most in one with segmentSize and segmentLevel, or send less in each step."
        )
        diagnosis = replace(diagnosis, next_step=step)
    notices = []
    # A node's counters also have the traffic of any other job on it.
    if exchange and _has_whole_nodes(workload, survey):
        text = (
            f"Its nodes are in one NVLink domain, yet {exchange}. Check that its pods have an IMEX channel, "
            "and look for MNNVL 1 in the output of NCCL_DEBUG=INFO."
        )
        notices.append(("NVLinkUnused", text))
    if near and not own:
        notices.append(("DegradedLink", f"Its collectives stay on NVLink, but {near[0]}."))
    if own and diagnosis.verdict is not Bottleneck.LINK:
        notices.append(("DegradedLink", f"Its GPUs keep working, but {own[0]}."))
    if found := findings.tcp_fallback(evidence):
        notices.append(("TcpFallback", f"It has fallen back from RDMA to TCP: {found}."))
    if found := findings.shared_checkpoints(evidence):
        text = f"Checkpoints or other uploads share its NICs: {found}. Route storage over another network."
        notices.append(("CheckpointsShareNics", text))
    return replace(diagnosis, notices=tuple(notices)), evidence


def _has_whole_nodes(workload: ObservedWork, survey: Survey) -> bool:
    hosts = survey.inventory.nodes
    return all(node in hosts and held >= hosts[node].accelerators for node, held in workload.nodes.items())


def idle_gpu_seconds(workload: ObservedWork, evidence: Evidence, window: float) -> tuple[float, str] | None:
    """With the signal that it comes from. By utilisation it is a lower bound, as spinning counts as work."""
    for signal in ("gpu_sm_active", "gpu_utilisation"):
        if (mean := evidence.gpu_mean(signal)) is not None:
            gpus = sum(workload.nodes.values()) or len(evidence.gpus[signal])
            return max(1 - mean, 0) * gpus * window, signal
    return None


def _judge(evidence: Evidence, faults: Sequence[Fault], readings: Readings) -> Diagnosis:
    active, utilisation = findings.activity(evidence), evidence.gpu_mean("gpu_utilisation")
    if faults and not (active and active.surely_working):
        return _degraded_link(faults)
    if found := findings.straggler(evidence):
        node, how = found
        step = f"Check clocks, cooling and data loading on {node}, or cordon it and restart the job."
        return Diagnosis(Bottleneck.STRAGGLER, f"The job waits for {node}: {how}.", step, node, node)
    if active and active.working:
        step = "Placement cannot speed it up: profile the model."
        doubt = None if active.surely_working else _network_bound(evidence, str(active), waits=True)
        return doubt or Diagnosis(Bottleneck.COMPUTE, f"The GPUs are at work: {active}.", step)
    if active is None and utilisation is None:
        return _missing(readings, "No GPU metrics", "gpu_sm_active", "gpu_tensor_active", "gpu_utilisation")
    gpus = str(active) if active and not active.idles else f"GPU utilisation is {utilisation:.0%}"
    spinning = utilisation is not None and utilisation >= findings.SPINNING
    # Utilisation alone cannot tell work from spinning, and then only full NICs prove a wait.
    waits = active is not None or not spinning
    network, storage = _network_bound(evidence, gpus, waits), findings.slow_storage(evidence)
    if storage and waits and not (network and spinning):
        if network and utilisation is None:
            return _missing(
                readings, "Both network and storage are busy, and nothing tells them apart", "gpu_utilisation"
            )
        step = "Cache or prefetch the data, or write checkpoints in the background. Placement cannot help."
        return Diagnosis(Bottleneck.STORAGE, f"The GPUs wait for storage: {gpus}, and {storage}.", step)
    if network:
        return network
    if not waits:
        cause = f"{gpus}, which a GPU that spins in NCCL shows too"
        return _missing(readings, cause, "gpu_sm_active", "gpu_tensor_active")
    if evidence.nic_share is None and evidence.uses_nics:
        return _missing(readings, f"The GPUs wait ({gpus}), but its NICs are not measured", "port_sent")
    if evidence.disk_busy is None and evidence.io_stall is None:
        cause = f"The GPUs wait ({gpus}), but its disks are not measured"
        return _missing(readings, cause, "node_disk_busy", "node_io_stall")
    if evidence.on_nvlink:
        summary = (
            f"The GPUs wait ({gpus}), but no disk or single node that is measured explains it. Its "
            "collectives stay inside one NVLink domain, and reach no NIC."
        )
        step = (
            "Profile NVLink, the data loader, the CPUs and the file server, which Leafwise does not measure."
        )
        return Diagnosis(Bottleneck.UNKNOWN, summary, step, "unexplained")
    summary = f"The GPUs wait ({gpus}), but no NIC, link, disk or single node that is measured explains it."
    step = "Profile the data loader, the CPUs and the file server, which Leafwise does not measure."
    return Diagnosis(Bottleneck.UNKNOWN, summary, step, "unexplained")


def _degraded_link(faults: Sequence[Fault]) -> Diagnosis:
    link = faults[0].link
    summary = f"Its traffic takes a degraded link: {listed(map(str, faults))}."
    step = f"Check the cable and transceivers of {link}. A restart lets the job move off it."
    return Diagnosis(Bottleneck.LINK, summary, step, str(link), link.node, faults[0])


def _network_bound(evidence: Evidence, gpus: str, waits: bool) -> Diagnosis | None:
    def because(finding: str, subject: str, step: str) -> Diagnosis:
        summary = f"The GPUs wait for the network: {gpus}, and {finding}."
        return Diagnosis(Bottleneck.NETWORK, summary, step, subject)

    if findings.tcp_fallback(evidence) and (waits or (evidence.tcp_share or 0) >= findings.SATURATED):
        step = "Give the pods their RDMA devices, and look for NET/Socket in the output of NCCL_DEBUG=INFO."
        return because("its collectives run over TCP", "tcp", step)
    if waits and (found := findings.congestion(evidence)):
        step = "Keep it under fewer leaves with topology.required or segmentSize, or move its neighbours."
        return because(found, _CONGESTION, step)
    if found := findings.full_nics(evidence):
        return because(found, _FULL_NICS, "Use more rails, overlap communication, or send less in each step.")
    return None


def _missing(readings: Readings, cause: str, *signals: str) -> Diagnosis:
    summary = f"{cause}. Missing on its nodes: {origins(*signals)}."
    if refused := next((name for name in signals if name in readings.refused), None):
        step = f"Prometheus refused the query {refused}: {readings.refused[refused]}."
    else:
        step = "Run `leafwise telemetry` to see what Prometheus has, and for which nodes."
    return Diagnosis(Bottleneck.UNKNOWN, summary, step, signals[0])
