// Draws the fabric. Cards are built once and then only recoloured, which keeps 5,000 nodes smooth.

import { command } from "./command.js";
import { byId, counted, el, empty, link, number, percent, refill } from "./dom.js";
import { USES, findingsOfNode, reach, splitTexts, sum, usesText, whyUnmeasured } from "./model.js";
import { drawRing } from "./ring.js";
import { plainTitle } from "./titles.js";

const MOST_NODES_ACROSS = 64;

const swatch = (kind, text) => el("li", el(`i.swatch.${kind}`), text);
const ramp = (share) => `color-mix(in oklab, var(--accent) ${percent(Math.min(share, 1))}, var(--free))`;

// A gradient costs many times what a colour does, so only a node with several uses has one.
function stacked(gpus) {
  const uses = USES.filter((use) => gpus[use]);
  if (uses.length < 2) return `var(--${uses[0] ?? "free"})`;
  let from = 0;
  const stops = uses.map((use) => `var(--${use}) 0 ${percent((from += gpus[use]) / sum(gpus))}`);
  return `linear-gradient(to top, ${stops})`;
}

const FLAGS = ["shared", "degraded", "closed"];
const flagOf = (leaf) => FLAGS.find((flag) => leaf[flag]);

export const COLOURS = {
  class: {
    legend: (model) => [
      el("li", "Each column is a node, each row a rail, with its leaf switch on the left."),
      [...model.group.values()].some((group) => group.splitBy?.includes("Rail")) && swatch("kept", "rail kept for inference"),
      [...model.leaf.values()].some((leaf) => leaf.sharedByLane) && swatch("lanes", "leaf shared by lane"),
    ],
    node: (node) => stacked(node.gpus),
    leaf(leaf, model) {
      const classes = leaf.workloads.map((name) => model.workload.get(name).class);
      return { kind: flagOf(leaf) ?? (leaf.sharedByLane ? "lanes" : ["Latency", "Bulk"].find((each) => classes.includes(each))) };
    },
  },
  load: {
    caveat: () => ["Nothing here is measured.", "GPUs count as loaded once they are allocated. Uplink load is what the traffic model predicts for the gangs."],
    legend: () => [swatch("ramp", "0 to 100%"), el("li", "Nodes: GPUs allocated. Leaves: predicted uplink load.")],
    node: ({ gpus }) => ramp(((gpus.serving ?? 0) + (gpus.training ?? 0) + (gpus.light ?? 0)) / (sum(gpus) || 1)),
    leaf: (leaf) => ({ kind: "load", fill: ramp(leaf.predictedUplinkLoad) }),
  },
  health: {
    caveat: ({ fabric }) => whyUnmeasured(fabric) && ["No link is measured, so any of them may be faulty.", whyUnmeasured(fabric)],
    legend: ({ fabric }) => [
      whyUnmeasured(fabric) && swatch("unmeasured", "not measured"),
      swatch("shared", "shared leaf"), swatch("degraded", "degraded"), swatch("closed-leaf", "closed"),
      swatch("finding", "cabling finding"), swatch("port", "odd port"), swatch("unavailable", "node out of use"),
    ],
    node: (node, model) => (node.trouble ? "var(--unavailable)" : findingsOfNode(model, node.name).length ? "var(--warn)" : "var(--free)"),
    leaf(leaf, model) {
      const hasFinding = model.findings.some((each) => each.leaf === leaf.name);
      return { kind: flagOf(leaf) ?? (hasFinding ? "finding" : whyUnmeasured(model.fabric) && "unmeasured") };
    },
  },
};

// All of a group's card but its colours, as plain data that can be compared.
function outline(group, model) {
  return {
    name: group.name,
    flags: FLAGS.filter((flag) => group.leaves.some((name) => model.leaf.get(name)?.[flag])),
    notes: [
      group.splitBy?.length > 0 && `split by ${group.splitBy.join(" and ").toLowerCase()}`,
      ...["unavailable", "fenced", "free"].map((use) => group.gpus[use] > 0 && `${number(group.gpus[use])} ${use}`),
    ].filter(Boolean),
    kept: group.latencyRails ?? [],
    leaves: group.leaves,
    nodes: group.nodes.map((node) => ({
      name: node.name,
      odd: node.leaves?.flatMap((leaf, rail) => (leaf === group.leaves[rail] ? [] : [rail])),
    })),
  };
}

function mark(spec, kind, name) {
  const element = el(spec);
  if (name) Object.assign(element.dataset, { kind, name });
  return element;
}

