// The side panel for one workload, leaf group, leaf or node.

import { command } from "./command.js";
import { commas, counted, el, empty, link, number, percent } from "./dom.js";
import { localTime, pill, statePill, usesBar } from "./lists.js";
import { findingsOfNode, kindOf, reach, splitTexts, whyUnmeasured } from "./model.js";
import { workloadLink, workloadTitle } from "./titles.js";
import { withheld, withheldText } from "./withheld.js";

const TIMESTAMP = /\d{4}-\d\d-\d\dT[\d:]+Z/;

const section = (title, items, list = "ul") => items.length > 0 && [el("h3", title), el(list, items)];
const sentences = (title, texts) => section(title, texts.map((text) => el("li.sentence", text)));
const chips = (title, kind, names) => section(title, [...new Set(names)].filter(Boolean).map((name) => link("a", { [kind]: name }, name)), "div.chips");
const counts = (count, ...text) => el("li.count", el("b", number(count)), el("span", text));

const withheldOn = (model, nodes) => section("Idle, but withheld", withheld(model, nodes).map((each) => el("li", withheldText(model, each))));

function closedLeaves(model, names) {
  const closed = names.filter((name) => model.leaf.get(name)?.closed);
  return closed.length > 0 && el("p", el("span.flag", "Closed to new pods: "), commas(closed.map((leaf) => link("a", { leaf }, leaf))));
}

function workloadLinks(title, model, names) {
  const known = names.map((name) => model.workload.get(name)).filter(Boolean);
  return section(title, known.map((each) => el("li", link("a", { workload: each.name }, workloadTitle(each)), el("span.soft", ` ${each.class?.toLowerCase() ?? ""}`))));
}

function waiting(model, { wait, advice }) {
  const named = (name) => workloadLink(model, name);
  const causes = wait.causes.map((each) =>
    counts(each.nodes, each.cause, each.inTheWay.length > 0 && ": ", commas(each.inTheWay.map(named)), each.moreInTheWay > 0 && ` and ${each.moreInTheWay} more`),
  );
  return [
    el("p", wait.summary),
    wait.position && el("p.soft", `Number ${wait.position} in line`, wait.estimatedStartTime && `, starts by ${localTime(wait.estimatedStartTime)}`),
    !wait.position && wait.estimatedStartTime && el("p.soft", `Starts by ${localTime(wait.estimatedStartTime)}`),
    section(`Of ${counted(wait.nodes ?? 0, "node")}`, causes),
    section("Any one of these starts it", advice.map((each) => el("li", each.text.replace(TIMESTAMP, localTime), each.command && command(each.command))), "ol.advice"),
  ];
}

function placed(model, where) {
  const groups = where.groups.map((group) =>
    counts(group.pods, model.group.has(group.name) ? link("a", { group: group.name }, group.name) : group.name, el("span.soft", ` ${group.nodes}`)),
  );
  const extent = `${counted(where.leafGroups, "leaf group")} under ${counted(where.spines, "spine")}`;
  return [
    el("p", `${counted(where.pods, "pod")} in ${extent}. Its footprint is ${counted(where.leaves.length, "leaf", "leaves")}.`),
    sentences("Why here", where.why),
    section("Pods by leaf group", groups),
  ];
}

function lastFailure({ attempt, rank, pod, node, exitCode, reason = "Error", message }) {
  const who = rank === undefined ? `pod ${pod}` : `rank ${rank}`;
  const how = exitCode === undefined ? "failed" : `exited with code ${exitCode}`;
  return [
    el("h3", "Last failure"),
    el("p", `In attempt ${attempt}, ${who} on `, link("a", { node }, node), ` ${how}`, reason !== "Error" && ` (${reason})`, "."),
    message && el("pre.log", message),
  ];
}

