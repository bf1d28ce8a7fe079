import { h } from "../dom.js";
import { ago } from "../format.js";
import { agentLink, frameworkLink, toTask } from "../links.js";
import { amountColumn, listing } from "../listing.js";
import { badge, clipped, heading } from "../widgets.js";

const COLUMNS = {
  id: { title: "Task", sort: "id", cell: (task) => clipped(task.id, h("a.open", { href: toTask(task) }, task.id)) },
  name: { title: "Name", sort: "name", class: "short", cell: (task) => clipped(task.name) },
  state: { title: "State", sort: "state", cell: (task) => badge(task.state, task.mesos_state) },
  changed: { title: "Changed", sort: "-changed", class: "when", cell: (task) => ago(task.changed) },
  framework: {
    title: "Framework",
    sort: "framework",
    class: "short",
    cell: (task) => clipped(task.framework, frameworkLink(task)),
  },
  host: { title: "Agent", sort: "host", class: "short", cell: (task) => clipped(task.host, agentLink(task)) },
  cpus: amountColumn("cpus", "resources"),
  mem: amountColumn("mem", "resources"),
  message: { title: "Message", class: "rest", cell: (task) => clipped(task.message) },
  logs: {
    title: "Logs",
    cell: (task) => ["stdout", "stderr"].map((log) => h("a.spaced", { href: toTask(task, log) }, log.slice(3))),
  },
};

export const taskColumns = (...without) =>
  Object.keys(COLUMNS)
    .filter((name) => !without.includes(name))
    .map((name) => COLUMNS[name]);

export const taskListing = (within, ...without) =>
  listing("tasks", taskColumns(...without), { within, hint: "Search ids, names, hosts, labels, messages" });

export const tasks = async () => [heading("Tasks"), await taskListing()];
