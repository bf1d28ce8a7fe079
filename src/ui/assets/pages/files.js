// A task's sandbox.

import { h } from "../dom.js";
import { ago, bytes, number } from "../format.js";
import { toTask } from "../links.js";
import { aside, downloadAddress, jsonFromAgent, siteOf } from "../master.js";
import { clipped, note, once, table } from "../widgets.js";
import { log } from "./log.js";

const MOST_LISTED = 1000;

export async function files(task, { folder = "", file }, memory) {
  const parts = (file ?? folder).split("/").filter(Boolean);
  const crumb = (name, depth) => {
    const href = depth < parts.length && toTask(task, "files", { folder: parts.slice(0, depth).join("/") });
    return [depth > 0 && h("span.faint", " / "), h("a", { href }, name)];
  };
  const trail = h("nav.trail", { key: "trail", "aria-label": "Folders" }, ["Sandbox", ...parts].map(crumb));
  if (file) return [trail, await log(task, parts.join("/"), memory)];
  const site = siteOf(task, parts.join("/"));
  const state = await aside(memory, `${site.run}/${site.path}/`, () => jsonFromAgent("browse", site));
  return [trail, once(state, (entries) => list(task, parts, entries))];
}

function list(task, parts, entries) {
  if (!entries.length) return note({ class: "card" }, "This folder is empty.");
  const isFolder = ({ mode }) => mode.startsWith("d");
  const nameOf = ({ path }) => path.split("/").at(-1);
  const pathOf = (entry) => [...parts, nameOf(entry)].join("/");
  const link = (entry) => {
    const href = toTask(task, "files", { [isFolder(entry) ? "folder" : "file"]: pathOf(entry) });
    return clipped(nameOf(entry), h("a.open", { href }, nameOf(entry), isFolder(entry) && "/"));
  };
  const download = (entry) =>
    !isFolder(entry) && h("a", { href: downloadAddress(siteOf(task, pathOf(entry))), download: "" }, "Download");
  const columns = [
    { title: "Name", class: "rest", cell: link },
    { title: "Size", class: "number", cell: (entry) => !isFolder(entry) && bytes(entry.size) },
    { title: "Changed", cell: ({ mtime }) => ago(mtime) },
    { title: "Mode", cell: ({ mode }) => h("code", mode) },
    { title: "Owner", cell: ({ uid, gid }) => `${uid}:${gid}` },
    { title: "", cell: download },
  ];
  const shown = entries.toSorted((a, b) => isFolder(b) - isFolder(a)).slice(0, MOST_LISTED);
  const rest = entries.length - shown.length;
  return [table(columns, shown, { keyOf: ({ path }) => path }), rest > 0 && note(`And ${number(rest)} more.`)];
}
