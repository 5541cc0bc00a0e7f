// Keeps the browser's history one entry to a step, and remembers where each panel was opened from.

import { href, route } from "./dom.js";

export const panelOf = (view) => JSON.stringify([view.kind, view.name, view.tab, view.q]);

let last;

// Gives a new history entry the number of steps back to the panel before it: 0 if the visit began here.
export function noteArrival() {
  const panel = panelOf(route());
  if (!history.state) {
    const stepsBack = !last ? 0 : last.panel !== panel ? 1 : last.stepsBack && last.stepsBack + 1;
    history.replaceState({ stepsBack }, "");
  }
  last = { panel, stepsBack: history.state.stepsBack };
}

// Returns whether there was an earlier panel to go to.
export function goBack() {
  const steps = history.state?.stepsBack;
  if (steps) history.go(-steps);
  return Boolean(steps);
}

// The first letter of a search is a new step, and the others only correct it.
export function searchFor(text) {
  const view = route();
  if (text && view.q && !view.kind) history.replaceState(history.state, "", href({ q: text }));
  else history.pushState(null, "", href({ q: text }));
  noteArrival();
}
