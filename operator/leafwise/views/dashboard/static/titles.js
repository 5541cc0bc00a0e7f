// How a workload is named on the page. Its kind is added where two kinds have one name.

import { el, link } from "./dom.js";
import { kindOf, shortName } from "./model.js";

export const plainTitle = (workload) => (workload.hasNamesake ? workload.name : shortName(workload.name));

export function workloadTitle(workload) {
  const [namespace, ...name] = shortName(workload.name).split("/");
  const kind = workload.hasNamesake ? `${kindOf(workload.name)} ` : "";
  return el("span", el(`i.swatch.${workload.class ?? "free"}`), el("span.soft", `${kind}${namespace}/`), name.join("/"));
}

export const workloadLink = (model, name) =>
  model.workload.has(name) ? link("a", { workload: name }, plainTitle(model.workload.get(name))) : name;