function card(group) {
  const leaves = group.leaves.map((name) => mark("i.leaf", "leaf", name));
  const nodes = group.nodes.map((node) => {
    const element = mark(node.odd ? "i.node.odd" : "i.node", "node", node.name);
    for (const rail of node.odd ?? []) element.appendChild(el("i.port")).style.setProperty("--rail", rail);
    return element;
  });
  const notes = [...group.flags.map((flag) => el("span.flag", flag)), ...group.notes.map((note) => el("span.soft", note))];
  const title = link("a", { group: group.name }, el("b", group.name), notes);
  title.tabIndex = -1;
  const element = mark("div.group", "group", group.name);
  const bands = Math.ceil(nodes.length / MOST_NODES_ACROSS);
  const stripes = Array.from({ length: bands }, (_, band) => group.kept.map((rail) => {
    const stripe = el("i.kept");
    stripe.style.setProperty("--rail", band * leaves.length + rail);
    return stripe;
  }));
  element.append(title, el("div.grid", el("div.leaves", leaves), el("div.nodes", nodes, stripes.flat())));
  const size = { rails: leaves.length, bands, across: Math.ceil(nodes.length / bands) };
  for (const [name, value] of Object.entries(size)) element.style.setProperty(`--${name}`, value);
  if (group.leaves.length < 4) element.style.setProperty("--row", `max(${48 / group.leaves.length}px, var(--least-row))`);
  return { element, leaves, nodes };
}

// Each fill becomes one rule, as the browser works out a rule once and an inline style for every element.
const fills = new Map();
const fillRules = new CSSStyleSheet();
document.adoptedStyleSheets = [fillRules];

function fillWith(element, fill) {
  if (fill && !fills.has(fill)) {
    fills.set(fill, `fill-${fills.size}`);
    fillRules.insertRule(`#map .${fills.get(fill)} { background: ${fill}; }`);
  }
  const [old, wanted] = [[...element.classList].find((name) => name.startsWith("fill-")), fills.get(fill)];
  if (old === wanted) return;
  if (old) element.classList.remove(old);
  if (wanted) element.classList.add(wanted);
}

function paint({ leaves, nodes }, group, model, colours) {
  group.leaves.forEach((name, rail) => {
    const { kind, fill } = model.leaf.has(name) ? colours.leaf(model.leaf.get(name), model) : { kind: "none" };
    leaves[rail].dataset.look = kind || "";
    fillWith(leaves[rail], fill);
  });
  group.nodes.forEach((node, index) => fillWith(nodes[index], colours.node(node, model)));
}

let layout = "";
let cards = new Map();
let repaint;

// A card that is far out of sight gets its colours when it comes near.
const near = new WeakSet();
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) near.delete(target);
    else if (target.isConnected && near.add(target)) repaint(target.dataset.name);
  }
}, { root: byId("scroller"), rootMargin: "200px" });

export function colourFabric(model, colour) {
  refill(byId("legend"), model.node.size ? COLOURS[colour].legend(model) : []);
  const caveat = model.node.size > 0 && COLOURS[colour].caveat?.(model);
  refill(byId("caveat"), caveat && [el("b", caveat[0]), " ", caveat[1]]);
  repaint = (name) => paint(cards.get(name), model.group.get(name), model, COLOURS[colour]);
  for (const [name, { element }] of cards) if (near.has(element)) repaint(name);
}

export function drawFabric(model) {
  const map = byId("map");
  const wanted = JSON.stringify([model.fabric?.name, model.spines.map((spine) => [spine.name, spine.groups.map((group) => group.name)])]);
  if (wanted !== layout) {
    layout = wanted;
    watcher.disconnect();
    cards = new Map([...model.group.keys()].map((name) => [name, { element: el("div") }]));
    const spines = model.spines.map((spine) =>
      el("section.spine", el("h2"), el("div.groups", spine.groups.map((group) => cards.get(group.name).element))),
    );
    map.replaceChildren(...(spines.length ? spines : [nothingToDraw(model)]));
  }
  fitToScreen(model);
  map.querySelectorAll("h2").forEach((heading, index) => {
    const spine = model.spines[index];
    refill(heading, spine.name, el("span", `${number(spine.gpus.free)} of ${number(sum(spine.gpus))} free`));
  });
  for (const [name, drawn] of cards) {
    const group = outline(model.group.get(name), model);
    const shape = JSON.stringify(group);
    if (shape === drawn.shape) continue;
    const fresh = { ...card(group), shape };
    const hadFocus = drawn.element.contains(document.activeElement);
    if (near.has(drawn.element)) near.add(fresh.element);
    watcher.unobserve(drawn.element);
    drawn.element.replaceWith(fresh.element);
    watcher.observe(fresh.element);
    cards.set(name, fresh);
    if (hadFocus) focusGroup(fresh.element);
  }
  if (cards.size && !map.querySelector("a[tabindex='0']")) map.querySelector(".group > a").tabIndex = 0;
}

