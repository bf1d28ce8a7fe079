// Chooses the page for an address, and draws it again and again.
//
// A page is an async function of its route, and of a `Map` that lasts while the path stays. It returns what to show.

import { h, patch } from "./dom.js";
import { ago, stamp } from "./format.js";
import { listenForKeys } from "./keys.js";
import { currentRoute, fromMesos, to } from "./links.js";
import { now, Refusal, view } from "./master.js";
import { actors } from "./pages/actors.js";
import { agent, agents } from "./pages/agents.js";
import { framework, frameworks } from "./pages/frameworks.js";
import { leaks } from "./pages/leaks.js";
import { maintenance } from "./pages/maintenance.js";
import { offers } from "./pages/offers.js";
import { overview } from "./pages/overview.js";
import { roles } from "./pages/roles.js";
import { task } from "./pages/task.js";
import { tasks } from "./pages/tasks.js";
import { complaint, heading, note } from "./widgets.js";

const PAGES = [
  { name: undefined, title: "Overview", key: "h", all: overview },
  { name: "agents", title: "Agents", key: "a", all: agents, one: agent },
  { name: "frameworks", title: "Frameworks", key: "f", all: frameworks, one: framework },
  { name: "tasks", title: "Tasks", key: "t", all: tasks, one: task },
  { name: "roles", title: "Roles", key: "r", all: roles },
  { name: "offers", title: "Offers", key: "o", all: offers },
  { name: "maintenance", title: "Maintenance", key: "m", all: maintenance },
  { name: "leaks", title: "Leaks", key: "l", all: leaks },
  { name: "actors", title: "Actors", key: "c", all: actors },
].map((page) => ({ ...page, href: to(page.name ? [page.name] : []) }));

// In milliseconds. A master that is slow to answer is asked less often, so that an open page costs it little.
const LEAST_PAUSE = 1500;
const MOST_PAUSE = 15_000;
const PAUSE_PER_WAIT = 8;

const [main, trouble, live] = ["main", "#trouble", "#live"].map((selector) => document.querySelector(selector));
let [turn, timer, isPaused, about] = [0, null, false, null];
let visit = {};
let shown = {};

async function draw() {
  const route = currentRoute();
  if (fromMesos(route)) return location.replace(fromMesos(route));
  const page = PAGES.find(({ name }) => name === route.path[0]);
  const path = to(route.path);
  if (visit.path !== path) visit = { path, memory: new Map() };
  patch(
    document.querySelector("header nav"),
    PAGES.map((each) => h("a", { href: each.href, "aria-current": each === page && "page" }, each.title)),
  );

  const [own, began, hash] = [++turn, performance.now(), location.hash];
  clearTimeout(timer);
  main.ariaBusy = shown.hash !== hash;
  const show = (route.path.length > 1 ? page?.one : page?.all) ?? nowhere;
  const introduced =
    about ??
    view("about").then(
      (answer) => (about = answer),
      () => null,
    );
  const [outcome] = await Promise.allSettled([show(route, visit.memory), introduced]);
  if (own !== turn) return;

  // What was last seen is worth more to somebody on call than an error in its place.
  const isStale = outcome.status === "rejected" && shown.path === path && shown.time;
  trouble.hidden = !isStale;
  if (isStale) patch(trouble, `What is shown is from ${stamp(shown.time)}. ${explain(outcome.reason)}`);
  else present(outcome, path, hash);
  if (outcome.status === "rejected") about = null;
  main.ariaBusy = false;
  live.className = isPaused ? "paused" : outcome.status;
  const pause = Math.min(Math.max((performance.now() - began) * PAUSE_PER_WAIT, LEAST_PAUSE), MOST_PAUSE);
  timer = setTimeout(update, visit.memory.get("pause") ?? pause);
}

function update() {
  if (!isPaused && !document.hidden) draw();
}

function present({ value, reason }, path, hash) {
  const isArrival = shown.path !== undefined && shown.path !== path;
  const title = reason?.status === 404 ? "Not found" : "This page cannot be shown";
  patch(main, value ?? [heading(title), complaint(explain(reason))]);
  shown = { path, hash, time: value && now() };
  if (isArrival && !main.contains(document.activeElement)) main.focus({ preventScroll: true });
  if (isArrival) scrollTo(0, 0);
  document.title = `${main.querySelector("h1").textContent} · ${about?.cluster || "mesolith"}`;
  patch(document.querySelector("#cluster"), about?.cluster);
  patch(
    document.querySelector("footer"),
    about && [`mesolith ${about.version} · ${about.hostname} became leader `, ago(about.elected)],
  );
  dispatchEvent(new Event("drawn"));
}

function explain(error) {
  if (error instanceof Refusal) return `The master says: ${error.message}.`;
  return `There is no answer from the master (${error.message}). This page keeps trying.`;
}

async function nowhere() {
  return [heading("Not found"), note("There is no such page.")];
}

function keepTheme() {
  const root = document.documentElement.dataset;
  const isDark = () => (root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);
  // Some browsers are set to refuse storage.
  const stored = (use) =>
    Promise.resolve()
      .then(() => use(localStorage))
      .catch(() => {});
  stored((storage) => storage.theme && (root.theme = storage.theme));
  document.querySelector("#theme").onclick = () => {
    root.theme = isDark() ? "light" : "dark";
    stored((storage) => (storage.theme = root.theme));
  };
}

live.onclick = () => {
  isPaused = !isPaused;
  live.className = isPaused ? "paused" : "";
  live.textContent = isPaused ? "Paused" : "Live";
  update();
};
document.querySelector("#skip").onclick = () => main.focus();
addEventListener("hashchange", draw);
document.addEventListener("visibilitychange", update);
keepTheme();
listenForKeys(PAGES);
draw();
