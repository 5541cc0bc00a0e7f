// The totals, and the side panel's lists.

import { counted, el, empty, link, number, some } from "./dom.js";
import { USES, kindOf, nodeOfHost, sum } from "./model.js";
import { search } from "./search.js";
import { workloadLink, workloadTitle } from "./titles.js";
import { withheld, withheldText } from "./withheld.js";

const MOST_ROWS = 200;
const STATES = ["Running", "Starting", "Waiting", "Failed", "Suspended", "Idle", "Succeeded"];
const DIAGNOSES = ["Diagnosed", "SLOMet", "LinksHealthy", "Isolated", "SameGPUType"];

export const pill = (text, alarm) => el(alarm ? "span.pill.alarm" : "span.pill", text);
export const statePill = ({ state }) => pill(state, state === "Failed");
export const localTime = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export function usesBar(gpus) {
  const present = USES.filter((use) => gpus[use]);
  const parts = present.map((use) => el(`i.${use}`));
  parts.forEach((part, index) => (part.style.flexGrow = gpus[present[index]]));
  const legend = USES.filter((use) => gpus[use] || !["held", "fenced", "closed", "unavailable"].includes(use)).map((use) =>
    el("li", el(`i.swatch.${use}`), el("strong", number(gpus[use] ?? 0)), ` ${use}`),
  );
  return [el("div.bar", parts), el("ul.uses", legend)];
}

export function totals(model) {
  const { gpus, largestGang: gang, fabrics } = model.overview;
  if (!sum(gpus)) return [];
  const shared = fabrics.flatMap((fabric) => fabric.leaves).filter((leaf) => leaf.shared).length;
  const figure = (value, text) => [el("b", value), el("small", text)];
  return [
    link("a.tile", { tab: "withheld", q: "" }, usesBar(gpus)),
    gang && el("div.tile", figure(counted(gang.workers, "worker"), `of ${gang.gpusPerWorker} GPUs could start now, ${gang.inOneLeafGroup} in one group`)),
    link("a.tile", { tab: "queue", q: "" }, figure(number(queue(model).length), "waiting")),
    link(shared ? "a.tile.alarm" : "a.tile", { colour: "health" }, figure(number(shared), shared === 1 ? "shared leaf" : "shared leaves")),
  ];
}

const workloadRow = (workload, badge, ...lines) =>
  link("a.row", { workload: workload.name }, el("div.title", workloadTitle(workload), badge), lines.filter(Boolean).map((line) => el("p", line)));

function queue(model) {
  const place = (workload) => workload.wait.position ?? Number.MAX_SAFE_INTEGER;
  return model.overview.workloads.filter((each) => each.wait).sort((a, b) => place(a) - place(b));
}

function diagnoses(model) {
  const matters = (each) => DIAGNOSES.includes(each.type) && (each.status === "False" || ["Diagnosed", "SLOMet"].includes(each.type));
  return model.overview.workloads
    .flatMap((workload) => workload.conditions.filter(matters).map((condition) => ({ name: workload.name, workload, ...condition })))
    .sort((a, b) => (b.status === "False") - (a.status === "False"));
}

function findingRow(finding, model) {
  const node = finding.host && nodeOfHost(model, finding.host);
  const target = node ? { node: node.name } : model.leaf.has(finding.leaf) && { leaf: finding.leaf };
  const content = [el("div.title", finding.host ?? finding.leaf ?? finding.fabric, pill(finding.type, finding.degraded)), el("p", finding.message)];
  return target ? link("a.row", { ...target, colour: "health" }, content) : el("div.row", content);
}

function teamRow(team) {
  const amounts = Object.keys(team.used ?? {}).map((resource) => {
    const limit = team.limit?.[resource] === undefined ? "" : `, limit ${number(team.limit[resource])}`;
    const parts = ["reserved", "borrowed"].filter((part) => team[part][resource]).map((part) => `, ${number(team[part][resource])} ${part}`);
    return el("p", `${resource}: ${number(team.used[resource])} used${parts.join("")}. Guarantee ${number(team.guaranteed[resource])}${limit}.`);
  });
  const since = team.waitingSince ? `, the oldest since ${localTime(team.waitingSince)}` : "";
  const hours = (key) => number(Math.round(team[key]));
  return el(
    "div.row",
    el("div.title", team.name, Object.values(team.borrowed ?? {}).some(Boolean) && pill("Borrowing")),
    amounts,
    team.waitingWorkloads > 0 && el("p", `${counted(team.waitingWorkloads, "workload")} waiting${since}.`),
    el("p", `${hours("acceleratorHours")} GPU-hours so far, ${hours("borrowedHours")} borrowed. ${hours("waitingHours")} hours waited.`),
  );
}

function fencingRow(service, model) {
  const text = `Keeps idle GPUs from training: ${number(service.idleReserved)} reserved, and ${number(service.idleClosed)} on its leaves.`;
  return workloadRow(model.workload.get(service.name) ?? service, pill("Fences"), text);
}