// If it can be done, each spine's groups stand in one row and all spines are on one screen.
// For a finger, a leaf's size comes first, and only a group must fit the width.
export function fitToScreen({ spines, fabric, node }) {
  if (!spines.length) return;
  const leastRow = parseFloat(getComputedStyle(byId("map")).getPropertyValue("--least-row"));
  const isForFingers = leastRow > 20;
  const [besideNodes, aboveNodes] = [isForFingers ? 62 : 45, 84];
  const { offsetWidth, offsetHeight } = byId("scroller");
  const clamp = (least, pixels, most) => `${Math.max(least, Math.min(Math.floor(pixels), most))}px`;
  const rows = spines.flatMap(({ groups }) => (isForFingers ? groups.map((group) => [group]) : [groups]));
  const widest = Math.min(...rows.map((groups) => {
    const nodes = groups.reduce((all, group) => all + group.nodes.length, 0);
    return (offsetWidth - 16 - besideNodes * groups.length) / nodes - 1;
  }));
  const tallest = (offsetHeight / spines.length - aboveNodes) / fabric.rails.length;
  byId("map").style.setProperty("--column", node.size > 1000 ? clamp(2, widest, 7) : clamp(4, widest, 28));
  byId("map").style.setProperty("--row", clamp(leastRow, Math.min(tallest, 2 * widest + 1), 20));
}

function nothingToDraw({ fabric, overview }) {
  const [problem] = fabric ? [] : overview.problems;
  if (problem) return empty(`Fabric ${problem.fabric} is not ready`, problem.message);
  return fabric
    ? empty(`No Node is on Fabric ${fabric.name}`, "Its hosts must be named like the cluster's Nodes: ", command(`kubectl describe fabric ${fabric.name}`))
    : empty("This cluster has no Fabric yet", "Describe its cabling, and it appears here: ", command("leafwise discover FILE | kubectl apply -f -"));
}

export function highlight(model, { kind, name }, scroll) {
  const map = byId("map");
  map.querySelectorAll(".on, .picked").forEach((each) => each.classList.remove("on", "picked"));
  const { nodes, leaves } = reach(model, kind, name);
  const lit = { node: new Set(nodes.map((node) => node.name)), leaf: leaves };
  const groups = new Set(nodes.map((node) => node.group));
  for (const group of model.group.values()) if (group.leaves.some((leaf) => leaf && leaves.has(leaf))) groups.add(group.name);
  const elements = new Map();
  for (const { element } of [...groups].map((group) => cards.get(group))) {
    element.classList.add("on");
    for (const each of [element, ...element.querySelectorAll("[data-name]")]) {
      const own = each.dataset;
      if (lit[own.kind]?.has(own.name)) each.classList.add("on");
      if (own.kind === kind && own.name === name) each.classList.add("picked");
      if (own.kind === "node") elements.set(own.name, each);
    }
  }
  map.classList.toggle("focused", groups.size > 0);
  const ranks = kind === "workload" ? model.workload.get(name)?.ranks : [];
  drawRing(map, (ranks ?? []).map((node) => elements.get(node)).filter(Boolean));
  if (scroll) (map.querySelector(".picked") ?? map.querySelector(".group.on"))?.scrollIntoView({ block: "nearest" });
}

export function tipFor(model, { kind, name }) {
  const found = model[kind].get(name);
  const who = found?.workloads?.slice(0, 5).map((each) => plainTitle(model.workload.get(each))).join(", ");
  const about = {
    node: () => [usesText(found.gpus), found.trouble, who],
    leaf: () => [`Uplinks ${percent(found.predictedUplinkLoad)} loaded (predicted)`, flagOf(found), found.sharedByLane && "shared by lane", who],
    group: () => [counted(found.nodes.length, "node"), usesText(found.gpus), ...splitTexts(found)],
  };
  return [name, ...(found ? about[kind]() : [])].filter(Boolean).join("\n");
}

function focusGroup(element) {
  byId("map").querySelector("a[tabindex='0']")?.setAttribute("tabindex", -1);
  element.firstChild.tabIndex = 0;
  element.firstChild.focus();
}

// The map is one stop for Tab. The arrows go from group to group, and Enter lists its leaves and nodes.
export function moveFocus(event) {
  const all = [...cards.values()].map((each) => each.element);
  const from = event.target.closest(".group");
  if (!from) return;
  const here = from.getBoundingClientRect();
  const nearest = (sign) => {
    const boxes = all.map((each) => [each, each.getBoundingClientRect()]).filter(([, box]) => sign * (box.top - here.top) > 4);
    const distance = ([, box]) => 20 * Math.abs(box.top - here.top) + Math.abs(box.left - here.left);
    return boxes.sort((a, b) => distance(a) - distance(b))[0]?.[0];
  };
  const moves = {
    ArrowLeft: () => all[all.indexOf(from) - 1], ArrowRight: () => all[all.indexOf(from) + 1],
    ArrowUp: () => nearest(-1), ArrowDown: () => nearest(1), Home: () => all[0], End: () => all.at(-1),
  };
  const to = moves[event.key]?.();
  if (!to) return;
  event.preventDefault();
  focusGroup(to);
}
