// The idle GPUs that a bulk gang cannot have: why, and for whom they are kept.

import { counted, el, link, some } from "./dom.js";
import { workloadLink } from "./titles.js";

const forWorkloads = (words, names) => ({ names, text: (model, its) => [words, some(its.map((name) => workloadLink(model, name)))] });
const isService = (model) => (name) => model.workload.get(name)?.class === "Latency";

const REASONS = {
  closed: {
    names: (node) => node.closedBy,
    text: (model, leaves) => [`on the closed ${leaves.length > 1 ? "leaves" : "leaf"} `, some(leaves.map(({ name, fabric }) => link("a", { leaf: name, fabric }, name)))],
  },
  unavailable: { names: (node) => [node.trouble], text: (model, [trouble]) => `unavailable (${trouble})` },
  reserved: forWorkloads("reserved for ", (node, model) => node.reservedFor.filter(isService(model))),
  held: forWorkloads("held for ", (node, model) => node.reservedFor.filter((name) => !isService(model)(name))),
  fenced: forWorkloads("fenced off from bulk gangs, on leaves kept for ", (node) => node.fencedFor),
};

// One entry for each use and those behind it. No GPU is in two, so the entries add up to the totals.
export function withheld(model, nodes) {
  const entries = new Map();
  for (const [use, reason] of Object.entries(REASONS)) {
    for (const node of nodes.filter((each) => each.gpus[use])) {
      const names = reason.names(node, model);
      const key = JSON.stringify([use, names]);
      if (!entries.has(key)) entries.set(key, { use, names, gpus: 0, nodes: [] });
      entries.get(key).gpus += node.gpus[use];
      entries.get(key).nodes.push(node.name);
    }
  }
  return [...entries.values()];
}

export const withheldText = (model, { use, names, gpus }) =>
  el("span", el(`i.swatch.${use}`), el("b", counted(gpus, "GPU")), " ", REASONS[use].text(model, names));
