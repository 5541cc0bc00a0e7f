"""All that `leafwise diagnose` says about one job, as data."""

from collections.abc import Iterator
from dataclasses import replace

from leafwise.api.base import Json
from leafwise.api.partition import Lane
from leafwise.telemetry import slo, uplinks
from leafwise.telemetry.collect import collect
from leafwise.telemetry.diagnosis import diagnose, idle_gpu_seconds
from leafwise.telemetry.evidence import Evidence
from leafwise.telemetry.faults import Fault, by_node, faults_of, find_faults
from leafwise.telemetry.inventory import Inventory, ObservedWork
from leafwise.telemetry.prometheus import Prometheus
from leafwise.telemetry.survey import BYTES_PER_GBIT, Survey

EARLIER_WINDOWS = 6


def report(
    prometheus: Prometheus,
    inventory: Inventory,
    workload: ObservedWork,
    now: float,
    price: float | None = None,
) -> Json:
    """Raises Unavailable."""
    survey = Survey(inventory, collect(prometheus, inventory, now, now))
    head = {"job": workload.ref, "windowSeconds": survey.readings.window}
    body = _serving(prometheus, survey, workload) if workload.serves else _training(survey, workload, price)
    return head | body | {"refusedQueries": survey.readings.refused}


def _training(survey: Survey, workload: ObservedWork, price: float | None) -> Json:
    faults = by_node(find_faults(survey).values())
    diagnosis, evidence = diagnose(workload, survey, uplinks.leaf_loads(survey), faults)
    readings = survey.readings
    is_young = readings.at - workload.started < readings.window
    idle = None if is_young else idle_gpu_seconds(workload, evidence, readings.window)
    return {
        "verdict": diagnosis.verdict.value,
        "summary": diagnosis.summary,
        "nextStep": diagnosis.next_step,
        "node": diagnosis.node or None,
        "degradedLinks": list(map(_link, faults_of(workload, survey, faults))),
        "notices": [{"reason": reason, "message": message} for reason, message in diagnosis.notices],
        "evidence": _evidence(evidence),
        "traffic": {"measuredGbps": _gbps(evidence.sent), "predictedGbps": _rounded(workload.predicted_gbps)},
        "idle": idle
        and {
            "gpuSeconds": round(idle[0]),
            "lowerBound": idle[1] == "gpu_utilisation",
            "cost": None if price is None else round(idle[0] / 3600 * price, 2),
        },
    }


def _evidence(evidence: Evidence) -> Json:
    peaks = {
        "transmitWaitTicksPerSecond": evidence.transmit_wait,
        "pfcPausedShare": evidence.paused,
        "ecnSlowdownsPerSecond": evidence.slowdowns,
        "uplinkShare": evidence.uplink,
        "diskBusyShare": evidence.disk_busy,
        "ioStallShare": evidence.io_stall,
        "storageNicShare": evidence.storage_share,
    }
    means = {
        "gpuSmActiveShare": evidence.gpu_mean("gpu_sm_active"),
        "gpuTensorActiveShare": evidence.gpu_mean("gpu_tensor_active"),
        "gpuUtilisationShare": evidence.gpu_mean("gpu_utilisation"),
        "nicShare": evidence.nic_share,
        "lineRateGbps": _gbps(evidence.line_rate),
        "receivedGbps": _gbps(evidence.received),
        "tcpGbps": _gbps(evidence.tcp),
        "storageWrittenGbps": _gbps(evidence.storage_written),
    }
    return {name: {"value": _rounded(value)} for name, value in means.items() if value is not None} | {
        name: {"value": _rounded(peak.value), "where": peak.where} for name, peak in peaks.items() if peak
    }


def _serving(prometheus: Prometheus, survey: Survey, workload: ObservedWork) -> Json:
    assert workload.slo
    outcome = _outcome(prometheus, survey, workload)
    coincides, summary = None, outcome.summary
    step = "None is needed." if outcome.met or outcome.reason == "NoRequests" else "See the summary."
    if outcome.met is False:
        coincides, text = slo.coincidence(_moments(prometheus, survey, workload, outcome))
        summary += f" {text}"
        step = {
            True: _against_load(workload),
            False: "Look at the server's own queue and batch size, or add replicas.",
            None: "Compare the server's own queue with the load on its leaves.",
        }[coincides]
    elif outcome.reason == "NotEnoughData":
        step = "Run `leafwise telemetry` to see what Prometheus has, and for which pods."
    faults = faults_of(workload, survey, by_node(find_faults(survey).values()))
    return {
        "verdict": outcome.reason,
        "summary": summary,
        "nextStep": step,
        "slo": workload.slo.to_json(),
        "measuredSeconds": outcome.seconds,
        "coincidesWithLoad": coincides,
        "degradedLinks": list(map(_link, faults)),
    }


def _against_load(workload: ObservedWork) -> str:
    if workload.use.lane is Lane.LATENCY:
        return slo.CHECK_LANES
    if workload.use.lane is Lane.UNPROTECTED:
        return "Its separation is None, which lets training load its leaves: ask for a stronger one."
    return "Move the work that loads those leaves, or set the PlacementPolicy's isolation to Strict."


def _outcome(prometheus: Prometheus, survey: Survey, workload: ObservedWork) -> slo.Outcome:
    assert workload.slo
    if workload.slo.query:
        return slo.from_query(prometheus, workload.slo, survey.readings.at)
    return slo.from_histograms(workload, workload.slo, survey.readings)


def _moments(
    prometheus: Prometheus, latest: Survey, workload: ObservedWork, outcome: slo.Outcome
) -> Iterator[slo.Moment]:
    assert workload.slo
    now, window = latest.readings.at, latest.readings.window
    # Which jobs kept their traffic within a leaf group is known only for the present.
    inventory = replace(latest.inventory, workloads=())
    names = (*uplinks.SIGNALS, *slo.HISTOGRAMS[workload.slo.metric])
    survey = latest
    for back in range(EARLIER_WINDOWS + 1):
        if back:
            survey = Survey(inventory, collect(prometheus, inventory, now - back * window, now, names))
            outcome = _outcome(prometheus, survey, workload)
        if moment := slo.moment(workload, outcome, survey, uplinks.leaf_loads(survey)):
            yield moment


def _link(fault: Fault) -> Json:
    where = {key: value or None for key, value in fault.link._asdict().items()}
    return where | {"reason": fault.reason, "message": str(fault)}


def _gbps(bytes_per_second: float | None) -> float | None:
    return None if bytes_per_second is None else round(bytes_per_second / BYTES_PER_GBIT, 3)


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