function withheldRows(model) {
  const { fabrics, nodes } = model.overview;
  const closed = fabrics.flatMap((fabric) => fabric.leaves.filter((leaf) => leaf.closed).map((leaf) => ({ leaf, fabric: fabric.name })));
  return [...closed, ...withheld(model, nodes)];
}

function withheldRow({ leaf, fabric, ...entry }, model) {
  if (leaf) {
    const left = leaf.workloads.length ? ["Still on it: ", some(leaf.workloads.map((name) => workloadLink(model, name)))] : "No workload is on it.";
    return el("div.row", el("div.title", link("a", { leaf: leaf.name, fabric }, leaf.name), pill("Closed leaf", true)), el("p", left));
  }
  const nodes = entry.nodes.map((node) => (model.node.has(node) ? link("a", { node }, node) : node));
  return el("div.row", withheldText(model, entry), el("p", "On ", some(nodes)));
}

export const TABS = {
  queue: {
    title: "Queue",
    items: queue,
    row: (workload) => {
      const { reason, summary, position, estimatedStartTime: start } = workload.wait;
      const place = position && `Number ${position} in line${start ? `, starts by ${localTime(start)}` : ""}`;
      return workloadRow(workload, pill(reason, reason === "NeverFits"), summary, place);
    },
    empty: () => empty("Nothing is waiting", "A job that cannot start appears here, with its reason."),
  },
  jobs: {
    title: "Jobs",
    items: (model) => model.overview.workloads.filter((each) => each.pods || !each.wait)
      .sort((a, b) => b.gpus - a.gpus || STATES.indexOf(a.state) - STATES.indexOf(b.state)),
    row: (workload) => workloadRow(workload, statePill(workload), `${kindOf(workload.name)}, ${counted(workload.pods, "pod")}, ${counted(workload.gpus, "GPU")}`),
    empty: () => empty("Nothing is running", "Apply a TrainingJob or an InferenceJob, or give a pod template the label ", el("code", "leafwise.dev/class"), "."),
  },
  withheld: {
    title: "Withheld",
    items: withheldRows,
    row: withheldRow,
    empty: () => empty("Nothing is withheld", "Closed leaves appear here, and idle GPUs that are reserved, held, fenced or on a node that is out of use."),
  },
  teams: {
    title: "Teams",
    hidden: (model) => !model.overview.teams.length,
    items: (model) => model.overview.teams,
    row: (team, model) => [
      teamRow(team),
      ...model.overview.fencing.filter((each) => each.team === team.name && each.idleReserved + each.idleClosed).map((each) => fencingRow(each, model)),
    ],
    empty: () => empty("No teams", "The PlacementPolicy's ", el("code", "teams"), " share the GPUs out."),
  },
  cabling: {
    title: "Cabling",
    items: (model) => [...model.overview.problems.map((each) => ({ ...each, type: each.reason, degraded: true })), ...model.findings],
    unlisted: ({ fabric, findings }) => (fabric ? (fabric.findingCount ?? 0) + (fabric.degradedLinkCount ?? 0) - findings.length : 0),
    row: findingRow,
    empty: ({ fabric }) => fabric?.findingCount === 0
      ? empty("No findings", "Every host is cabled like its neighbours.")
      : empty("Not audited yet", "The operator audits each Fabric once it is applied."),
  },
  diagnoses: {
    title: "Diagnoses",
    items: diagnoses,
    row: (each) => workloadRow(each.workload, pill(each.reason, each.status === "False"), each.message),
    empty: ({ fabric }) => empty("No diagnoses", fabric?.linksHealthy ? "The" : ["With ", el("code", "--prometheus-url"), ", the"], " operator names what slows each running job. Shared leaves are listed here too."),
  },
};

function capped(items, row, unlisted = 0) {
  const more = Math.max(items.length - MOST_ROWS, 0) + unlisted;
  return [items.slice(0, MOST_ROWS).map(row), more > 0 && el("p.row.soft", `and ${number(more)} more`)];
}

export function list(model, tab) {
  const items = TABS[tab].items(model);
  return items.length ? capped(items, (item) => TABS[tab].row(item, model), TABS[tab].unlisted?.(model)) : TABS[tab].empty(model);
}

export function searchResults(model, query) {
  const found = search(model, query);
  const where = (fabric) => model.overview.fabrics.length > 1 && el("p", `Fabric ${fabric}`);
  const row = ({ kind, item, fabric }) => kind === "workload"
    ? TABS[item.wait ? "queue" : "jobs"].row(item)
    : link("a.row", { [kind]: item.name, ...(fabric !== model.fabric.name && { fabric }) },
      el("div.title", item.name, pill(kind === "group" ? "leaf group" : kind)), kind !== "node" && where(fabric));
  return found.length ? capped(found, row) : empty("Nothing matches", `No job, leaf group, leaf or node has “${query}” in its name.`);
}