const VIEWS = {
  workload(model, workload, explanation) {
    const head = [
      el("h2", workloadTitle(workload)),
      el("div.title", el("span.soft", [kindOf(workload.name), workload.class?.toLowerCase()].filter(Boolean).join(", ")), workload.wait ? pill(workload.wait.reason) : statePill(workload)),
    ];
    if (explanation?.name !== workload.name) return [head, el("p.soft", "Asking the placement code…")];
    if (explanation.failure) return [head, el("p", workload.wait?.message), el("p.soft", explanation.failure)];
    const told = explanation.conditions.filter((each) => each.message && each.type !== "Admitted" && each.reason !== "NotPlaced");
    return [
      head,
      explanation.notes.map((note) => el("p", note)),
      explanation.wait && waiting(model, explanation),
      explanation.placement && placed(model, explanation.placement),
      explanation.lastFailure && lastFailure(explanation.lastFailure),
      section("Conditions", told.map((each) => el("li", el("b", `${each.type}: ${each.status}. `), each.message))),
    ];
  },
  group: (model, group) => [
    el("h2", group.name),
    el("p.soft", `Leaf group of ${counted(group.nodes.length, "node")}, under ${group.spine}`),
    closedLeaves(model, group.leaves),
    usesBar(group.gpus),
    withheldOn(model, group.nodes),
    splitTexts(group).map((text) => el("p", text)),
    workloadLinks("Who is here", model, [...new Set(group.nodes.flatMap((node) => node.workloads))]),
    workloadLinks("Reserved for", model, [...new Set(group.nodes.flatMap((node) => node.reservedFor))]),
    chips("Leaves, by rail", "leaf", group.leaves),
    chips("Nodes", "node", group.nodes.map((node) => node.name)),
  ],
  leaf(model, leaf) {
    const { nodes } = reach(model, "leaf", leaf.name);
    const rails = [...new Set(nodes.map((node) => node.leaves.indexOf(leaf.name)))];
    const flags = { shared: "Bulk and latency pods share it.", degraded: "It has a degraded link.", closed: "The PlacementPolicy closes it to new pods." };
    const isKept = nodes.some((node) => model.group.get(node.group).latencyRails?.includes(node.leaves.indexOf(leaf.name)));
    const uplinks = leaf.uplinkGbps ? `${number(leaf.uplinkGbps)} Gb/s of uplinks` : "Uplinks";
    return [
      el("h2", leaf.name),
      el("p.soft", `Leaf switch${rails.length ? ` on rail ${rails.join(", ")}` : ""}${leaf.parent ? `, under ${leaf.parent}` : ""}`),
      Object.keys(flags).filter((flag) => leaf[flag]).map((flag) => el("p.flag", flags[flag])),
      leaf.sharedByLane && el("p", "Bulk and latency pods use it in different lanes. The switch must serve inference first."),
      el("p", `${uplinks}, predicted to be ${percent(leaf.predictedUplinkLoad)} loaded.`),
      whyUnmeasured(model.fabric) && el("p.soft", "Its links are not measured."),
      isKept && el("p", "Its rail is kept for inference."),
      workloadLinks("Who is on it", model, leaf.workloads) || el("p", "No workload is on it."),
      withheldOn(model, nodes),
      sentences("Findings", model.findings.filter((each) => each.leaf === leaf.name).map((each) => each.message)),
      chips("Leaf group", "group", nodes.map((node) => node.group)),
      chips("Nodes", "node", nodes.map((node) => node.name)),
    ];
  },
  node: (model, node) => [
    el("h2", node.name),
    el("p.soft", "Node in ", link("a", { group: node.group }, node.group)),
    (node.gpuType || node.gpuSharing) && el("p", `GPUs: ${[node.gpuType, node.gpuSharing].filter(Boolean).join(", ")}.`),
    node.trouble && el("p.flag", `Out of use: ${node.trouble}.`),
    closedLeaves(model, node.leaves),
    usesBar(node.gpus),
    withheldOn(model, [node]),
    workloadLinks("Who is on it", model, node.workloads),
    workloadLinks("Reserved for", model, node.reservedFor),
    sentences("Findings", findingsOfNode(model, node.name).map((each) => each.message)),
    section("Cables", node.leaves.some(Boolean) ? node.leaves.map((leaf, rail) =>
      counts(rail, el("span.soft", `${model.fabric.rails[rail] || "rail"} → `), leaf ? link("a", { leaf }, leaf) : "not cabled"),
    ) : []),
  ],
};

export function details(model, { kind, name }, explanation) {
  const found = model[kind].get(name);
  const body = found ? VIEWS[kind](model, found, explanation) : empty("It is not here", `There is no ${kind} ${name} now.`);
  return el("div.detail", link("a.back", { [kind]: "" }, "← Back"), body);
}
