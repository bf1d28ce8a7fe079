// All that a page shows follows from its address, so any page can be shared.

import { h } from "./dom.js";
import { queryOf } from "./master.js";

export function currentRoute() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const decode = (part) => new URLSearchParams(`part=${part.replace(/[+&]/g, encodeURIComponent)}`).get("part");
  return { path: path.split("/").filter(Boolean).map(decode), query: Object.fromEntries(new URLSearchParams(query)) };
}

export const to = (path, query = {}) => `#/${path.map(encodeURIComponent).join("/")}${queryOf(query)}`;

// The present page, with these parameters changed.
export function here(changes) {
  const { path, query } = currentRoute();
  return to(path, { ...query, ...changes });
}

export const toTask = (task, tab = [], query = {}) =>
  to(["tasks", task.framework_id, task.id].concat(tab), { run: task.run, ...query });

export const agentLink = (row) => h("a", { href: to(["agents", row.agent_id]) }, row.host);
export const frameworkLink = (row) => h("a", { href: to(["frameworks", row.framework_id]) }, row.framework);
export const roleLink = (role) => h("a", { href: to(["roles"], { search: role }) }, role);

// Frameworks such as Marathon link to these pages of Mesos's UI.
export function fromMesos({ path }) {
  const [first, agent, frameworks, framework, executors, executor, ...rest] = path;
  if (first === "slaves") return to(["agents", ...path.slice(1)]);
  if (first !== "agents" || frameworks !== "frameworks") return null;
  if (executors !== "executors") return to(["tasks"], { agent, framework });
  const task = rest[0] === "tasks" ? rest[1] : executor;
  return to(["tasks", framework, task].concat(rest.at(-1) === "browse" ? ["files"] : []));
}
