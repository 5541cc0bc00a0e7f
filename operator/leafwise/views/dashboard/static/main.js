// Polls the server, and draws whatever the address names.

import { copy } from "./command.js";
import { details } from "./details.js";
import { byId, counted, current, el, href, link, refill, route } from "./dom.js";
import { COLOURS, colourFabric, drawFabric, fitToScreen, highlight, moveFocus, tipFor } from "./fabric.js";
import { goBack, noteArrival, panelOf, searchFor } from "./history.js";
import { TABS, list, searchResults, totals } from "./lists.js";
import { indexed, prepared } from "./model.js";

const POLL_MS = 1000;
// Advice depends on the time, which the overview's revision does not: a runtime limit that fits now soon will not.
const EXPLAIN_AGAIN_MS = 5000;
const STALE_SECONDS = 15;
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

let overview, revision, model, explanation, asked, shown, indexedAs, drawnIn;
let isAsking = false;
let askAgainAt = 0;
let freshAt = performance.now();
let trouble = "";

async function get(path, seconds) {
  const response = await fetch(path, { signal: AbortSignal.timeout(1000 * seconds) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const oneOf = (choices, name, fallback) => (Object.hasOwn(choices, name ?? "") ? name : fallback);

function render() {
  if (!overview) return;
  const view = route();
  const colour = oneOf(COLOURS, view.colour, "class");
  const isOutdated = indexedAs !== (indexedAs = JSON.stringify([revision, view.fabric]));
  const isRecoloured = drawnIn !== (drawnIn = colour);
  if (isOutdated) model = indexed(overview, view.fabric);
  const isNew = shown !== (shown = panelOf(view));
  renderFrame(view, colour);
  renderPanel(view);
  if (isOutdated) drawFabric(model);
  if (isOutdated || isRecoloured) colourFabric(model, colour);
  highlight(model, view, isNew);
  if (isNew) byId("panel").scrollTop = 0;
  explain();
}

function renderFrame(view, colour) {
  const { fabric } = model;
  refill(byId("fabrics"), overview.fabrics.map((each) => current(link("a", { fabric: each.name }, each.name), each === fabric)));
  const nodes = fabric?.spines.flatMap((spine) => spine.groups.flatMap((group) => group.nodes));
  const speed = fabric && [fabric.linkGbps && `${fabric.linkGbps} Gb/s`, fabric.transport].filter(Boolean).join(" ");
  const facts = fabric ? [counted(nodes.length, "node"), counted(fabric.leaves.length, "leaf", "leaves"), counted(fabric.rails.length, "rail"), speed] : [];
  byId("about").textContent = facts.filter(Boolean).join(" · ");
  refill(byId("totals"), totals(model));
  refill(byId("policy"), overview.policyProblems.map((each) => el("p", el("b", `The PlacementPolicy is not ${each.type} (${each.reason}). `), each.message)));
  document.body.dataset.panel = view.kind ? "details" : view.q ? "search" : "list";
  const choice = (name) => current(link("a", { colour: name }, name[0].toUpperCase() + name.slice(1)), name === colour);
  refill(byId("colours"), model.node.size ? Object.keys(COLOURS).map(choice) : []);
  document.title = view.name ? `${view.name} · Leafwise` : "Leafwise";
}

function renderPanel(view) {
  const tab = oneOf(TABS, view.tab, TABS.queue.items(model).length ? "queue" : "jobs");
  refill(byId("tabs"), Object.entries(TABS).filter(([, each]) => !each.hidden?.(model)).map(([name, each]) => {
    const count = each.items(model).length + (each.unlisted?.(model) ?? 0);
    return current(link("a", { tab: name, q: "" }, each.title, count > 0 && el("span.soft", ` ${count}`)), name === tab && !view.q && !view.kind);
  }));
  refill(byId("panel"), view.kind ? details(model, view, explanation) : view.q ? searchResults(model, view.q) : list(model, tab));
}

// One question at a time, so that a busy cluster cannot pile them up.
async function explain() {
  const { workload } = route();
  const question = `${revision} ${workload}`;
  const isAnswered = question === asked && performance.now() < askAgainAt;
  if (isAsking || isAnswered || !model?.workload.has(workload)) return;
  [isAsking, asked] = [true, question];
  try {
    explanation = await get(`api/explain?${new URLSearchParams({ workload })}`, 70);
  } catch (error) {
    explanation = { name: workload, failure: `It could not be explained: ${error.message.trim().replace(/\.$/, "")}. Trying again.` };
  }
  askAgainAt = performance.now() + (explanation.failure ? POLL_MS : EXPLAIN_AGAIN_MS);
  isAsking = false;
  render();
}

async function poll() {
  let changed = false;
  try {
    const pulse = await get("api/pulse", 5);
    if (pulse.revision !== revision) {
      overview = prepared(await get("api/overview", 30));
      [revision, changed] = [pulse.revision, true];
    }
    freshAt = performance.now() - 1000 * pulse.ageSeconds;
    trouble = pulse.trouble;
    refill(byId("notice"), pulse.notice);
  } catch {
    trouble = "leafwise dashboard does not answer";
  }
  setTimeout(poll, POLL_MS);
  renderAge();
  if (changed) render();
  else explain();
}

function renderAge() {
  const age = Math.round((performance.now() - freshAt) / 1000);
  const isStale = Boolean(trouble) || age > STALE_SECONDS;
  document.body.classList.toggle("stale", isStale);
  refill(byId("pulse"), isStale ? "Stale" : "Live");
  byId("stale").hidden = !isStale;
  const since = new Date(Date.now() - 1000 * age).toLocaleTimeString(undefined, { timeStyle: "short" });
  refill(byId("stale"), isStale && `This is the cluster as of ${since}: ${trouble || "updates are late"}. Trying again.`);
}

function setTheme(theme) {
  const isDark = theme ? theme === "dark" : systemIsDark.matches;
  if (theme) document.documentElement.dataset.theme = localStorage.theme = theme;
  byId("theme").textContent = isDark ? "Light" : "Dark";
  byId("theme").onclick = () => setTheme(isDark ? "light" : "dark");
}

function showTip(event) {
  const tip = byId("tip");
  const target = event.target.closest("[data-name]");
  tip.hidden = !target || event.pointerType === "touch";
  if (tip.hidden) return;
  tip.textContent = tipFor(model, target.dataset);
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 8)}px`;
}

// A link holds only what it changes, since the rest of the address may have changed since it was drawn.
document.addEventListener("click", (event) => {
  const anchor = event.target.closest("a[data-changes]");
  const picked = event.target.closest("[data-name]")?.dataset;
  if (event.target.matches("button.copy")) copy(event.target);
  else if (anchor?.matches(".back") && goBack()) event.preventDefault();
  else if (anchor) anchor.href = href(JSON.parse(anchor.dataset.changes));
  else if (picked) location.hash = href({ [picked.kind]: picked.name });
  else if (event.target.id === "map") location.hash = href({ workload: "" });
});
document.addEventListener("keydown", (event) => {
  const isTyping = event.target === byId("search");
  if (event.key === "/" && !isTyping) {
    event.preventDefault();
    byId("search").select();
  } else if (event.key === "Escape") {
    location.hash = href(route().kind && !isTyping ? { workload: "" } : { q: "" });
  } else if (isTyping && ["Enter", "ArrowDown"].includes(event.key)) {
    event.preventDefault();
    const first = byId("panel").querySelector("a.row");
    first?.focus();
    if (event.key === "Enter") first?.click();
  }
});
byId("search").addEventListener("input", (event) => {
  searchFor(event.target.value);
  render();
});
byId("map").addEventListener("keydown", moveFocus);
byId("map").addEventListener("pointermove", showTip);
byId("map").addEventListener("pointerleave", () => (byId("tip").hidden = true));
addEventListener("hashchange", () => {
  noteArrival();
  byId("search").value = route().q ?? "";
  render();
});
addEventListener("resize", () => {
  if (model) fitToScreen(model);
  render();
});
systemIsDark.addEventListener("change", () => setTheme(localStorage.theme));

setTheme(localStorage.theme);
noteArrival();
byId("search").value = route().q ?? "";
poll();
