"""From a Fabric's spec, and what the cluster knows, to the wiring that is in use."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from leafwise.api.fabric import FabricSpec, Finding
from leafwise.api.network import Role
from leafwise.discovery import node_labels, reports
from leafwise.discovery.assemble import fabric_spec
from leafwise.discovery.cables import CableSurvey, DiscoveryError
from leafwise.discovery.last_known import with_last_known
from leafwise.discovery.links import weak_links
from leafwise.discovery.load import first_problem
from leafwise.discovery.selection import select_ports
from leafwise.fabric.graph import FabricError, FabricGraph, build_graph
from leafwise.fabric.labels import label_prefix
from leafwise.records.link_reports import LinkReport
from leafwise.records.objects import Object
from leafwise.records.store import Store
from leafwise.workload.conditions import Condition

Nodes = Mapping[str, Mapping[str, str]]
"""Each Node's labels."""


@dataclass(frozen=True, kw_only=True)
class Learned:
    edition: tuple[str, int]
    """The uid and generation of the Fabric that it was learned for."""
    graph: FabricGraph | None = None
    failure: Condition | None = None
    """Why the spec, or its source, gives no wiring. The graph is then the last known."""
    recalled: tuple[str, ...] = ()
    """The nodes that their source has lost."""
    reported: Mapping[str, set[str]] = field(default_factory=dict)
    """The devices of each node that come from its agent."""
    notes: tuple[str, ...] = ()
    weak_links: tuple[Finding, ...] = ()


def learn(fabric: Object, nodes: Nodes, link_reports: Store[LinkReport], before: Learned | None) -> Learned:
    edition = (fabric.uid, fabric.generation)
    try:
        spec = FabricSpec.model_validate(fabric.spec)
        if spec.discovery:
            learned = _discover(fabric, spec, nodes, link_reports, before)
        else:
            learned = Learned(edition=edition, graph=build_graph(fabric.name, spec))
    except (DiscoveryError, FabricError, ValidationError) as error:
        cause = first_problem(error) if isinstance(error, ValidationError) else str(error)
        graph = before.graph if before else _from_labels_alone(fabric.name, nodes)
        graph = graph and replace(graph, refused=frozenset())
        learned = Learned(edition=edition, graph=graph, failure=_not_ready("InvalidWiring", cause))
    if not learned.graph:
        return learned
    incumbents = _labelled(fabric.name, learned.graph.role, nodes)
    graph = replace(learned.graph, is_discovered="discovery" in fabric.spec)
    return replace(learned, graph=graph.among(nodes, incumbents))


def _not_ready(reason: str, cause: str) -> Condition:
    return Condition("Ready", False, reason, f"{cause}.")


def _labelled(name: str, role: Role, nodes: Nodes) -> Nodes:
    key = f"{label_prefix(role)}fabric"
    return {node: labels for node, labels in nodes.items() if labels.get(key) == name}


def _from_labels_alone(name: str, nodes: Nodes) -> FabricGraph | None:
    for role in Role:
        spec = with_last_known(FabricSpec(role=role), _labelled(name, role, nodes))
        if spec.wiring:
            try:
                return build_graph(name, spec)
            except FabricError:  # Someone has edited the labels into a loop.
                return None
    return None


def _discover(
    fabric: Object, spec: FabricSpec, nodes: Nodes, link_reports: Store[LinkReport], before: Learned | None
) -> Learned:
    assert spec.discovery is not None
    edition = (fabric.uid, fabric.generation)
    labelled = _labelled(fabric.name, spec.role, nodes)
    if source := spec.discovery.node_labels:
        prefix = label_prefix(spec.role)
        earlier = {
            node: (labels.get(f"{prefix}rail-0", ""), labels.get(f"{prefix}spine", ""))
            for node, labels in labelled.items()
        }
        survey = node_labels.read(source, nodes, earlier)
        keys = " or ".join(node_labels.keys_sought(source))
        failure = _not_ready("NoNodeHasLabels", f"No Node has the label {keys}")
    else:
        survey, failure = _from_agents(spec, [each for each in link_reports if each.name in nodes])

    cables = survey.host_cables
    devices: dict[str, set[str]] = {}
    for cable in cables:
        devices.setdefault(cable.host, set()).add(cable.device)
    lost = {node: labels for node, labels in labelled.items() if node not in devices}
    if before and cables and before.edition != edition:
        lost = {}  # It was the edit that left them out.
    elif before:
        lost = {node: labels for node, labels in lost.items() if before.graph and before.graph.find(node)}
    wired = with_last_known(_merged(spec, survey) if cables else spec, lost)
    return Learned(
        edition=edition,
        graph=build_graph(fabric.name, wired) if wired.wiring else None,
        failure=None if cables else failure,
        recalled=tuple(sorted(lost)),
        reported={} if source else devices,
        notes=survey.warnings,
        weak_links=tuple(weak_links(CableSurvey(cables=tuple(cables)))),
    )


def _from_agents(spec: FabricSpec, found: list[LinkReport]) -> tuple[CableSurvey, Condition]:
    """With what to say if the survey is empty."""
    assert spec.discovery is not None
    patterns = (spec.discovery.agent and spec.discovery.agent.devices) or spec.rails or ()
    survey = reports.read({each.name: each.ports for each in found}, spec.transport, by_device=bool(patterns))
    if not found:
        return survey, _not_ready(
            "NoReports", "No agent has reported: install the chart with agent.enabled=true"
        )
    cause = f"No agent reports a cabled {spec.transport or 'network'} port"
    cause += next((f"; on {each.name}: {each.problem}" for each in found if each.problem), "")
    try:
        survey = select_ports(survey, patterns)
    except DiscoveryError as error:
        survey, cause = CableSurvey(cables=()), f"In the agents' reports {error}"
    return survey, _not_ready("NoPortsReported", cause)


def _merged(spec: FabricSpec, survey: CableSurvey) -> FabricSpec:
    """What the spec says wins over what was found."""
    found = fabric_spec(survey, spec.rails or ())
    switches = {switch.name: switch for switch in (*(found.switches or ()), *(spec.switches or ()))}
    update = {
        "transport": spec.transport or found.transport,
        "link_gbps": spec.link_gbps or found.link_gbps,
        "rails": found.rails,
        "wiring": found.wiring,
        "switches": tuple(switches.values()) or None,
    }
    return spec.model_copy(update=update)
