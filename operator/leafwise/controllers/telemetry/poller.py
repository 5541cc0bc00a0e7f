"""One poll, from queries to conditions. It runs on a thread of its own and touches nothing of the loop's."""

import logging
import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from leafwise.api.fabric import MAX_NAME_LENGTH, DegradedLink
from leafwise.api.inference import Slo
from leafwise.api.partition import Lane
from leafwise.controllers.fabric.degraded import SICK_NODE, SICK_UPLINK
from leafwise.controllers.telemetry import conditions
from leafwise.controllers.telemetry.conditions import Finding
from leafwise.controllers.telemetry.stray_conditions import stray_conditions
from leafwise.placement.snapshot.wiring import Leaf
from leafwise.telemetry import slo
from leafwise.telemetry.collect import collect
from leafwise.telemetry.degraded import LINGERING_SENSITIVITY, MOST_AVOIDED_SHARE, DegradedLinks
from leafwise.telemetry.diagnosis import diagnose
from leafwise.telemetry.faults import by_node, faults_of, find_faults, worst_first
from leafwise.telemetry.inventory import Inventory, ObservedWork
from leafwise.telemetry.prometheus import Prometheus, Unavailable
from leafwise.telemetry.signals import SIGNALS, Scope
from leafwise.telemetry.strays import StrayWatch
from leafwise.telemetry.survey import Survey
from leafwise.telemetry.uplinks import Load, group_loads, leaf_loads
from leafwise.workload.conditions import SLO_MET, Condition

logger = logging.getLogger(__name__)

OWN_QUERIES_PER_POLL = 8
_MOMENTS_KEPT = 70  # Seven windows, as `leafwise diagnose` compares.

FabricLinks = tuple[tuple[DegradedLink, ...], Condition]


@dataclass(frozen=True, kw_only=True)
class Poll:
    workloads: dict[str, tuple[Condition, ...]]
    fabrics: dict[str, FabricLinks]
    avoided: dict[str, str]
    uplink_load: dict[str, float]
    stray_ports: Mapping[str, int]
    """By fabric."""


