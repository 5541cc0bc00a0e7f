// A shell command, with a button that copies it.

import { byId, el } from "./dom.js";

const CONFIRMATION_MS = 2000;

export function command(text) {
  // A line may break between a command's words, and not at its hyphens.
  const words = text.split(" ").flatMap((word, index) => [index > 0 && " ", el("span", word)]);
  const button = el("button.copy", "Copy");
  button.type = "button";
  button.dataset.command = text;
  return el("span.command", el("code", words), button);
}

// Browsers offer the clipboard only to localhost and HTTPS. Elsewhere they still copy a selection.
async function toClipboard(button) {
  try {
    await navigator.clipboard.writeText(button.dataset.command);
    return true;
  } catch {
    getSelection().selectAllChildren(button.previousSibling);
    return document.execCommand("copy");
  }
}

let hiding;

export async function copy(button) {
  const toast = byId("toast");
  toast.textContent = (await toClipboard(button)) ? "Copied" : "The browser refused. The command is selected: press Ctrl-C.";
  clearTimeout(hiding);
  hiding = setTimeout(() => (toast.textContent = ""), CONFIRMATION_MS);
}
