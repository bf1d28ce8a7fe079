// The keyboard. Every key is a shortcut to a link or a button that Tab reaches too.

import { h, patch } from "./dom.js";

const press = (selector) => () => document.querySelector(selector)?.click();

const KEYS = {
  "/": ["Search this page's table, or else the tasks", search],
  j: ["The next row; Enter opens it", () => moveBy(1)],
  k: ["The row before", () => moveBy(-1)],
  "]": ["The table's next page", press("a[rel=next][href]")],
  "[": ["The page before", press("a[rel=prev][href]")],
  p: ["Pause or resume updates", press("#live")],
  d: ["Dark or light", press("#theme")],
  "?": ["These keys", press("#help")],
};

function search() {
  const box = () => document.querySelector("input[type=search]");
  if (box()) return box().select();
  addEventListener("drawn", () => box()?.focus(), { once: true });
  location.hash = "#/tasks";
}

function moveBy(step) {
  const links = [...document.querySelectorAll("main tbody a.open")];
  const row = document.activeElement.closest("tr");
  const at = links.findIndex((link) => link.closest("tr") === row);
  links[at < 0 ? 0 : at + step]?.focus();
}

// `pages` have a `key`, a `title` and an `href`.
export function listenForKeys(pages) {
  const dialog = document.querySelector("dialog");
  const entry = (keys, text) =>
    h(
      "div",
      h(
        "dt",
        keys.map((key) => h("kbd", key)),
      ),
      h("dd", text),
    );
  patch(dialog, [
    h("h2", "Keys"),
    h(
      "dl",
      Object.entries(KEYS).map(([key, [text]]) => entry([key], text)),
    ),
    h(
      "dl",
      pages.map(({ key, title }) => entry(["g", key], title)),
    ),
    h("button", { type: "button", onclick: () => dialog.close() }, "Close"),
  ]);
  document.querySelector("#help").onclick = () => dialog.showModal();

  let previous;
  addEventListener("keydown", (event) => {
    // Brackets need Alt or AltGr on many keyboards.
    const isModified = event.metaKey || ((event.ctrlKey || event.altKey) && !"[]".includes(event.key));
    if (isModified || dialog.open) return;
    if (event.target.matches("input")) {
      if (!["Escape", "Enter", "ArrowDown"].includes(event.key) || event.isComposing) return;
      event.preventDefault();
      event.target.blur();
      return event.key === "Escape" || moveBy(1);
    }
    const page = previous === "g" && pages.find(({ key }) => key === event.key);
    previous = page ? null : event.key;
    if (page) location.hash = page.href;
    else if (Object.hasOwn(KEYS, event.key)) {
      event.preventDefault();
      KEYS[event.key][1]();
    }
  });
}
