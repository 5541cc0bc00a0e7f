"""The rails and the lane that one workload keeps to, and what the rails that it gave up cost it."""

from collections.abc import Iterator

from leafwise.api.base import Json
from leafwise.api.network import TrafficClass
from leafwise.api.partition import Lane
from leafwise.api.traffic import Traffic
from leafwise.placement.fit.gpus import Amount
from leafwise.placement.pending.reasons import rails_in_words
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.traffic.narrowing import COLLECTIVE_SHARE, narrowing_cost
from leafwise.views.report import Report, WorkloadReport
from leafwise.workload.demand import training_step


def partition_use(
    report: Report, workload: WorkloadReport, use: NetworkUse, accelerators: Amount, workers: int
) -> Json:
    """The keys that a placement has for this. `accelerators` are those of one worker."""
    found: Json = {"lane": use.lane, "narrowed": None}
    rail_count = report.wiring.devices.rails
    if use.narrowed and use.given_up(rail_count):
        found["narrowed"] = {"rails": list(use.rails), "givenUp": list(use.given_up(rail_count))}
        is_aligned = _is_aligned(workload)
        found["narrowed"] |= {"aligned": True} if is_aligned else {}
        if workload.traffic_class is TrafficClass.BULK:
            cost = 0 if is_aligned else cost_of_narrowing(report, workload.name, use, accelerators, workers)
            is_stated = _traffic(report, workload.name).bytes_per_step is not None
            found["narrowed"] |= {
                "longerPercent": round(100 * cost, 1),
                "trafficStated": is_stated and report.wiring.compute_links.rate_is_known,
            }
    return found


def cost_of_narrowing(
    report: Report, workload: str, use: NetworkUse, accelerators: Amount, workers: int
) -> float:
    """The share by which a gang's run lengthens on these rails, as the planner reckons it."""
    forecast = report.predictions.of(workload)
    if forecast and forecast.traffic.islands == 1:
        return 0
    step = training_step(_traffic(report, workload), accelerators, use)
    return narrowing_cost(report.wiring.compute_links, report.wiring.devices.rails, step, workers)


def partition_sentences(where: Json, traffic_class: TrafficClass | None) -> Iterator[str]:
    """What `partition_use` found, in words."""
    narrowed = where["narrowed"]
    if narrowed and narrowed.get("aligned"):
        yield f"The NICs that it claims are on {rails_in_words(narrowed['rails'])}."
    elif narrowed and traffic_class is TrafficClass.BULK:
        yield f"It {rail_price(narrowed)}"
    elif narrowed:
        yield f"It keeps to {rails_in_words(narrowed['rails'])}, and leaves the others to bulk training."
    if where["lane"] is Lane.UNPROTECTED:
        yield "Its separation is None, so it closes no leaf to bulk training."
    elif where["lane"]:
        yield f"It sends in the {where['lane'].lower()} lane, so it may share leaves with the other class."


def rail_price(narrowed: Json) -> str:
    """What a bulk gang gives up and what that costs, to follow "It"."""
    if narrowed.get("aligned"):
        return f"has its NICs on {rails_in_words(narrowed['rails'])}."
    percent = narrowed["longerPercent"]
    longer = f"about {percent:.0f}% longer" if percent >= 1 else "less than 1% longer"
    assumed = f", if collectives are {COLLECTIVE_SHARE:.0%} of a step" * (not narrowed["trafficStated"])
    rails = rails_in_words(narrowed["givenUp"])
    return f"leaves {rails} to inference, and so by the traffic model runs {longer}{assumed}."


def _is_aligned(workload: WorkloadReport) -> bool:
    """Such a pod has all the NICs that it claims, so keeping to their rails costs it nothing."""
    needs = [each.requirements for each in workload.allocations]
    needs += [each.requirements for each in workload.demand.pod_sets] if workload.demand else []
    return any(each.claims and each.claims.confines for each in needs)


def _traffic(report: Report, workload: str) -> Traffic:
    seen = report.seen.get(workload)
    return seen.workload.options.traffic if seen else Traffic()
