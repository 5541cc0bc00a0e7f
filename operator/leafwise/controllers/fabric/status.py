"""What a Fabric's status says: who matched, what the audit found, and how current the wiring is."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence

from leafwise.api.fabric import (
    MAX_FINDINGS_LISTED,
    MAX_RATIOS_LISTED,
    MAX_UNMATCHED_LISTED,
    FabricStatus,
    Finding,
    Oversubscription,
)
from leafwise.controllers.fabric.sources import Learned
from leafwise.fabric.audit import audit, sample
from leafwise.fabric.capacity import oversubscription
from leafwise.fabric.graph import FabricGraph
from leafwise.fabric.matching import Match
from leafwise.placement.pending.reasons import counted, listed
from leafwise.placement.snapshot.wiring import Wiring
from leafwise.records.link_reports import LinkReport
from leafwise.records.store import Store
from leafwise.workload.conditions import Condition

NO_NODE_MATCHES = "NoNodeMatches"


def audited(graph: FabricGraph, weak_links: Sequence[Finding]) -> tuple[FabricStatus, Condition]:
    """The part of the status that only the wiring changes."""
    findings = audit(graph, weak_links)
    ratios = tuple(
        Oversubscription(ratio=ratio, leaf_count=len(leaves), leaves=tuple(leaves[:MAX_UNMATCHED_LISTED]))
        for ratio, leaves in itertools.islice(oversubscription(graph).items(), MAX_RATIOS_LISTED)
    )
    status = FabricStatus(
        hosts=len(graph.attachments),
        rails=len(graph.rails),
        finding_count=len(findings),
        findings=tuple(sample(findings, MAX_FINDINGS_LISTED)) or None,
        oversubscription=ratios or None,
    )
    if not findings:
        return status, Condition(
            "WellCabled", True, "NoFindings", "Every host is cabled like its neighbours."
        )
    counts = ", ".join(f"{count} {kind}" for kind, count in Counter(each.type for each in findings).items())
    return status, Condition("WellCabled", False, "Findings", f"{counts}. The first: {findings[0].message}.")


def with_match(status: FabricStatus, match: Match) -> FabricStatus:
    update = {
        "nodes": len(match.nodes),
        "leaf_groups": len({each.group for each in match.nodes.values()}),
        "leaves": len({leaf for each in match.nodes.values() for leaf in each.leaves if leaf}),
        "unmatched_host_count": len(match.hosts_without_node),
        "unmatched_hosts": tuple(match.hosts_without_node[:MAX_UNMATCHED_LISTED]),
        "unmatched_node_count": len(match.nodes_without_host),
        "unmatched_nodes": tuple(match.nodes_without_host[:MAX_UNMATCHED_LISTED]),
    }
    return status.model_copy(update=update)


def readiness(learned: Learned, match: Match, wiring: Wiring) -> Condition:
    graph = learned.graph
    if failure := learned.failure:
        kept = " The last valid wiring stays in use." if graph else ""
        return failure._replace(message=failure.message + kept)
    assert graph is not None
    owners = {name: wiring.site(name).ports[graph.role][0].name for name in match.nodes}
    if taken := [name for name, owner in owners.items() if owner != graph.name]:
        nodes = f"{counted(len(taken), 'node')} ({listed(taken)})"
        text = f"The older {graph.role} Fabric {owners[taken[0]]} keeps {nodes}."
        return Condition("Ready", False, "NodeOnTwoFabrics", text)
    if not match.nodes:
        text = f"No Node is named like one of its hosts ({listed(match.hosts_without_node)})."
        return Condition("Ready", False, NO_NODE_MATCHES, text)
    groups = len({each.group for each in match.nodes.values()})
    text = f"{counted(len(match.nodes), 'node')} in {counted(groups, 'leaf group')}."
    return Condition("Ready", True, "Wired", text + "".join(f" Discovery {note}." for note in learned.notes))


def currency(learned: Learned, reports: Store[LinkReport], now: float) -> tuple[Condition, float]:
    """The Current condition, and when time alone will next change it."""
    dark: list[str] = []
    stale, expires = [], math.inf
    for node, devices in learned.reported.items():
        if report := reports.get(("", node)):
            if report.stale_at <= now:
                stale.append(node)
            else:
                expires = min(expires, report.stale_at)
                dark += (f"{node} {p.device}" for p in report.ports if p.lost_at and p.device in devices)
    troubles = (
        ("SourceEmpty", "node", "whose labels or report give no cable", learned.recalled),
        ("ReportStale", "node", "whose agent has stopped reporting", stale),
        ("PortLost", "port", "that no switch answers on", dark),
    )
    found = [
        (reason, f"{counted(len(names), noun)} {what} ({listed(names)})")
        for reason, noun, what, names in troubles
        if names
    ]
    if found:
        text = f"The last known wiring is kept for {'; '.join(part for _, part in found)}."
        return Condition("Current", False, found[0][0], text), expires
    if learned.failure:
        return Condition("Current", None, learned.failure.reason, "Nothing is being discovered."), expires
    return Condition(
        "Current", True, "Discovered", "Every node's wiring is as its source has it now."
    ), expires
