// A gang's ranks in order: straight within a leaf group, curved where the ring crosses uplinks.

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function hop(from, to) {
  if (Math.abs(to.y - from.y) > 4) {
    const swing = Math.min(90, 30 + Math.abs(to.x - from.x) / 6);
    const middle = (from.y + to.y) / 2;
    return `C${from.x + swing} ${middle} ${to.x - swing} ${middle} ${to.x} ${to.y}`;
  }
  const sag = from.y + Math.min(64, 12 + Math.abs(to.x - from.x) / 5);
  return `C${from.x} ${sag} ${to.x} ${sag} ${to.x} ${to.y}`;
}

export function drawRing(map, nodes) {
  map.querySelector("#ring")?.remove();
  if (new Set(nodes).size < 2) return;
  const origin = map.getBoundingClientRect();
  const points = nodes.map((node) => {
    const box = node.getBoundingClientRect();
    return { x: box.left + box.width / 2 - origin.left, y: box.top + box.height / 2 - origin.top, group: node.parentNode };
  });
  const crosses = (index) => points[index].group !== points[index - 1]?.group;
  const start = (point) => `M${point.x} ${point.y}`;
  const steps = points.map((point, index) =>
    index === 0 ? start(point) : crosses(index) ? hop(points[index - 1], point) : `L${point.x} ${point.y}`,
  );
  const ends = points.filter((point, index) => crosses(index) || point.group !== points[index + 1]?.group);
  const ring = svg("svg", { id: "ring", "aria-hidden": true });
  ring.append(
    svg("path", { class: "halo", d: steps.join("") }),
    svg("path", { d: steps.join("") }),
    svg("path", { class: "return", d: start(points.at(-1)) + hop(points.at(-1), points[0]) }),
    ...ends.map((point, index) => svg("circle", { cx: point.x, cy: point.y, r: index ? 2.5 : 5 })),
  );
  map.append(ring);
}
