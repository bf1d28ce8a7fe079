import { chart, legend } from "../charts.js";
import { h } from "../dom.js";
import { amount, counted, duration, number, percent, RESOURCES, TITLES } from "../format.js";
import { here, to } from "../links.js";
import { listing } from "../listing.js";
import { view } from "../master.js";
import { heading, section, tabs, toneOf } from "../widgets.js";
import { frameworkColumns } from "./frameworks.js";
import { taskColumns } from "./tasks.js";

const SPANS = { "15m": 900, "1h": 3600, "6h": 21600, "24h": 86400 };

// Each is a table, a state of its rows, and what to say of the rows in it.
const CONCERNS = [
  ["agents", "unreachable", "unreachable"],
  ["agents", "disconnected", "disconnected"],
  ["frameworks", "disconnected", "disconnected"],
  ["tasks", "unreachable", "unreachable"],
  ["tasks", "failed", "failed", true],
  ["tasks", "lost", "lost", true],
  ["tasks", "unhealthy", "unhealthy"],
  ["agents", "awaited", "not back since the master started"],
  ["offers", "stale", "held for over a minute"],
  ["agents", "draining", "draining"],
  ["agents", "drained", "drained"],
  ["agents", "deactivated", "deactivated"],
];

export async function overview({ query }) {
  const span = Object.hasOwn(SPANS, query.span) ? query.span : "1h";
  const [cluster, past, failures, largest] = await Promise.all([
    view("overview"),
    // A caller who may not see the cluster's metrics still sees the rest.
    view("history", { seconds: SPANS[span] }).catch(() => []),
    listing("tasks", taskColumns("name", "cpus", "mem"), {
      within: { state: "failed,lost" },
      glimpse: 5,
      empty: "The master remembers no failure.",
    }),
    listing("frameworks", frameworkColumns, { within: { state: "active,inactive,disconnected" }, glimpse: 5 }),
  ]);
  const spans = tabs(
    "Time span",
    Object.keys(SPANS).map((each) => [each, here({ span: each }), each === span]),
  );
  const key = legend(["used", "used"], ["offered", "on offer"], ["total", "total"]);
  return [
    heading("Overview", summary(cluster)),
    concerns(cluster),
    section("Use", charts(cluster, past), key, spans),
    section(
      "Latest failures",
      failures,
      h("a.more", { href: to(["tasks"], { state: "failed,lost" }) }, "All failures"),
    ),
    section("Largest frameworks", largest, h("a.more", { href: to(["frameworks"]) }, "All frameworks")),
  ];
}

function summary({ states, tasks, offers }) {
  const all = (table) => Object.values(states[table]).reduce((sum, count) => sum + count, 0);
  const counts = [
    counted(all("agents"), "agent"),
    counted(all("frameworks"), "framework"),
    counted(tasks, "task"),
    counted(offers, "offer"),
  ];
  return h("span.faint", counts.join(" · "));
}

function concerns({ states, recent, agents_withholding: withholding }) {
  const link = (tone, href, text) => h("a.concern", { key: href, class: tone, href }, text);
  const links = CONCERNS.filter(([table, state]) => states[table][state]).map(([table, state, text, isPast]) => {
    const when = isPast ? ` in the last ${duration(recent)}` : "";
    return link(
      toneOf(state),
      to([table], { state }),
      `${counted(states[table][state], table.slice(0, -1))} ${text}${when}`,
    );
  });
  if (withholding) links.push(link("warning", to(["leaks"]), `${counted(withholding, "agent")} withholding resources`));
  const content = links.length ? links : h("span.concern.good", "Nothing needs attention");
  return h("nav.concerns", { key: "concerns", "aria-label": "What needs attention" }, content);
}

function charts(cluster, past) {
  const inOrder = (all) => RESOURCES.map((name) => all[name] ?? 0);
  const present = {
    time: cluster.now,
    tasks: cluster.tasks,
    total: inOrder(cluster.total),
    used: inOrder(cluster.used),
    offered: inOrder(cluster.offered),
  };
  const earlier = past.filter(({ time }) => time < present.time);
  const samples = [...(earlier.length ? earlier : [{ ...present, time: present.time - 1 }]), present];
  const card = (title, figure, detail, layers, describe) =>
    h(
      "div.card.figure",
      { key: title },
      h("h3", title),
      h("p", h("b", figure), h("span.faint", detail)),
      chart(title, samples, layers, describe),
    );
  const resource = (name, at) => {
    if (at > 1 && !samples.some(({ total }) => total[at])) return null;
    const layers = [
      ["total", (it) => it.total[at]],
      ["offered", (it) => it.used[at] + it.offered[at]],
      ["used", (it) => it.used[at]],
    ];
    const usedOfTotal = ({ used, total }) => `${amount(name, used[at])} of ${amount(name, total[at])}`;
    const describe = (sample) => `${usedOfTotal(sample)} used, ${amount(name, sample.offered[at])} on offer`;
    return card(
      TITLES[name],
      percent(present.used[at] / present.total[at] || 0),
      usedOfTotal(present),
      layers,
      describe,
    );
  };
  const starting = `${number(cluster.states.tasks.starting ?? 0)} starting`;
  const tasks = card("Tasks", number(cluster.tasks), starting, [["used", (it) => it.tasks]], (it) =>
    counted(it.tasks, "task"),
  );
  return h("div.figures", RESOURCES.map(resource), tasks);
}
