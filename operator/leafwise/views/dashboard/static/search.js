// Finds workloads, and the leaf groups, leaves and nodes of every fabric.

import { kindOf, shortName } from "./model.js";

// What comes before a slash is a whole namespace or kind. A kind or a state alone lists all that have it.
function workloadMatches(workload, wanted) {
  const [namespace, ...rest] = shortName(workload.name).toLowerCase().split("/");
  const [kind, name] = [kindOf(workload.name).toLowerCase(), rest.join("/")];
  const slash = wanted.indexOf("/");
  if (slash < 0) return name.includes(wanted) || namespace.includes(wanted) || [kind, workload.state.toLowerCase()].includes(wanted);
  return ["", namespace, kind, `${kind} ${namespace}`].includes(wanted.slice(0, slash)) && name.includes(wanted.slice(slash + 1));
}

// The fabric on view comes first. A node is listed once, though it may be on several fabrics.
function places(model) {
  const others = model.overview.fabrics.filter((fabric) => fabric !== model.fabric).map((fabric) => {
    const groups = fabric.spines.flatMap((spine) => spine.groups);
    return { fabric: fabric.name, group: groups, leaf: fabric.leaves, node: groups.flatMap((group) => group.nodes) };
  });
  const onView = { fabric: model.fabric?.name, group: [...model.group.values()], leaf: [...model.leaf.values()], node: [...model.node.values()] };
  const nodes = new Set();
  const isFirst = ({ kind, item }) => kind !== "node" || (!nodes.has(item.name) && nodes.add(item.name));
  return [onView, ...others]
    .flatMap((each) => ["group", "leaf", "node"].flatMap((kind) => each[kind].map((item) => ({ kind, item, fabric: each.fabric }))))
    .filter(isFirst);
}

export function search(model, query) {
  const wanted = query.trim().toLowerCase();
  const found = [
    ...model.overview.workloads.filter((each) => workloadMatches(each, wanted)).map((item) => ({ kind: "workload", item })),
    ...places(model).filter(({ item }) => item.name.toLowerCase().includes(wanted)),
  ];
  const isExact = ({ item }) => item.name.toLowerCase().split("/").at(-1) === wanted.split("/").at(-1);
  return found.sort((a, b) => isExact(b) - isExact(a));
}
