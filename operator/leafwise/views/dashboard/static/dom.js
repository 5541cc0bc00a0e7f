// Everything from the cluster enters the page through `el`, as text nodes, and never as markup.

export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  element.append(...children.flat(3).filter((child) => child || child === 0));
  return element;
}

export const byId = (id) => document.getElementById(id);
export const number = (count) => (Math.abs(count) < 0.005 ? 0 : count).toLocaleString("en", { maximumFractionDigits: 2 });
export const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const commas = (items) => items.flatMap((item, index) => (index ? [", ", item] : [item]));
export const some = (items, most = 6) => [...commas(items.slice(0, most)), items.length > most && ` and ${number(items.length - most)} more`];
export const empty = (title, ...text) => el("p.empty", el("b", title), text);

// All that is on view is in the address, so every view is a link.
const SELECTIONS = ["workload", "group", "leaf", "node"];

export function route() {
  const params = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const kind = SELECTIONS.find((each) => params[each]);
  return { ...params, kind, name: params[kind] };
}

export function href(changes) {
  const params = new URLSearchParams(location.hash.slice(1));
  if (["tab", "q", ...SELECTIONS].some((key) => key in changes)) SELECTIONS.forEach((key) => params.delete(key));
  for (const [key, value] of Object.entries(changes)) value ? params.set(key, value) : params.delete(key);
  return `#${params}`;
}

export function link(spec, changes, ...children) {
  const anchor = el(spec, ...children);
  anchor.href = href(changes);
  anchor.dataset.changes = JSON.stringify(changes);
  return anchor;
}

export function current(anchor, isCurrent) {
  anchor.setAttribute("aria-current", isCurrent);
  return anchor;
}

// A live update must not take the keyboard's place, or a half-selected command, from the reader.
export function refill(container, ...children) {
  const fresh = el("div", ...children);
  if (fresh.innerHTML === container.innerHTML) return;
  const identity = ({ dataset }) => dataset.changes ?? dataset.command;
  const focused = container.contains(document.activeElement) && identity(document.activeElement);
  container.replaceChildren(...fresh.childNodes);
  if (focused) {
    const same = [...container.querySelectorAll("a, button")].find((each) => identity(each) === focused);
    (same ?? container).focus({ preventScroll: true });
  }
}
