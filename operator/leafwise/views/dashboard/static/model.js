// The overview, indexed for one fabric.

import { number } from "./dom.js";

export const USES = ["serving", "training", "light", "reserved", "held", "fenced", "closed", "unavailable", "free"];
export const sum = (gpus) => USES.reduce((total, use) => total + (gpus[use] ?? 0), 0);
export const usesText = (gpus) =>
  USES.filter((use) => gpus[use]).map((use) => `${number(gpus[use])} ${use}`).join(", ") || "no GPUs";
export const shortName = (workload) => workload.slice(workload.indexOf(" ") + 1);
export const kindOf = (workload) => workload.split(" ")[0];

// One sentence for each way in which a group is split between inference and training.
export const splitTexts = ({ splitBy = [], latencyRails = [] }) =>
  splitBy.map((means) =>
    means === "Lane"
      ? "Split by lane: both classes use the leaves, and the switches must serve inference first."
      : `Split by rail: inference keeps to rail${latencyRails.length > 1 ? "s" : ""} ${latencyRails.join(", ")}, and bulk gangs to the others.`,
  );

const byName = (items) => new Map(items.map((item) => [item.name, item]));

const total = (parts) => Object.fromEntries(USES.map((use) => [use, parts.reduce((all, part) => all + (part.gpus[use] ?? 0), 0)]));

// The server calls every idle GPU of a working node free. Here, free means that a bulk gang may have it.
function divideFree(node) {
  const use = node.closedBy ? "closed" : node.fencedFor && "fenced";
  if (use && node.gpus.free) node.gpus = { ...node.gpus, [use]: node.gpus.free, free: 0 };
}

// Adds to a fetched overview what the page derives from it, whichever fabric is on view.
export function prepared(overview) {
  const spines = overview.fabrics.flatMap((fabric) => fabric.spines);
  const groups = spines.flatMap((spine) => spine.groups);
  const nodes = [...groups.flatMap((group) => group.nodes), ...overview.unwiredNodes];
  nodes.forEach(divideFree);
  for (const group of groups) group.gpus = total(group.nodes);
  for (const spine of spines) spine.gpus = total(spine.groups);
  overview.nodes = [...byName(nodes).values()];
  const { closed, fenced, free } = total(overview.nodes);
  Object.assign(overview.gpus, { closed, fenced, free });
  const named = new Map();
  for (const { name } of overview.workloads) named.set(shortName(name), (named.get(shortName(name)) ?? 0) + 1);
  for (const workload of overview.workloads) workload.hasNamesake = named.get(shortName(workload.name)) > 1;
  return overview;
}

// Why a fabric's links are not measured, or nothing if they are.
export function whyUnmeasured({ linksHealthy }) {
  if (!linksHealthy) return "The operator reports on links only when it has a Prometheus (--prometheus-url).";
  return linksHealthy.status === "Unknown" ? linksHealthy.message || linksHealthy.reason : "";
}

export function indexed(overview, fabricName) {
  const fabric = overview.fabrics.find((each) => each.name === fabricName) ?? overview.fabrics[0];
  const unwired = { name: "Cabling unknown", leaves: [""], nodes: overview.unwiredNodes, gpus: total(overview.unwiredNodes) };
  const spines = [...(fabric?.spines ?? [])];
  if (fabric && unwired.nodes.length) spines.push({ name: "On no Fabric", gpus: unwired.gpus, groups: [unwired] });
  const groups = spines.flatMap((spine) => spine.groups.map((group) => ({ ...group, spine: spine.name })));
  const nodes = groups.flatMap((group) =>
    group.nodes.map((node) => ({ leaves: group.leaves, ...node, group: group.name })),
  );
  const findings = [
    ...(fabric?.degradedLinks ?? []).map((link) => ({
      type: link.reason,
      host: link.node,
      leaf: link.leaf,
      degraded: true,
      message: `${link.node ?? link.leaf} ${link.port} is degraded${link.avoided ? ", and new pods keep away" : ""}`,
    })),
    ...(fabric?.findings ?? []),
  ];
  return {
    overview, fabric, spines, findings,
    group: byName(groups),
    node: byName(nodes),
    leaf: byName(fabric?.leaves ?? []),
    workload: byName(overview.workloads),
  };
}

// A host may differ from its Node in case and domain.
const bare = (host) => host.toLowerCase().split(".")[0];
export const findingsOfNode = (model, name) => model.findings.filter((each) => each.host && bare(each.host) === bare(name));
export const nodeOfHost = (model, host) => model.node.get(host) ?? [...model.node.values()].find((node) => bare(node.name) === bare(host));

// The nodes and leaves that a selection lights up.
export function reach(model, kind, name) {
  const tests = {
    workload: (node) => node.workloads.includes(name) || node.reservedFor.includes(name),
    group: (node) => node.group === name,
    leaf: (node) => node.leaves.includes(name),
    node: (node) => node.name === name,
  };
  const nodes = kind ? [...model.node.values()].filter(tests[kind]) : [];
  let leaves = nodes.flatMap((node) => node.leaves);
  if (kind === "leaf") leaves = [name];
  if (kind === "workload") leaves = [...model.leaf.values()].filter((leaf) => leaf.workloads.includes(name)).map((leaf) => leaf.name);
  return { nodes, leaves: new Set(leaves) };
}
