import { legend, meter } from "../charts.js";
import { h } from "../dom.js";
import { ago, amount, amounts, bytes, RESOURCES, TITLES } from "../format.js";
import { roleLink, to } from "../links.js";
import { countColumn, listing } from "../listing.js";
import { aside, jsonFromAgent, view } from "../master.js";
import { badge, clipped, command, facts, heading, once, section, table, tags } from "../widgets.js";
import { ledger } from "./leaks.js";
import { offerColumns } from "./offers.js";
import { taskListing } from "./tasks.js";

export const hostColumn = {
  title: "Agent",
  sort: "host",
  cell: (agent) => clipped(agent.id, h("a.open", { href: to(["agents", agent.id]) }, agent.host)),
};
export const stateColumn = { title: "State", sort: "state", cell: (agent) => badge(agent.state) };

const COLUMNS = [
  hostColumn,
  stateColumn,
  ...RESOURCES.map((name) => ({ title: TITLES[name], sort: `-${name}`, cell: (agent) => meter(name, agent) })),
  countColumn("Tasks", "tasks"),
  { title: "Since", sort: "-since", cell: (agent) => ago(agent.since) },
  { title: "Attributes", class: "rest", cell: (agent) => clipped(agent.attributes, tags(agent.attributes.split(";"))) },
];

const key = () => legend(["used", "used"], ["offered", "on offer"], ["withheld", "withheld"]);

export async function agents() {
  const hint = "Search hosts, ids, addresses, attributes";
  return [heading("Agents", key()), await listing("agents", COLUMNS, { hint, empty: "No agent has registered." })];
}

export async function agent({ path: [, id] }, memory) {
  const agent = await view("agent", { agent: id });
  const ask = (route) => agent.connected && aside(memory, route, () => jsonFromAgent(route, { agent: id }));
  const [tasks, offers, leaks, pulls] = await Promise.all([
    taskListing({ agent: id }, "host"),
    agent.offers > 0 && listing("offers", offerColumns("host"), { within: { agent: id }, glimpse: 10 }),
    ask("leaks"),
    ask("pulls"),
  ]);
  const figure = (name) => agent.total[name] && h("div.card.figure", h("h3", TITLES[name] ?? name), meter(name, agent));
  const others = Object.keys(agent.total).filter((name) => !RESOURCES.includes(name));
  return [
    heading(
      agent.host,
      badge(agent.state),
      agent.connected && h("a", { href: to(["actors"], { agent: id }) }, "Its actors"),
      key(),
    ),
    h("div.figures", { key: "figures" }, [...RESOURCES, ...others].map(figure)),
    about(agent),
    (leaks.error || leaks.value?.leaks.length > 0) &&
      section(
        "Leaks",
        once(leaks, (answer) => ledger(agent, answer)),
      ),
    pulls.value?.length > 0 && section("Images being pulled", table(PULL_COLUMNS, pulls.value)),
    agent.reservations?.length > 0 &&
      section("Reservations and volumes", table(RESERVATION_COLUMNS, agent.reservations)),
    offers && section("Offers", offers),
    section("Tasks", tasks),
  ];
}

function about(agent) {
  const isOutOfService = ["draining", "drained", "deactivated"].includes(agent.state);
  return facts([
    ["Id", agent.id],
    ["Address", agent.address],
    [agent.state === "unreachable" ? "Unreachable since" : "Registered", ago(agent.since)],
    ["Registered again", ago(agent.reregistered)],
    ["Draining since", ago(agent.drain_started)],
    ["Resources", agent.all_resources],
    ["Withheld", amounts(agent.withheld)],
    ["Region and zone", agent.domain],
    ["Attributes", tags(agent.attributes.split(";"))],
    isOutOfService
      ? ["To put it back", command`drain ${agent.id} --undo`]
      : ["To take it out", command`drain ${agent.id}`],
  ]);
}

const RESERVATION_COLUMNS = [
  { title: "Role", cell: ({ role }) => roleLink(role) },
  { title: "Kind", cell: ({ dynamic }) => (dynamic ? "dynamic" : "static") },
  { title: "Resource", cell: ({ name }) => name },
  {
    title: "Amount",
    class: "number",
    cell: (row) => (row.amount ? amount(row.name, row.amount) : row.text.slice(row.text.lastIndexOf("):") + 2)),
  },
  { title: "Volume", class: "rest", cell: ({ volume }) => volume },
];

const PULL_COLUMNS = [
  { title: "Image", class: "rest", cell: ({ image }) => clipped(image) },
  { title: "Received", class: "number", cell: (pull) => `${bytes(pull.bytes_received)} of ${bytes(pull.bytes)}` },
  { title: "Layers stored", class: "number", cell: (pull) => `${pull.layers_stored} of ${pull.layers}` },
];