class Poller:
    def __init__(self, prometheus: Prometheus, runs_slo_queries: bool) -> None:
        self._prometheus = prometheus
        self._runs_slo_queries = runs_slo_queries
        self._degraded = DegradedLinks(hold=prometheus.source.window)
        self._strays = StrayWatch()
        self._steady = conditions.Steady()
        self._moments: dict[str, deque[slo.Moment]] = {}
        self._answers: dict[Slo, tuple[float, slo.Outcome]] = {}
        self._refused: dict[str, str] = {}

    def poll(self, inventory: Inventory, now: float, strayed: Collection[str] = ()) -> Poll:
        """`strayed` are the workloads that an earlier operator found off their rails. Raises Unavailable."""
        survey = Survey(inventory, collect(self._prometheus, inventory, None, now, _wanted(inventory)))
        self._ask_own_queries(inventory, now)
        for signal, why in survey.readings.refused.items() - self._refused.items():
            logger.warning("Prometheus refused the query %s: %s", signal, why)
        self._refused = survey.readings.refused
        faults, loads = find_faults(survey), leaf_loads(survey)
        self._degraded.observe(faults, find_faults(survey, LINGERING_SENSITIVITY), now)
        avoided = self._degraded.choose_nodes(survey.nodes_under)
        current, marked = by_node(faults.values()), by_node(self._degraded.marked.values())
        self._moments = {
            each.ref: self._moments.get(each.ref, deque(maxlen=_MOMENTS_KEPT))
            for each in inventory.workloads
            if each.slo
        }
        findings = {}
        for each in inventory.workloads:
            if each.slo:
                findings[each.ref] = self._slo_met(each, each.slo, survey, loads)
            elif not each.serves:
                findings[each.ref] = conditions.diagnosed(diagnose(each, survey, loads, current)[0], now)
        settled = self._steady.settle(findings)
        workloads: dict[str, tuple[Condition, ...]] = {}
        for each in inventory.workloads:
            measured = any(
                port.carries(each.use) for node in each.nodes for port in survey.ports.get(node, ())
            )
            links = conditions.links_healthy(faults_of(each, survey, marked), measured, "Its pods stay.")
            workloads[each.ref] = (settled[each.ref], links) if each.ref in settled else (links,)
        strays = self._strays.observe(survey, strayed)
        for ref, isolated in stray_conditions(strays, inventory).items():
            workloads[ref] = (*workloads.get(ref, ()), isolated)
        ports = {(port.graph.name, port.node, port.name) for _, port, _ in strays}
        return Poll(
            workloads=workloads,
            fabrics=self._fabrics(survey),
            avoided={node: SICK_NODE if fault.link.node else SICK_UPLINK for node, fault in avoided.items()},
            # In whole percent, so that noise is no reason to plan again.
            uplink_load={
                group: math.ceil(load * 100) / 100 for group, load in group_loads(survey, loads).items()
            },
            stray_ports=Counter(fabric for fabric, _, _ in ports),
        )

    def _ask_own_queries(self, inventory: Inventory, now: float) -> None:
        """They take turns, so that no number of jobs adds to the load on Prometheus."""
        asked = dict.fromkeys(each.slo for each in inventory.workloads if each.slo and each.slo.query)
        self._answers = {each: answer for each, answer in self._answers.items() if each in asked}
        longest_ago = sorted(asked, key=lambda each: self._answers[each][0] if each in self._answers else 0)
        for each in longest_ago[:OWN_QUERIES_PER_POLL] if self._runs_slo_queries else ():
            try:
                self._answers[each] = (now, slo.from_query(self._prometheus, each))
            except Unavailable as error:
                # Prometheus has just answered ours, and one job's slow query must not make the poll stale.
                self._answers[each] = (now, slo.Outcome(None, "QueryRefused", f"slo.query failed: {error}."))
                break

    def _slo_met(
        self, workload: ObservedWork, goal: Slo, survey: Survey, loads: Mapping[Leaf, Load]
    ) -> Finding:
        if not goal.query:
            outcome = slo.from_histograms(workload, goal, survey.readings)
        elif goal in self._answers:
            outcome = self._answers[goal][1]
        elif self._runs_slo_queries:
            outcome = slo.Outcome(None, "NotEnoughData", "slo.query waits for its turn.")
        else:
            text = "The operator runs slo.query only with --allow-slo-queries: ask an administrator."
            outcome = slo.Outcome(None, "QueryNotAllowed", text)
        moments = self._moments[workload.ref]
        if moment := slo.moment(workload, outcome, survey, loads):
            moments.append(moment)
        coincides, text = slo.coincidence(moments) if outcome.met is False else (None, "")
        if coincides and workload.use.lane is Lane.LATENCY:
            text += f" {slo.CHECK_LANES}"
        message = conditions.dated(f"{outcome.summary} {text}".strip(), survey.readings.at)
        return Finding(Condition(SLO_MET, outcome.met, outcome.reason, message), (goal, coincides))

    def _fabrics(self, survey: Survey) -> dict[str, FabricLinks]:
        measured = {port.graph.name for ports in survey.ports.values() for port in ports}
        measured |= {leaf.fabric for leaf in survey.uplinks}
        faults = defaultdict(list)
        for fault in worst_first(self._degraded.marked.values()):
            faults[fault.link.fabric].append(fault)
        fabrics = {}
        for name in (graph.name for graph in survey.inventory.graphs):
            links = tuple(
                DegradedLink(
                    node=link.node or None,
                    port=link.port[:MAX_NAME_LENGTH],
                    leaf=link.leaf or None,
                    reason=reason,
                    avoided=link in self._degraded.avoided,
                )
                for link, reason, _ in faults[name]
            )
            remark = "New pods keep away."
            if spared := sum(not link.avoided for link in links):
                remark = (
                    f"New pods may still use {spared}: at most {MOST_AVOIDED_SHARE:.0%} of nodes are avoided."
                )
            fabrics[name] = (links, conditions.links_healthy(faults[name], name in measured, remark))
        return fabrics


def _wanted(inventory: Inventory) -> set[str]:
    """GPUs and histograms are the largest answers, and are asked for only when some job needs them."""
    trains = any(not each.serves for each in inventory.workloads)
    unneeded = (Scope.POD,) if trains else (Scope.POD, Scope.GPU, Scope.NODE)
    wanted = {name for name, signal in SIGNALS.items() if signal.scope not in unneeded}
    return wanted.union(
        *(slo.HISTOGRAMS[each.slo.metric] for each in inventory.workloads if each.slo and not each.slo.query)
    )
